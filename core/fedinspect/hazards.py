"""The hazard rules, written once for NumPy and torch.

Labels, validation and the exported graph all go through `judge`. It keeps to the operations that
both libraries spell alike and that ONNX can hold: no branch or loop depends on the data.

A relation says where the companion or neighbour stands, seen from the subject:

- `anywhere`: in the same photo.
- `overlaps`: the two boxes share some area.
- `inside`: most of its area lies within the subject's box.
- `above`: it shares columns with the subject, and its centre is higher than the subject's top
  quarter.
- `near`: the gap between the boxes is at most half the subject's longer side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from fedinspect.photos.records import Photo
from fedinspect.task import Hazard, Relation, Task

Tensor = Any  # a NumPy array or a torch tensor

VERDICTS = ("irrelevant", "normal", "hazardous")
IRRELEVANT, NORMAL, HAZARDOUS = range(3)

INSIDE_SHARE = 0.8
NEAR_GAP = 0.5
EDGE_MARGIN = 0.02

# Subjects past this many in one photo may share a companion.
MAX_PAIRED = 16
PRIME = 2**31 - 1


@dataclass(frozen=True)
class Scene:
    """Boxes of several photos, padded to one length. `kept` tells real boxes from the rest."""

    boxes: Tensor  # [photos, boxes, 4], xyxy in pixels
    labels: Tensor  # [photos, boxes]
    kept: Tensor  # [photos, boxes]


@dataclass(frozen=True)
class Judgement:
    verdicts: Tensor  # [photos], indices into VERDICTS
    findings: Tensor  # [photos, hazards, boxes]: the boxes at fault


def judge(task: Task, scene: Scene, xp: ModuleType = np) -> Judgement:
    """Apply the task's rules. A hazard counts even in a photo that shows no subject."""
    relevant = _of_classes(task, scene, task.subjects or task.classes).any(-1)
    if not task.hazards:
        return Judgement(xp.where(relevant, NORMAL, IRRELEVANT), scene.kept[:, None][:, :0])
    findings = xp.stack([_at_fault(task, hazard, scene, xp) for hazard in task.hazards], 1)
    hazardous = findings.any(-1).any(-1)
    verdicts = xp.where(hazardous, HAZARDOUS, xp.where(relevant, NORMAL, IRRELEVANT))
    return Judgement(verdicts, findings)


def companion_out_of_frame(
    task: Task, scene: Scene, findings: Tensor, sizes: Tensor, xp: ModuleType = np
) -> Tensor:
    """For each photo: could a companion found missing be just outside the picture?"""
    before = scene.boxes[..., :2] <= EDGE_MARGIN * sizes[:, None]
    after = scene.boxes[..., 2:] >= (1 - EDGE_MARGIN) * sizes[:, None]
    cut = xp.zeros_like(scene.kept)
    for index, hazard in enumerate(task.hazards):
        if hazard.requires:
            at_edge = before[..., 1] if hazard.relation == "above" else (before | after).any(-1)
            cut = cut | (findings[:, index] & at_edge)
    return cut.any(-1)


def scene_of(photos: Sequence[Photo]) -> Scene:
    """The labelled boxes of these photos."""
    shape = (len(photos), max([1, *(len(photo.boxes) for photo in photos)]))
    scene = Scene(np.zeros((*shape, 4), np.float32), np.zeros(shape, int), np.zeros(shape, bool))
    for row, photo in enumerate(photos):
        for column, box in enumerate(photo.boxes):
            scene.boxes[row, column] = box.xyxy
            scene.labels[row, column] = box.label
            scene.kept[row, column] = True
    return scene


def labelled_verdicts(task: Task, photos: Sequence[Photo], labelled: Sequence[bool]) -> list[int]:
    """The verdicts that the labels imply, under the rules whose classes are all labelled."""
    known = {name for name, is_labelled in zip(task.classes, labelled, strict=True) if is_labelled}
    rules = tuple(hazard for hazard in task.hazards if known.issuperset(hazard.classes))
    task = task.model_copy(update={"hazards": rules})
    # Photos with equally many boxes go together, so that one crowded photo pads no others.
    groups: dict[int, list[int]] = {}
    for index, photo in enumerate(photos):
        groups.setdefault(len(photo.boxes), []).append(index)
    verdicts = np.zeros(len(photos), int)
    for boxes, indices in groups.items():
        step = 1 + 2**16 // (1 + boxes**2)
        for start in range(0, len(indices), step):
            chunk = indices[start : start + step]
            verdicts[chunk] = judge(task, scene_of([photos[i] for i in chunk])).verdicts
    return [int(verdict) for verdict in verdicts]


def _of_classes(task: Task, scene: Scene, names: Sequence[str]) -> Tensor:
    if set(names) == set(task.classes):
        return scene.kept
    first, *others = (scene.labels == task.classes.index(name) for name in names)
    for other in others:
        first = first | other
    return first & scene.kept


def _at_fault(task: Task, hazard: Hazard, scene: Scene, xp: ModuleType) -> Tensor:
    if hazard.present:
        return _of_classes(task, scene, hazard.present)
    subjects = _of_classes(task, scene, hazard.subject)
    others = _of_classes(task, scene, hazard.requires or hazard.forbids)
    if hazard.relation == "anywhere":
        # A box is not its own companion or neighbour.
        accompanied = subjects & (others.sum(-1)[:, None] > xp.where(others, 1, 0))
        if hazard.requires:
            return subjects & ~accompanied
        return accompanied | (others & (subjects.sum(-1)[:, None] > xp.where(subjects, 1, 0)))
    index = xp.arange(subjects.shape[1])
    pairs = subjects[:, :, None] & others[:, None, :] & (index[:, None] != index)
    pairs = pairs & _related(hazard.relation, scene.boxes, xp)
    if hazard.forbids:
        return pairs.any(2) | pairs.any(1)
    return subjects & ~_served(pairs, scene.boxes, xp)


def _related(relation: Relation, boxes: Tensor, xp: ModuleType) -> Tensor:
    """[photos, subject, other]: does the other box stand in this relation to the subject?"""
    subject, other = boxes[:, :, None], boxes[:, None, :]
    # Positive along an axis where the boxes overlap; otherwise minus the gap.
    width, height = (
        xp.minimum(subject[..., axis + 2], other[..., axis + 2])
        - xp.maximum(subject[..., axis], other[..., axis])
        for axis in (0, 1)
    )
    subject_width, subject_height = (subject[..., axis + 2] - subject[..., axis] for axis in (0, 1))
    match relation:
        case "inside":
            area = (other[..., 2] - other[..., 0]) * (other[..., 3] - other[..., 1])
            return (width > 0) & (height > 0) & (width * height >= INSIDE_SHARE * area)
        case "above":
            centre = (other[..., 1] + other[..., 3]) / 2
            return (width > 0) & (centre < subject[..., 1] + subject_height / 4)
        case "near":
            gap_squared = xp.where(width < 0, width**2, 0) + xp.where(height < 0, height**2, 0)
            return gap_squared <= (NEAR_GAP * xp.maximum(subject_width, subject_height)) ** 2
        case _:
            return (width > 0) & (height > 0)


def _served(pairs: Tensor, boxes: Tensor, xp: ModuleType) -> Tensor:
    """[photos, subject]: who gets a companion of its own when as many as possible do.

    Greedy pairing can strand a subject whose only companion went to one that had a choice, and
    augmenting paths need loops that depend on the data. So this uses Edmonds' theorem: with
    generic numbers in place of the allowed pairs, a set of subjects can all be served exactly
    when their rows are linearly independent. Elimination modulo a prime decides that, and errs
    about once in a hundred million. Subjects closest to a companion go first, so the blame for a
    shared one falls on the farther.
    """
    photos, count = pairs.shape[:2]
    steps = min(count, MAX_PAIRED)
    index = xp.arange(count)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    distances = ((centres[:, :, None] - centres[:, None, :]) ** 2).sum(-1)
    order = xp.amin(xp.where(pairs, distances, 1e30), -1).argsort(-1)[:, :steps]
    generic = xp.asarray(np.random.default_rng(0).integers(1, PRIME, (steps, count)))
    rows = pairs[xp.arange(photos)[:, None], order] * generic
    served = pairs.any(-1)
    for step in range(steps):
        row, rows = rows[:, :1], rows[:, 1:]
        column = index == xp.where(row > 0, 1.0, 0.0).argmax(-1)[..., None]
        pivot = (row * column).sum(-1)[..., None]
        served = served & ~((index == order[:, step, None]) & (pivot[:, 0] == 0))
        if step + 1 < steps:
            factors = PRIME - (rows * column).sum(-1)[..., None]
            rows = (rows * xp.where(pivot == 0, 1, pivot) + factors * row) % PRIME
    return served
