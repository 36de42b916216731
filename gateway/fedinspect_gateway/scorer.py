"""The jobs that score a round.

Each coalition's evidence is kept on disk, and `score` goes through the method from its start. When
it lacks several coalitions it names them, so that all workers can `measure` them, and is then run
again. A restart therefore loses only the evaluations in progress.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedinspect.scoring import RoundScore, score_round
from fedinspect.shapley.game import Game, members_of
from fedinspect.storage import replacing
from fedinspect.tensors import Array, Tensors
from fedinspect_gateway.jobs import Bench
from fedinspect_gateway.state import Round

# Models that run together share their early layers, and each holds its own memory.
MODELS_TOGETHER = 8


class Unmeasured(Exception):
    def __init__(self, coalitions: list[int]) -> None:
        self.coalitions = coalitions


@dataclass(frozen=True)
class Scorer:
    bench: Bench
    first: str  # the weights that the task began with
    occasion: int = 0  # a round that is scored again is measured again

    def score(self, closed: Round) -> RoundScore | list[int]:
        """The score, or the coalitions to measure first."""
        task, utility = self.bench.contract.task, self.bench.examiner().utility

        def predict(coalitions: list[int]) -> Iterator[Array]:
            files = [self._file(closed, coalition) for coalition in coalitions]
            missing = [c for c, file in zip(coalitions, files, strict=True) if not file.exists()]
            if len(missing) > 1:
                raise Unmeasured(missing)
            self.measure(closed, missing)
            return map(np.load, files)

        game = Game(len(closed.updates), predict, utility)
        weights = {company: update.weight for company, update in closed.updates.items()}
        first_utility = float(game.worth(self.first_evidence()[None])[0, 0])
        try:
            return score_round(task, game, weights, closed.number, first_utility)
        except Unmeasured as lacking:
            return lacking.coalitions

    def measure(self, closed: Round, coalitions: Sequence[int]) -> None:
        self._keep({self._file(closed, c): self._model(closed, c) for c in coalitions})

    def first_evidence(self) -> Array:
        if not (file := self._named(self.first)).exists():
            self._keep({file: self.bench.blobs.tensors(self.first)})
        evidence: Array = np.load(file)
        return evidence

    def _keep(self, models: dict[Path, Tensors]) -> None:
        found = self.bench.examiner().evidence(list(models.values())) if models else []
        for path, evidence in zip(models, found, strict=True):
            with replacing(path) as file:
                np.save(file, evidence)

    def _model(self, closed: Round, coalition: int) -> Tensors:
        if stored := _stored(closed, coalition):
            return self.bench.blobs.tensors(stored)
        return self.bench.combine(closed, members_of(coalition, closed.updates))

    def _file(self, closed: Round, coalition: int) -> Path:
        return self._named(_stored(closed, coalition) or f"{closed.number} {coalition}")

    def _named(self, model: str) -> Path:
        contract = self.bench.contract
        key = f"{contract.validation} {contract.task.scoring.utility} {self.occasion} {model}"
        return self.bench.blobs.folder / f".evidence-{hashlib.sha256(key.encode()).hexdigest()}"


def batches(coalitions: list[int], workers: int) -> list[list[int]]:
    count = min(len(coalitions), workers * -(-len(coalitions) // (workers * MODELS_TOGETHER)))
    return [coalitions[start::count] for start in range(count)]


def _stored(closed: Round, coalition: int) -> str | None:
    """One round's full coalition is the next one's empty one, so they go by their weights."""
    assert closed.result is not None
    ends = {0: closed.base, (1 << len(closed.updates)) - 1: closed.result}
    return ends[coalition].weights if coalition in ends else None
