"""Judging a model on the validation set, through the same ONNX graph that inspectors get."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedinspect import thresholds
from fedinspect.hazards import HAZARDOUS
from fedinspect.metrics import average_precision, macro_f1
from fedinspect.models.export import fill
from fedinspect.models.runtime import Detector, Outputs
from fedinspect.photos.records import Photo
from fedinspect.report import Report
from fedinspect.task import Task
from fedinspect.tensors import Tensors
from fedinspect.validation import ValidationSet, categories_of


@dataclass(frozen=True)
class Examiner:
    task: Task
    template: bytes
    validation: ValidationSet

    def utility(self, weights: Tensors) -> float:
        """What pay is measured in: macro-F1 on the scoring part, at the model's best thresholds.

        A fixed threshold would pay whoever makes the model cry hazard.
        """
        photos = self.validation.parts.scoring
        outputs, truth = self._run(weights, photos), np.array(categories_of(self.task, photos))
        if self.task.kind == "classification":
            return macro_f1(truth, outputs.labels[:, 0])
        return macro_f1(truth, thresholds.for_macro_f1(self.task, outputs, truth).verdicts)

    def quality(self, weights: Tensors) -> float:
        """AP50 on the held-out part. Boxes outnumber verdicts, so it is the steadier sign."""
        photos = self.validation.parts.held_out
        return average_precision(photos, self._run(weights, photos))

    def release(self, weights: Tensors) -> tuple[bytes, Report]:
        task, parts = self.task, self.validation.parts
        photos = parts.scoring + parts.held_out
        outputs, truth = self._run(weights, photos), np.array(categories_of(task, photos))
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

    def _run(self, weights: Tensors, photos: Sequence[Photo]) -> Outputs:
        detector = Detector(fill(self.template, self.task, weights, [0.0] * len(self.task.classes)))
        pairs = zip(self.validation.images(photos), photos, strict=True)
        return Outputs.join(
            [detector(image, (photo.width, photo.height)) for image, photo in pairs]
        )
