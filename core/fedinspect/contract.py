"""The terms that a company accepts before it trains."""

from typing import Literal

from pydantic import BaseModel

from fedinspect.task import Task

PURPOSE = "contract"


class Contract(BaseModel, frozen=True):
    task: Task
    # BLAKE3 of the packed validation set. A load test has none, and scores and releases nothing.
    validation: str | None
    privacy: Literal["trusted"] = "trusted"
    continues: str | None = None  # the task whose model this one starts from
