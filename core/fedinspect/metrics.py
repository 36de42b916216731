"""How good a model's answers are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedinspect.models.runtime import Detections
from fedinspect.photos.records import Photo
from fedinspect.task import FieldConditions
from fedinspect.tensors import Array


def f1(actual: Array, said: Array, weights: Array) -> Array:
    """`said` may hold several models' answers, and `weights` several columns for the photos."""
    return np.asarray(2 * ((actual & said) @ weights) / (actual @ weights + said @ weights))


def weighted_macro_f1(truth: Array, answers: Array, weights: Array) -> Array:
    """The mean F1 over the categories that occur in the truth."""
    return np.asarray(np.mean([f1(truth == c, answers == c, weights) for c in np.unique(truth)], 0))


def macro_f1(truth: Array, answers: Array) -> float:
    return float(weighted_macro_f1(truth, answers, np.ones(len(truth))))


def expected_cost(
    field: FieldConditions, hazards: NDArray[np.bool_], alarms: NDArray[np.bool_]
) -> float:
    """The cost of one photo in the field, in false alarms, whatever the mix of these photos."""
    missed, false_alarms = 1 - alarms[hazards].mean(), alarms[~hazards].mean()
    rate = field.hazard_rate
    return float(rate * field.miss_cost * missed + (1 - rate) * false_alarms)


def average_precision(photos: Sequence[Photo], outputs: Detections) -> float:
    """AP50 as COCO defines it, averaged over the classes that have boxes."""
    labels = {box.label for photo in photos for box in photo.boxes}
    return float(np.mean([_precision(photos, outputs, label) for label in sorted(labels)] or [0]))


def _precision(photos: Sequence[Photo], outputs: Detections, label: int) -> float:
    found = (outputs.labels == label) & (outputs.scores > 0)
    hits = np.zeros_like(found)
    wanted = 0
    for row, photo in enumerate(photos):
        truth = np.array([box.xyxy for box in photo.boxes if box.label == label]).reshape(-1, 4)
        wanted += len(truth)
        overlaps = ious(outputs.boxes[row], truth)
        for column in np.flatnonzero(found[row] & (overlaps >= 0.5).any(1)):
            best = overlaps[column].argmax()
            if overlaps[column, best] >= 0.5:
                hits[row, column] = True
                overlaps[:, best] = 0
    right = hits[found][np.argsort(-outputs.scores[found], kind="stable")].cumsum()
    precision = np.append(right / np.arange(1, len(right) + 1), 0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(right / wanted, np.linspace(0, 1, 101))].mean())


def ious(found: NDArray[np.float32], truth: NDArray[np.float64]) -> NDArray[np.float64]:
    low = np.maximum(found[:, None, :2], truth[:, :2])
    shared = (np.minimum(found[:, None, 2:], truth[:, 2:]) - low).clip(0).prod(-1)
    both = (found[:, None, 2:] - found[:, None, :2]).prod(-1) + (truth[:, 2:] - truth[:, :2]).prod(
        -1
    )
    return np.asarray(shared / (both - shared + 1e-9))
