"""Judging a model on the validation set, through the same ONNX graph that inspectors get."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedinspect import thresholds
from fedinspect.hazards import HAZARDOUS
from fedinspect.metrics import average_precision, macro_f1
from fedinspect.models.export import fill
from fedinspect.models.runtime import Detections, inputs_of
from fedinspect.models.siblings import detect
from fedinspect.photos.records import Photo
from fedinspect.report import Report
from fedinspect.task import Task
from fedinspect.tensors import Array, Tensors
from fedinspect.utilities import UTILITIES, Utility
from fedinspect.validation import ValidationSet, categories_of


@dataclass(frozen=True)
class Examiner:
    task: Task
    template: bytes
    validation: ValidationSet

    @cached_property
    def utility(self) -> Utility:
        return UTILITIES[self.task.scoring.utility](self.task, self.validation.parts.scoring)

    def evidence(self, models: Sequence[Tensors]) -> list[Array]:
        """What the utility grades, for each model."""
        return list(map(self.utility.evidence, self.detect(models, self.utility.photos)))

    def quality(self, weights: Tensors) -> float:
        """AP50 on the held-out part. Boxes outnumber verdicts, so it is the steadier sign."""
        photos = self.validation.parts.held_out
        return average_precision(photos, *self.detect([weights], photos))

    def release(self, weights: Tensors) -> tuple[bytes, Report]:
        task, parts = self.task, self.validation.parts
        photos = parts.scoring + parts.held_out
        [outputs], truth = self.detect([weights], photos), np.array(categories_of(task, photos))
        rates: tuple[float, ...] = ()
        if task.kind == "classification":
            chosen, answers = (0.0,) * len(task.classes), outputs.labels[:, 0]
        else:
            choice = thresholds.for_field(task, outputs, truth)
            chosen, answers = choice.thresholds, choice.verdicts
            alarms, hazards = answers == HAZARDOUS, truth == HAZARDOUS
            rates = (float(alarms[hazards].mean()), float(alarms[~hazards].mean()))
        by_class = dict(zip(task.classes, chosen, strict=True))
        report = Report(
            by_class, float(np.mean(answers == truth)), macro_f1(truth, answers), *rates
        )
        return fill(self.template, task, weights, chosen), report

    def detect(self, models: Sequence[Tensors], photos: Sequence[Photo]) -> list[Detections]:
        side = self.task.model.input_size
        pairs = zip(self.validation.images(photos), photos, strict=True)
        inputs = (inputs_of(image, (photo.width, photo.height), side) for image, photo in pairs)
        return detect(self.template, models, inputs)
