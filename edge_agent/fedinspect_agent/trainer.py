"""How an agent turns a model into an update."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from fedinspect.errors import InputError
from fedinspect.photos.records import Collection
from fedinspect.tensors import Tensors
from fedinspect_agent.commitments import Commitment

log = logging.getLogger(__name__)


class Trainer(Protocol):
    def __call__(
        self,
        commitment: Commitment,
        base: Tensors,
        round_number: int,
        progress: Callable[[float], None],
    ) -> Tensors:
        """The update. `progress` raises once the work is no longer wanted."""


@dataclass(frozen=True)
class PhotoTrainer:
    """Trains on the company's photos, for one task at a time."""

    company: str
    threads: int | None = None
    turn: threading.Lock = field(default_factory=threading.Lock)
    latest: dict[str, Collection] = field(default_factory=dict)

    def __call__(
        self,
        commitment: Commitment,
        base: Tensors,
        round_number: int,
        progress: Callable[[float], None],
    ) -> Tensors:
        # Imported late, so that the agent's other commands start at once.
        import torch

        from fedinspect.models.training import train_round

        task = commitment.contract.task
        with self.turn:
            if self.threads:
                torch.set_num_threads(self.threads)
            collection = self._photos(commitment, progress)
            counts = len(collection.photos), len(collection.skipped)
            log.info("task %s, round %d: %d photos, %d skipped", task.name, round_number, *counts)
            return train_round(task, collection, dict(base), round_number, self.company, progress)

    def _photos(self, commitment: Commitment, progress: Callable[[float], None]) -> Collection:
        """Read anew each round. A half-copied label file should not take the company offline."""
        task = commitment.contract.task
        try:
            self.latest[task.name] = commitment.source.read(
                task, lambda _: progress(0), self.threads
            )
        except InputError as error:
            if task.name not in self.latest:
                raise
            log.warning("task %s: keeping the last round's labels, because %s", task.name, error)
        return self.latest[task.name]
