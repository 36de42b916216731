"""What the HTTP API takes and gives, apart from a task's status and contributions."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from fedinspect.adequacy import Survey
from fedinspect.task import Scoring, Task

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Publication(BaseModel, frozen=True):
    """With first `weights` in place of a `validation` set, the task is a load test."""

    task: Task
    validation: Digest | None = None
    weights: Digest | None = None
    expected: tuple[str, ...] = ()  # companies that the first round waits for
    continues: str | None = None

    @model_validator(mode="after")
    def _has_one_upload(self) -> Self:
        if bool(self.validation) == bool(self.weights):
            raise ValueError("give exactly one of validation and weights")
        return self

    @property
    def upload(self) -> str:
        return self.validation or self.weights or ""


class Upload(BaseModel, frozen=True):
    digest: Digest


@dataclass(frozen=True)
class Version:
    """Of a task's validation set. The first is the contract's, and the only one that sets pay."""

    number: int
    digest: str
    survey: Survey


class Approval(BaseModel, frozen=True):
    company: str
    photos: int


class Terms(BaseModel, frozen=True):
    """For scoring a task again."""

    validation: int = 1
    scoring: Scoring


class Invitee(BaseModel, frozen=True):
    name: str
    company: str | None = None  # who pays for a device
    task: str | None = None  # whose contract a company accepts by using the invitation


@dataclass(frozen=True)
class Standing:
    name: str
    company: str
    status: Literal["invited", "expired", "enrolled", "revoked"]


@dataclass(frozen=True)
class Settlement:
    """`revenue` is the sum of the fee, the payouts and what is carried forward."""

    currency: str
    closed: bool
    revenue: int
    operator_fee: int
    payouts: dict[str, int]
    carried_forward: int
    # Since the task began:
    charged: dict[str, int]
    paid: dict[str, int]
