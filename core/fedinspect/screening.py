"""Holding a round's updates against each other and the past, so that pay cannot be had cheaply."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median, median_low

import numpy as np

from fedinspect.tensors import Array

WEIGHT_CAP = 3  # times the median
NEXT_TO_NOTHING = 0.02  # of the usual norm
LEAST_STEP = 1e-3  # of the learning rate: a tenth of one step of Adam at the schedule's end
# Honest updates of the default detector have cosines under 0.3, and 4-bit rounding keeps 0.99.
SAME_COSINE = 0.98
# A prime, so that the rows of no matrix line up.
SKETCH_SIZE = 251
# BatchNorm's, which dwarf the trained weights and follow the photos rather than the training.
STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Trace:
    """What is compared of an update: its length, and a short sketch of its direction."""

    norm: float  # the root mean square
    sketch: Array  # of length 1, or all zeros


@dataclass(frozen=True)
class Screening:
    scales: dict[str, float]  # of the updates that count; under 1 where one is clipped
    dismissed: dict[str, str] = field(default_factory=dict)  # and why


def capped_weights(declared: Mapping[str, int]) -> dict[str, int]:
    """The lower median, or one of two companies could not be capped at all."""
    cap = WEIGHT_CAP * median_low(declared.values())
    return {company: min(photos, cap) for company, photos in declared.items()}


def trace_of(change: Iterable[tuple[str, Array]], secret: int) -> Trace:
    """The sketch is a random projection, so it keeps the angles between updates.

    Whoever knew the projection could turn the sketch with a change too small to matter.
    """
    squares, count, sketch = 0.0, 0, np.zeros(SKETCH_SIZE)
    for name, tensor in change:
        if tensor.dtype.kind == "f" and not name.endswith(STATISTICS):
            flat = np.pad(tensor.ravel().astype(float), (0, -tensor.size % SKETCH_SIZE))
            rows, random = (
                flat.reshape(-1, SKETCH_SIZE),
                np.random.default_rng([secret, *name.encode()]),
            )
            squares, count = squares + np.einsum("i,i", flat, flat), count + tensor.size
            sketch += np.einsum("i,ij", random.standard_normal(len(rows)), rows)
    return Trace(float(np.sqrt(squares / (count or 1))), sketch / (np.linalg.norm(sketch) or 1))


def screen(
    traces: Mapping[str, Trace], weights: Mapping[str, int], past: Array, learning_rate: float
) -> Screening:
    """`traces` are in order of arrival. `past` has the sketches of earlier updates and steps.

    An update may be as long as the median one, or longer by the root of its extra weight, since
    more photos make more steps.
    """
    usual = median(weights.values())
    reach = {company: np.sqrt(weight / usual) for company, weight in weights.items()}
    least = LEAST_STEP * learning_rate
    typical = median_low([trace.norm for trace in traces.values() if trace.norm > least] or [0])
    kept: dict[str, Trace] = {}
    dismissed = {}
    for company, trace in traces.items():
        twin = next((name for name, t in kept.items() if t.sketch @ trace.sketch > SAME_COSINE), "")
        if trace.norm <= max(least, NEXT_TO_NOTHING * typical * min(1, reach[company])):
            dismissed[company] = "it changes next to nothing"
        elif (past @ trace.sketch > SAME_COSINE).any():
            dismissed[company] = "it repeats an earlier update or step"
        elif twin:
            dismissed[company] = f"it copies that of {twin}"
        else:
            kept[company] = trace
    limit = median([trace.norm for trace in kept.values()] or [0])
    scales = {name: min(1, limit * max(1, reach[name]) / t.norm) for name, t in kept.items()}
    return Screening({name: float(scales[name]) for name in sorted(scales)}, dismissed)
