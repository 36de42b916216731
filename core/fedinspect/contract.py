"""The terms that a company accepts before it trains."""

from typing import Literal

from pydantic import BaseModel

from fedinspect.task import Task

PURPOSE = "contract"


class Contract(BaseModel, frozen=True):
    task: Task
    # BLAKE3 of the packed validation set. A load test has none, and scores and releases nothing.
    validation: str | None
    weights: Literal["capped_photos_at_joining"] = "capped_photos_at_joining"
    pay: Literal["vested"] = "vested"  # a change to the rules in `vesting` needs a new name
    privacy: Literal["trusted"] = "trusted"
    continues: str | None = None  # the task whose model this one starts from
