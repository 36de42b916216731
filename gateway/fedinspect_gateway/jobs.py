"""What workers do. Each job reads and writes blobs only, and gives the same result every time."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fedinspect.aggregation import Weights, fault_in, server_step, weighted_mean
from fedinspect.contract import Contract
from fedinspect.evaluation import Examiner
from fedinspect.shapley import members_of
from fedinspect.validation import ValidationSet
from fedinspect_gateway.blobs import Blobs
from fedinspect_gateway.rounds import Aggregated, Exported, Model, Release, Round


@dataclass(frozen=True)
class Bench:
    """What all the jobs of one task work with."""

    blobs: Blobs
    contract: Contract
    template: str

    def screen(self, update: Path, base: Model) -> str | None:
        try:
            tensors = load_file(update)
        except (SafetensorError, TypeError, AttributeError):  # the latter: a dtype NumPy lacks
            return "it is not a safetensors file of the model's types"
        return fault_in(tensors, self._load(base.weights))

    def aggregate(self, closed: Round) -> Aggregated:
        weights, velocity = self._combine(closed, list(closed.updates))
        model = Model(
            self.blobs.put(save(weights)), self.blobs.put(save(velocity)) if velocity else None
        )
        return Aggregated(closed.number, model, self._examiner().quality(weights))

    def utility(self, closed: Round, coalition: int) -> float:
        weights, _ = self._combine(closed, members_of(coalition, list(closed.updates)))
        return self._examiner().utility(weights)

    def export(self, model: Model) -> Exported:
        file, report = self._examiner().release(self._load(model.weights))
        return Exported(Release(self.blobs.put(file), report))

    def _combine(self, closed: Round, companies: list[str]) -> tuple[Weights, Weights]:
        updates = (closed.updates[company] for company in companies)
        mean = weighted_mean((update.weight, self._load(update.blob)) for update in updates)
        velocity = self._load(closed.base.velocity) if closed.base.velocity else {}
        return server_step(
            self.contract.task.training, self._load(closed.base.weights), velocity, mean
        )

    def _load(self, blob: str) -> Weights:
        return load_file(self.blobs.path(blob))

    def _examiner(self) -> Examiner:
        validation = ValidationSet.open(self.blobs.path(self.contract.validation))
        return Examiner(self.contract.task, self.blobs.path(self.template).read_bytes(), validation)


def prepare(blobs: Blobs, contract: Contract, earlier: Model | None) -> tuple[Model, float, str]:
    """A task's first model, its utility, and the ONNX template."""
    from fedinspect.models.start import first_model  # torch stays out of the serving process

    validation = ValidationSet.open(blobs.path(contract.validation))
    start = first_model(contract.task, load_file(blobs.path(earlier.weights)) if earlier else None)
    utility = Examiner(contract.task, start.template, validation).utility(start.weights)
    return Model(blobs.put(save(start.weights))), utility, blobs.put(start.template)
