"""What pay is measured in.

A utility has two steps. `evidence` boils a model's detections down to numbers that have the same
meaning for every model and vary smoothly between models, so that they can be interpolated.
Calling the utility then grades a stack of evidence: first on the scoring photos as they are, and
then under fixed random weights for them, which shows how much is the luck of the set.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from fedinspect import thresholds
from fedinspect.errors import InputError
from fedinspect.hazards import HAZARDOUS, VERDICTS
from fedinspect.metrics import f1, ious, weighted_macro_f1
from fedinspect.models.runtime import Detections
from fedinspect.photos.records import Photo
from fedinspect.pricing import price_of
from fedinspect.task import Task
from fedinspect.tensors import Array
from fedinspect.validation import categories_of

RESAMPLES = 40

# A box's exact size swings with the last steps of training, and a verdict hardly depends on it.
FOUND_IOU = 0.1
STRAYS = 8  # of a class in a photo; weaker ones are ignored
FAINT = thresholds.GRID[0]  # a box that scores less passes no threshold, so it counts only in part

PLAIN_THRESHOLD = 0.25
SHIFTS = np.linspace(-4, 4, 81)  # in logits


class Utility(ABC):
    def __init__(self, task: Task, photos: Sequence[Photo]) -> None:
        self.task, self.photos = task, photos
        luck = np.random.default_rng(0).exponential(size=(len(photos), RESAMPLES))
        self.weights = np.column_stack([np.ones(len(photos)), luck]).astype(np.float32)

    @abstractmethod
    def evidence(self, found: Detections) -> Array: ...

    @abstractmethod
    def __call__(self, evidence: Array) -> Array:
        """[models, 1 + RESAMPLES], where a perfect model has 1."""


class Ranking(Utility):
    """Average precision: half over all classes, and half over those that the hazards name.

    It needs no threshold, so crying hazard earns nothing. Its evidence is the best score on each
    labelled box, and then the scores of each class's strongest stray boxes in each photo.
    """

    def __init__(self, task: Task, photos: Sequence[Photo]) -> None:
        super().__init__(task, photos)
        boxes = [(box.label, row) for row, photo in enumerate(photos) for box in photo.boxes]
        self.labels, self.rows = np.transpose(boxes)
        self.strays = STRAYS if task.kind == "detection" else 1
        self.shown = np.unique(self.labels)
        named = {name for hazard in task.hazards for name in hazard.classes}
        stress = np.array([task.classes[label] in named for label in self.shown])
        stress |= not stress.any()
        self.importance = (1 / len(stress) + stress / stress.sum()) / 2

    def evidence(self, found: Detections) -> Array:
        hits, strays = [], np.zeros((len(self.task.classes), len(self.photos), self.strays))
        for row, photo in enumerate(self.photos):
            labels, scores = found.labels[row], found.scores[row]
            overlaps = ious(found.boxes[row], np.reshape([b.xyxy for b in photo.boxes], (-1, 4)))
            overlaps *= labels[:, None] == [box.label for box in photo.boxes]
            # Each box goes to the label that it overlaps most, or else to the last place.
            places = np.column_stack([overlaps, np.full(len(labels), FOUND_IOU)]).argmax(1)
            best = np.zeros(len(photo.boxes) + 1)
            np.maximum.at(best, places, scores)
            hits.append(best[:-1])
            labels, scores = (each[places == len(photo.boxes)] for each in (labels, scores))
            ranks = np.tril(labels[:, None] == labels, -1).sum(1)
            strong = ranks < self.strays
            strays[labels[strong], row, ranks[strong]] = scores[strong]
        return np.nan_to_num(np.concatenate([*hits, strays[self.shown].ravel()], dtype=np.float32))

    def __call__(self, evidence: Array) -> Array:
        hits, strays = np.split(evidence, [len(self.labels)], 1)
        strays = strays.reshape(len(evidence), len(self.shown), -1)
        grades = np.zeros((len(evidence), self.weights.shape[1]))
        for place, label in enumerate(self.shown):
            own = self.labels == label
            each = map(partial(self._precision, self.rows[own]), hits[:, own], strays[:, place])
            grades += self.importance[place] * np.array(list(each))
        return grades

    def _precision(self, rows: Array, hits: Array, strays: Array) -> Array:
        order, rivals = np.argsort(-hits), np.argsort(-strays)
        ahead = np.searchsorted(-strays[rivals], -hits[order], "right")
        wrong = np.pad(self.weights[rivals[: ahead[-1]] // self.strays].cumsum(0), ((1, 0), (0, 0)))
        weights = self.weights[rows[order]]
        # Equal scores pass a threshold together, as all do in a classifier that has learnt nothing.
        right = weights.cumsum(0)[np.searchsorted(-hits[order], -hits[order], "right") - 1]
        strength = (hits[order] / FAINT).clip(0, 1)
        return np.asarray(strength @ (weights * right / (right + wrong[ahead])) / right[-1])


class Answers(Utility):
    """A grade for the answers to whole photos. Its evidence is a vote for each possible answer."""

    def __init__(self, task: Task, photos: Sequence[Photo]) -> None:
        super().__init__(task, photos)
        self.truth = np.array(categories_of(task, photos))
        named = {name for hazard in task.hazards for name in hazard.present}
        alarming = [i for i, name in enumerate(task.classes) if name in named]
        self.alarming = alarming if task.kind == "classification" else [HAZARDOUS]

    @abstractmethod
    def grade(self, answers: Array, weights: Array) -> Array: ...

    def thresholds(self, found: Detections) -> Sequence[float]:
        """The model's best. Fixed ones would pay whoever makes it cry hazard."""
        plain = self.weights[:, 0]
        return thresholds.best(self.task, found, lambda v: float(self.grade(v, plain))).thresholds

    def evidence(self, found: Detections) -> Array:
        if self.task.kind == "classification":
            chances = np.zeros((len(self.photos), len(self.task.classes)), np.float32)
            np.put_along_axis(chances, found.labels, np.nan_to_num(found.scores), 1)
            return np.asarray(np.log(chances + 1e-6))
        # A verdict's vote is how far all thresholds must move before it is given, or no longer is.
        chosen, trial = np.array(self.thresholds(found)), thresholds.Trial(self.task, found)
        moved = (chosen / (chosen + (1 - chosen) * np.exp(-shift)) for shift in SHIFTS)
        given = np.array([trial.verdicts(each)[:, None] == range(len(VERDICTS)) for each in moved])
        now = given[len(SHIFTS) // 2]
        reach = np.where(given != now, np.abs(SHIFTS)[:, None, None], SHIFTS[-1]).min(0)
        return np.asarray(np.where(now, reach, -reach), np.float32)

    def __call__(self, evidence: Array) -> Array:
        return self.grade(evidence.argmax(-1), self.weights)


class MacroF1(Answers):
    def grade(self, answers: Array, weights: Array) -> Array:
        return weighted_macro_f1(self.truth, answers, weights)


class Alarms(Answers):
    """A grade that asks only whether the answer was a hazard."""

    def __init__(self, task: Task, photos: Sequence[Photo]) -> None:
        super().__init__(task, photos)
        self.hazards = np.isin(self.truth, self.alarming)
        if self.hazards.all() or not self.hazards.any():
            raise InputError(
                f"the utility {task.scoring.utility} needs both hazardous and other photos"
            )


class PlainF1(Alarms):
    """The paper's: F1 of the hazardous verdict, at a fixed threshold."""

    def thresholds(self, found: Detections) -> Sequence[float]:
        return [PLAIN_THRESHOLD] * len(self.task.classes)

    def grade(self, answers: Array, weights: Array) -> Array:
        return f1(self.hazards, np.isin(answers, self.alarming), weights)


class BusinessValue(Alarms):
    """What answers earn in the field: 0 for the better of always and never raising an alarm."""

    def grade(self, answers: Array, weights: Array) -> Array:
        prices, rate = self.task.prices, self.task.field.hazard_rate
        misses = rate * (price_of("correct", prices) - price_of("missed_hazard", prices))
        alarms = (1 - rate) * (price_of("correct", prices) - price_of("false_alarm", prices))
        wrong = np.isin(answers, self.alarming) != self.hazards
        lost = sum(
            cost * ((wrong & kind) @ weights) / (kind @ weights)
            for cost, kind in ((misses, self.hazards), (alarms, ~self.hazards))
        )
        return np.asarray(1 - lost / min(misses, alarms))


UTILITIES: dict[str, type[Utility]] = {
    "ranking": Ranking,
    "macro_f1": MacroF1,
    "f1": PlainF1,
    "value": BusinessValue,
}
