"""What the HTTP API takes and gives, apart from a task's status and contributions."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from fedinspect.task import Task


class Publication(BaseModel, frozen=True):
    task: Task
    validation: str = Field(pattern=r"^[0-9a-f]{64}$")
    expected: tuple[str, ...] = ()  # companies that the first round waits for
    continues: str | None = None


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
