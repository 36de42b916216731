"""The bodies that the HTTP API takes."""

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
