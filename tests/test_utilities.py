import io

import numpy as np
import pytest
from PIL import Image

from federation import scenes
from fedinspect import thresholds
from fedinspect.adequacy import survey
from fedinspect.errors import InputError
from fedinspect.evaluation import Examiner
from fedinspect.hazards import HAZARDOUS, Scene, judge
from fedinspect.metrics import macro_f1
from fedinspect.models.export import fill
from fedinspect.models.runtime import Detections, Detector
from fedinspect.models.start import first_model
from fedinspect.photos.collection import read_collection
from fedinspect.photos.records import Box, Parts, Photo
from fedinspect.task import Task
from fedinspect.utilities import UTILITIES
from fedinspect.validation import ValidationSet, categories_of, pack
from samples import heater_task, lay_out, picture

HEATER, FLUE, ELSEWHERE = (10, 40, 50, 90), (20, 0, 40, 40), (70, 0, 99, 30)
KINDS = [(Box(0, HEATER),), (Box(0, HEATER), Box(1, FLUE)), ()]  # hazardous, normal, irrelevant
PHOTOS = [Photo("", str(i), 99, 99, KINDS[i % 3]) for i in range(90)]
PETS = Task(
    name="pets",
    kind="classification",
    classes=["cat", "dog", "rat"],
    hazards=[{"name": "pest", "present": "rat"}],
)


def detections(noise=0.0, seed=0, scale=1.0, photos=PHOTOS):
    """A heater, a flue and a stray flue in each photo, which score high where they are real."""
    real = np.array([[len(p.boxes) > 0, len(p.boxes) > 1, False] for p in photos])
    logits = np.where(real, 1.5, -2.5) + np.random.default_rng(seed).normal(0, noise, real.shape)
    scores = np.float32(scale / (1 + np.exp(-logits)))
    order = np.argsort(-scores, 1)
    boxes, labels = np.float32([HEATER, FLUE, ELSEWHERE])[order], np.array([0, 1, 1])[order]
    return Detections(boxes, np.take_along_axis(scores, order, 1), labels)


def graded(name, found, task=None, photos=PHOTOS):
    utility = UTILITIES[name](task or heater_task(), photos)
    return utility(utility.evidence(found)[None])[0]


@pytest.mark.parametrize("name", UTILITIES)
def test_a_perfect_model_has_1_and_noise_costs(name):
    assert graded(name, detections()) == pytest.approx(1, abs=1e-5)
    grades = [graded(name, detections(noise))[0] for noise in (1.5, 4)]
    assert 1 > grades[0] > grades[1]


@pytest.mark.parametrize("name", ["ranking", "macro_f1", "value"])
def test_bolder_scores_earn_nothing_but_under_plain_f1(name):
    timid, bold = detections(1, scale=0.3), detections(1)
    assert graded(name, timid)[0] == pytest.approx(graded(name, bold)[0], abs=0.05)
    assert graded("f1", timid)[0] < graded("f1", bold)[0] - 0.2


def test_ranking_is_average_precision_with_the_hazards_classes_stressed():
    found, task = detections(2.5), heater_task(hazards=[{"name": "x", "present": "flue"}])
    real = np.array([[len(p.boxes) > 0, len(p.boxes) > 1, False] for p in PHOTOS])
    right = np.take_along_axis(real, (found.boxes[..., 0] // 20).clip(0, 2).astype(int), 1)
    precisions = []
    for label in (0, 1):
        scores, hits = found.scores[found.labels == label], right[found.labels == label]
        order = np.argsort(-scores)
        precision = hits[order].cumsum() / np.arange(1, len(hits) + 1)
        precisions.append((precision * np.minimum(scores[order] / 0.04, 1))[hits[order]].mean())
    assert graded("ranking", found, task)[0] == pytest.approx(np.dot([0.25, 0.75], precisions))


def test_the_votes_give_the_verdicts_that_the_rules_give():
    task, found = heater_task(), detections(2)
    truth = np.array(categories_of(task, PHOTOS))
    best = thresholds.best(task, found, lambda verdicts: macro_f1(truth, verdicts))
    assert graded("macro_f1", found)[0] == pytest.approx(macro_f1(truth, best.verdicts))
    alarms = (
        judge(task, Scene(found.boxes, found.labels, found.scores > 0.25)).verdicts == HAZARDOUS
    )
    hits = (alarms & (truth == HAZARDOUS)).sum()
    assert graded("f1", found)[0] == pytest.approx(2 * hits / (alarms.sum() + 30))


def test_business_value_follows_the_prices():
    photos = [Photo("", "", 9, 9, (Box(label, (0, 0, 9, 9)),)) for label in [2] * 10 + [0] * 20]
    said = np.array([2] * 8 + [1] * 2 + [2] + [0] * 19)  # two misses, and one false alarm
    found = Detections(
        np.float32([[(0, 0, 9, 9)]] * 30), np.ones((30, 1), np.float32), said[:, None]
    )
    earned = 0.05 * (0.8 * 12 - 0.2 * 48) + 0.95 * (0.95 * 12 - 0.05 * 3)
    silent = 0.05 * -48 + 0.95 * 12
    value = graded("value", found, PETS, photos)[0]
    assert value == pytest.approx((earned - silent) / (12 - silent))


def test_a_classifier_that_has_learnt_nothing_ranks_at_chance():
    photos = [Photo("", "", 9, 9, (Box(i % 3, (0, 0, 9, 9)),)) for i in range(30)]
    found = Detections(
        np.tile([0, 0, 9, 9], (30, 3, 1)), np.full((30, 3), 1 / 3), np.tile(range(3), (30, 1))
    )
    assert graded("ranking", found, PETS, photos)[0] == pytest.approx(1 / 3)
    with pytest.raises(InputError, match="both hazardous and other"):
        UTILITIES["value"](PETS, photos[:2])


def test_resamples_spread_as_other_validation_sets_would():
    grades = np.array([graded("ranking", detections(2, seed)) for seed in range(60)])
    assert grades[:, 1:].std(1).mean() == pytest.approx(grades[:, 0].std(), rel=0.3)


def test_a_set_that_is_small_or_lacks_a_hazard_is_warned_of():
    task = heater_task()
    assert not survey(task, Parts(tuple(PHOTOS * 2), tuple(PHOTOS))).warnings
    assert survey(task, Parts(tuple(PHOTOS[:1]), tuple(PHOTOS))).warnings == [
        "it is too small: 1 photos set pay, and 100 should",
        "the part that sets pay has few photos (1) of the hazard no_flue",
        "the part that sets pay lacks these classes: flue",
    ]
    assert survey(task, Parts(tuple(PHOTOS[1::3] * 4), tuple(PHOTOS))).warnings == [
        "the part that sets pay lacks the hazard no_flue"
    ]


def packed(task, folder):
    collection = read_collection(folder, task)
    with (folder.parent / "set").open("wb") as file:
        pack(task, collection, None, file)
    return collection, ValidationSet.open(folder.parent / "set")


def test_duplicates_are_found_though_saved_again(tmp_path):
    files = {f"{PETS.classes[i % 3]}/{i}.jpg": picture(i) for i in range(300)}
    smaller = io.BytesIO()
    Image.open(io.BytesIO(picture(3))).resize((120, 60)).save(smaller, "JPEG", quality=40)
    files |= {"cat/copy.jpg": picture(0), "cat/smaller.jpg": smaller.getvalue()}
    collection, validation = packed(PETS, lay_out(tmp_path / "pets", files))
    found, names = survey(PETS, validation.parts), {p.digest: p.file for p in collection.photos}
    assert [{names[each] for each in pair} for pair in found.look_alikes] == [
        {"cat/3.jpg", "cat/smaller.jpg"}
    ]
    assert [warning.partition(" (1)")[0] for warning in found.warnings] == [
        "it holds exact duplicates",
        "it holds near-duplicates",
    ]


def test_models_run_together_find_what_each_file_does(tmp_path):
    task = heater_task(
        model={"backbone": "mobilenetv4_conv_small.e2400_r224_in1k", "input_size": 96}
    )
    _, validation = packed(task, scenes(tmp_path / "scenes", 3))
    start, random, photos = first_model(task), np.random.default_rng(0), validation.parts.scoring
    moving = {name: array for name, array in start.weights.items() if name not in start.frozen}
    models = [
        {
            name: np.asarray(a * random.uniform(0.9, 1.1, a.shape), a.dtype)
            for name, a in moving.items()
        }
        for _ in range(2)
    ]
    together = Examiner(task, start.template, validation).detect(models, photos)
    assert start.frozen and not np.allclose(together[0].scores, together[1].scores)
    for model, found in zip(models, together, strict=True):
        alone = Detector(fill(start.template, task, model, [0, 0]))
        for row, (image, photo) in enumerate(zip(validation.images(photos), photos, strict=True)):
            own = alone(image, (photo.width, photo.height))
            assert found.scores[row] == pytest.approx(own.scores[0], abs=1e-5)
