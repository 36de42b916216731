"""Choosing, for each class, the score above which a box counts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedinspect.hazards import HAZARDOUS, Scene, judge
from fedinspect.metrics import expected_cost
from fedinspect.models.runtime import Detections
from fedinspect.task import Task

Verdicts = NDArray[np.int64]

GRID = np.linspace(0.04, 0.96, 47)
PASSES = 3

# A few photos near a threshold make the measured cost jagged, and its lowest point is partly luck.
# So a release takes the best point of the curve blurred by this much score. Blurring also
# shifts that point, so it lessens once the scarcer kind of photo is more than a few.
RELEASE_BLUR, FEW_PHOTOS = 0.08, 60
# In false alarms. Calling a normal photo irrelevant sends an inspector back for another. If that
# were free, the cheapest way to avoid false alarms would be to recognise hardly anything.
MIX_UP_COST = 0.5


@dataclass(frozen=True)
class Choice:
    thresholds: tuple[float, ...]
    verdicts: Verdicts


def for_field(task: Task, outputs: Detections, truth: Verdicts) -> Choice:
    """The thresholds of least expected cost where hazards are as rare as in the field."""

    hazards = truth == HAZARDOUS
    scarcer = max(FEW_PHOTOS, min(hazards.sum(), (~hazards).sum()))

    def merit(verdicts: Verdicts) -> float:
        alarms = verdicts == HAZARDOUS
        mixed_up = ((verdicts != truth) & ~alarms)[~hazards].mean() * (1 - task.field.hazard_rate)
        return -expected_cost(task.field, hazards, alarms) - MIX_UP_COST * float(mixed_up)

    return best(task, outputs, merit, RELEASE_BLUR * (FEW_PHOTOS / scarcer) ** (1 / 3))


def best(
    task: Task, outputs: Detections, merit: Callable[[Verdicts], float], blur: float = 0
) -> Choice:
    """Sweep one class at a time, starting from the best threshold common to all."""
    trial = Trial(task, outputs)
    distances = (GRID[:, None] - GRID) / (blur or 1e-6)
    kernel = np.exp(-(distances**2) / 2)
    kernel /= kernel.sum(1, keepdims=True)
    deciding = set(task.subjects or task.classes).union(*(h.classes for h in task.hazards))
    everyone = np.ones(len(task.classes), bool)
    singles = [np.array(task.classes) == name for name in task.classes if name in deciding]

    def sweep(chosen: NDArray[np.int64], moved: NDArray[np.bool_]) -> NDArray[np.int64]:
        points = [np.where(moved, point, chosen) for point in range(len(GRID))]
        curve = kernel @ [merit(trial.verdicts(GRID[point])) for point in points]
        peak = np.flatnonzero(curve >= curve.max() - 1e-9)
        return points[int(peak[len(peak) // 2])]

    chosen = sweep(np.zeros(len(task.classes), int), everyone)
    for _ in range(PASSES):
        before = chosen
        for single in singles:
            chosen = sweep(chosen, single)
        if (chosen == before).all():
            break
    thresholds = GRID[chosen].round(2)
    return Choice(tuple(thresholds.tolist()), trial.verdicts(thresholds).copy())


class Trial:
    """Verdicts under changing thresholds. Only photos whose boxes changed are judged again."""

    CHUNK = 64

    def __init__(self, task: Task, outputs: Detections) -> None:
        self.task, self.outputs = task, outputs
        self.kept = np.zeros(outputs.scores.shape, bool)
        self.current = np.zeros(len(self.kept), np.int64)

    def verdicts(self, thresholds: NDArray[np.float64]) -> Verdicts:
        outputs = self.outputs
        kept = outputs.scores > thresholds.astype(np.float32)[outputs.labels]
        changed = np.flatnonzero((kept != self.kept).any(1))
        for start in range(0, len(changed), self.CHUNK):
            rows = changed[start : start + self.CHUNK]
            width = 1 + np.flatnonzero(kept[rows].any(0)).max(initial=0)
            scene = Scene(*(a[rows, :width] for a in (outputs.boxes, outputs.labels, kept)))
            self.current[rows] = judge(self.task, scene).verdicts
        self.kept = kept
        return self.current
