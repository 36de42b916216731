"""What workers do. Each job reads and writes blobs only, and gives the same result every time.

onnxruntime and torch are imported late, so that they stay out of the serving process.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from fedinspect.aggregation import Weighted, fault_in, server_step, tensor_steps, velocity_layout
from fedinspect.contract import Contract
from fedinspect.setbacks import diagnose, far_worse
from fedinspect.shapley import members_of
from fedinspect.tensors import TensorFile, Tensors, bytes_of, encode, header_of
from fedinspect_gateway.blobs import Blobs
from fedinspect_gateway.rounds import Aggregated, Exported
from fedinspect_gateway.state import Model, Release, Round, Setback, Start

if TYPE_CHECKING:
    from fedinspect.evaluation import Examiner


@dataclass(frozen=True)
class Bench:
    """What all the jobs of one task work with."""

    blobs: Blobs
    contract: Contract
    template: str | None

    def screen(self, update: Path, base: Model) -> str | None:
        try:
            tensors = TensorFile(update)
        except SafetensorError:
            return "it is not a safetensors file"
        return fault_in(self.contract.task.training, tensors, self.blobs.tensors(base.weights))

    def aggregate(self, closed: Round, before: float) -> Aggregated:
        """`before` is the quality of the round's base."""
        model = self._store(closed, closed.updates)
        for blob in (closed.base.weights, *(update.blob for update in closed.updates.values())):
            self.blobs.uncache(blob)
        if self.template is None:
            return Aggregated(closed.number, model, 0.0)
        examiner = self.examiner()

        def others(company: str) -> list[str]:
            return [name for name in closed.updates if name != company]

        def quality_without(company: str) -> float:
            return examiner.quality(self._combine(closed, others(company)))

        quality = examiner.quality(self.blobs.tensors(model.weights))
        if closed.base.velocity and far_worse(quality, before):
            # Momentum can overshoot, and no company should take the blame for that.
            plain = replace(closed, base=Model(closed.base.weights))
            return replace(self.aggregate(plain, before), without_momentum=True)
        found = diagnose(quality, before, list(closed.updates), quality_without)
        if found is None:
            return Aggregated(closed.number, model, quality)
        if found.culprit and len(closed.updates) > self.contract.task.participation.quorum:
            sound = self._store(closed, others(found.culprit))
            setback = Setback(quality, found.culprit, adopted=True)
            return Aggregated(closed.number, sound, found.quality, setback)
        setback = Setback(quality, found.culprit, adopted=False)
        return Aggregated(closed.number, Model(closed.base.weights), before, setback)

    def utility(self, closed: Round, coalition: int) -> float:
        companies = members_of(coalition, list(closed.updates))
        return self.examiner().utility(self._combine(closed, companies))

    def export(self, model: Model) -> Exported:
        file, report = self.examiner().release(self.blobs.tensors(model.weights))
        return Exported(Release(self.blobs.put([file]), hashlib.sha256(file).hexdigest(), report))

    def examiner(self) -> "Examiner":
        from fedinspect.evaluation import Examiner
        from fedinspect.validation import ValidationSet

        assert self.template and self.contract.validation
        validation = ValidationSet.open(self.blobs.path(self.contract.validation))
        return Examiner(self.contract.task, self.blobs.path(self.template).read_bytes(), validation)

    def _combine(self, closed: Round, companies: Iterable[str]) -> Tensors:
        return server_step(self.contract.task.training, *self._inputs(closed, companies))[0]

    def _store(self, closed: Round, companies: Iterable[str]) -> Model:
        settings, blobs = self.contract.task.training, self.blobs
        base, velocity, updates = self._inputs(closed, companies)
        moving = velocity_layout(settings, base.layout)
        with blobs.draft() as weights, blobs.draft() as speeds:
            weights.write(header_of(base.layout))
            speeds.write(header_of(moving))
            for _, new, speed in tensor_steps(settings, base, velocity, updates):
                weights.write(bytes_of(new))
                if speed is not None:
                    speeds.write(bytes_of(speed))
            return Model(blobs.keep(weights), blobs.keep(speeds) if moving else None)

    def _inputs(
        self, closed: Round, companies: Iterable[str]
    ) -> tuple[TensorFile, Tensors, Weighted]:
        read, base = self.blobs.tensors, closed.base
        updates = [(closed.updates[c].weight, read(closed.updates[c].blob)) for c in companies]
        return read(base.weights), read(base.velocity) if base.velocity else {}, updates


def prepare(blobs: Blobs, contract: Contract, earlier: list[Path]) -> Start:
    """`earlier` holds the weights of a task that this one continues."""
    from fedinspect.models.start import first_model

    learnt = {name: array for path in earlier for name, array in TensorFile(path).items()}
    first = first_model(contract.task, learnt or None)
    frozen = {name: array for name, array in first.weights.items() if name in first.frozen}
    moving = {name: array for name, array in first.weights.items() if name not in frozen}
    template = blobs.put([first.template])
    examiner = Bench(blobs, contract, template).examiner()
    return Start(
        Model(blobs.put(encode(moving))),
        blobs.put(encode(frozen)) if frozen else None,
        template,
        examiner.utility(moving),
        # An untrained head's luck is no standard to hold round 1 to.
        examiner.quality(moving) if earlier else 0.0,
    )
