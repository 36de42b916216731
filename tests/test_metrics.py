import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fedinspect import thresholds
from fedinspect.hazards import HAZARDOUS, NORMAL
from fedinspect.metrics import average_precision, macro_f1
from fedinspect.models.runtime import Detections
from fedinspect.photos.records import Box, Photo
from samples import heater_task


def outputs_of(boxes, scores, labels):
    return Detections(np.float32(boxes), np.float32(scores), labels)


def test_macro_f1():
    assert macro_f1(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 1])) == pytest.approx(
        (2 / 3 + 0.5) / 3
    )


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_agrees_with_pycocotools(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 60, (20, 4, 2))
    truth, classes = np.concatenate([corners, corners + 30], -1), random.integers(0, 2, (20, 4))
    found = np.tile(truth, (1, 3, 1)) + random.normal(0, 4, (20, 12, 4))
    outputs = outputs_of(found, -np.sort(-random.random((20, 12))), np.tile(classes, 3))
    photos = [
        Photo("", "", 99, 99, tuple(map(Box, c, map(tuple, t))))
        for c, t in zip(classes, truth, strict=True)
    ]

    def rows(boxes, labels):
        return [
            {"image_id": i, "category_id": int(labels[i, j]), "bbox": [*b[:2], *(b[2:] - b[:2])]}
            for (i, j), b in zip(np.ndindex(labels.shape), boxes.reshape(-1, 4), strict=True)
        ]

    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(20)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [
            r | {"id": n, "area": 900, "iscrowd": 0} for n, r in enumerate(rows(truth, classes), 1)
        ],
    }
    reference.createIndex()
    scored = zip(rows(found, outputs.labels), outputs.scores.ravel(), strict=True)
    evaluation = COCOeval(
        reference, reference.loadRes([r | {"score": s} for r, s in scored]), "bbox"
    )
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert average_precision(photos, outputs) == pytest.approx(evaluation.stats[1], abs=1e-6)


def field_threshold(hazardous, normal, **field):
    """Hazards score around 0.65 and the rest around 0.35, both with a spread of 0.12."""
    random = np.random.default_rng(0)
    truth = np.repeat([HAZARDOUS, NORMAL], [hazardous, normal])
    doubt = random.normal(np.where(truth == HAZARDOUS, 0.65, 0.35), 0.12).clip(0, 0.98)
    scores = np.stack([np.full(len(truth), 0.99), doubt], 1)
    outputs = outputs_of(np.zeros((len(truth), 2, 4)), scores, np.tile([0, 1], (len(truth), 1)))
    task = heater_task(hazards=[{"name": "x", "present": "flue"}], field=field)
    return thresholds.for_field(task, outputs, truth).thresholds[1]


@pytest.mark.parametrize("mix", [(4000, 500), (500, 4000)])
@pytest.mark.parametrize(("rate", "cost"), [(0.05, 10), (0.005, 10), (0.5, 20)])
def test_the_threshold_follows_the_field_and_not_the_validation_mix(mix, rate, cost):
    bayes = 0.5 + 0.12**2 / 0.3 * np.log((1 - rate) / (rate * cost))
    assert field_threshold(*mix, hazard_rate=rate, miss_cost=cost) == pytest.approx(bayes, abs=0.04)


def test_false_alarms_are_not_avoided_by_recognising_nothing():
    # Every heater is faint but for the hazards'. The flue is missed in 10 normal photos.
    truth = np.repeat([1, 1, 2], [90, 10, 20])
    scores = np.repeat([[0.5, 0.9], [0.5, 0.0], [0.9, 0.0]], [90, 10, 20], 0)
    outputs = outputs_of(np.zeros((120, 2, 4)), scores, np.tile([0, 1], (120, 1)))
    task = heater_task(hazards=[{"name": "x", "subject": "water heater", "requires": "flue"}])
    assert (thresholds.for_field(task, outputs, truth).verdicts == truth).sum() == 110
