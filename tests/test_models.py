"""Training, and the exported graph."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter

from federation import scenes
from fedinspect.errors import InputError
from fedinspect.hazards import Scene, judge
from fedinspect.models.augmentation import augment
from fedinspect.models.export import fill
from fedinspect.models.network import build_network, frozen_names, load_weights, weights_of
from fedinspect.models.runtime import ADVICE, Detector, Outputs
from fedinspect.models.start import first_model
from fedinspect.models.training import train_round
from fedinspect.photos.collection import read_collection
from fedinspect.photos.pixels import load_upright
from fedinspect.photos.records import Box, Photo
from fedinspect.task import Task
from samples import heater_task

MODEL = {"backbone": "test_resnet", "pretrained": False, "input_size": 128}
RULES = [
    {"name": f"{form} {relation}", "subject": "water heater", form: "flue", "relation": relation}
    for form in ("requires", "forbids")
    for relation in ("anywhere", "overlaps", "inside", "above", "near")
] + [{"name": "present", "present": "flue"}]
TASK = heater_task(model=MODEL, hazards=RULES, training={"local_epochs": 1, "rounds": 2})


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return read_collection(scenes(tmp_path_factory.mktemp("scenes")), TASK)


@pytest.fixture(scope="module")
def start():
    return first_model(TASK)


@pytest.fixture(scope="module")
def trained(collection, start):
    update = train_round(TASK.with_training(local_epochs=8), collection, start.weights, 1, "a")
    return {name: np.asarray(old + update[name]) for name, old in start.weights.items()}


def test_training_is_repeatable_and_differs_by_company(collection, start):
    first, again, other = (train_round(TASK, collection, start.weights, 1, c) for c in "aab")
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["class_head.weight"], other["class_head.weight"])


def test_a_company_that_never_drew_flues_teaches_nothing_about_them(collection, start):
    photos = tuple(
        replace(p, boxes=tuple(b for b in p.boxes if b.label == 0)) for p in collection.photos
    )
    update = train_round(TASK, replace(collection, photos=photos), start.weights, 1, "a")
    heater, flue = update["class_head.bias"]
    assert heater != 0 and flue == 0
    declared = replace(collection, photos=photos, declared=True)
    assert train_round(TASK, declared, start.weights, 1, "a")["class_head.bias"][1] < 0


def test_fedprox_stays_closer_to_the_shared_model(collection, start):
    def distance(**settings):
        update = train_round(TASK.with_training(**settings), collection, start.weights, 1, "a")
        return sum(
            np.square(change).sum() for name, change in update.items() if name.endswith("weight")
        )

    assert distance(strategy="fedprox", proximal_weight=10) < 0.8 * distance(strategy="fedavg")


@pytest.mark.parametrize("seed", range(20))
def test_boxes_follow_the_pixels_through_augmentation(seed):
    image = Image.new("RGB", (128, 96))
    image.paste("white", (20, 30, 60, 70))
    photo = Photo("", "", 256, 192, (Box(0, (40, 60, 120, 140)),))
    sample = augment(TASK, photo, image, 96, np.random.default_rng(seed))
    white = Image.fromarray(sample.pixels.min(-1) > 125).getbbox()
    for box in sample.boxes:
        np.testing.assert_allclose(box, white, atol=1.5)


def test_the_filled_template_computes_what_torch_does(collection, start, trained):
    photo = collection.photos[0]
    image, size = load_upright(collection.folder / photo.file, 128)
    outputs = Detector(fill(start.template, TASK, trained, [0, 0]))(image, size)
    network = build_network(TASK).eval()
    load_weights(network, trained)
    canvas = np.full((1, 128, 128, 3), 114, np.uint8)
    canvas[0, : image.height, : image.width] = image
    with torch.no_grad():
        boxes, scores = network.decode(network(torch.from_numpy(canvas).permute(0, 3, 1, 2) / 255))
    assert outputs.scores[0, 0] == pytest.approx(float(scores.max()), abs=1e-4)
    best = boxes[0, scores[0].amax(1).argmax()].numpy() * max(size) / 128
    np.testing.assert_allclose(outputs.boxes[0, 0], best.clip(0, size * 2), atol=0.01)
    assert str(Path(__file__).parents[1]).encode() not in start.template


def test_the_graph_applies_the_same_rules_as_labels_get(collection, start, trained):
    detector, findings = Detector(fill(start.template, TASK, trained, [0.05, 0.05])), 0
    for photo in collection.photos:
        outputs = detector(*load_upright(collection.folder / photo.file, 128))
        expected = judge(TASK, Scene(outputs.boxes, outputs.labels, outputs.kept))
        assert (outputs.kept == (outputs.scores > 0.05)).all()
        assert outputs.verdict == expected.verdicts
        assert (outputs.findings.sum(-1) == expected.findings.sum(-1)).all()
        findings += outputs.findings[0].sum(-1)
    assert np.count_nonzero(findings) >= 8


def test_advice_to_retake(data):
    task = heater_task(model=MODEL | {"input_size": 576})
    start = first_model(task)
    detector = Detector(fill(start.template, task, start.weights, [1, 1]))
    photos = [
        load_upright(path, 576)
        for path in sorted((data / "doors/validation/images").iterdir())[::4]
    ]

    def advised(spoil):
        shares = np.mean([detector(spoil(image), size).advice[0] for image, size in photos], 0)
        return dict(zip(ADVICE, shares, strict=True))

    assert max(advised(lambda image: image).values()) < 0.05
    assert advised(lambda image: ImageEnhance.Brightness(image).enhance(0.15))["too_dark"] > 0.95
    assert advised(lambda image: image.filter(ImageFilter.GaussianBlur(3)))["blurred"] > 0.9


def test_added_classes_keep_what_was_learnt(trained):
    wider = first_model(heater_task(model=MODEL, classes=[*TASK.classes, "meter"]), trained).weights
    assert len(wider["class_head.weight"]) == 3
    assert all(
        np.array_equal(wider[name][: len(old)], old) for name, old in trained.items() if old.ndim
    )


@pytest.mark.parametrize(
    "backbone",
    ["efficientnet_b0", "convnext_atto", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"],
)
def test_other_backbones_train(collection, backbone):
    task = TASK.changed("model", backbone=backbone, pretrained=True, input_size=288).with_training(
        local_epochs=0.1
    )
    update = train_round(task, collection, weights_of(build_network(task)), 1, "a")
    assert np.abs(update["class_head.weight"]).max() > 0


def test_frozen_weights_are_those_that_training_leaves_alone(collection):
    task = heater_task(model={"input_size": 64}, training={"local_epochs": 0.5})
    network = build_network(task, pretrained=True)
    update = train_round(task, collection, weights_of(network), 1, "a")
    frozen = frozen_names(network)
    assert {"backbone.body.conv_stem.weight", "backbone.body.bn1.running_var"} <= frozen
    assert not any(update[name].any() for name in frozen)


def test_unknown_names_are_explained():
    with pytest.raises(InputError, match="timm has no model"):
        build_network(TASK.changed("model", backbone="resnet17"))
    with pytest.raises(InputError, match="not installed on this machine"):
        build_network(TASK.changed("model", architecture="yolov99"))


def test_an_architecture_from_another_package(collection, tmp_path, monkeypatch):
    package = Path(__file__).parents[1] / "benchmarks/yolov4_tiny"
    wheel = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(wheel, cwd=package, check=True)
    monkeypatch.syspath_prepend(next(tmp_path.glob("*.whl")))
    task = heater_task(
        model=MODEL | {"architecture": "yolov4-tiny"}, training={"local_epochs": 0.5}
    )
    start = first_model(task)
    assert 5.8e6 < sum(array.size for array in start.weights.values()) < 6.0e6
    update = train_round(task, collection, start.weights, 1, "a")
    assert np.abs(update["stem.0.0.weight"]).max() > 0
    detector = Detector(fill(start.template, task, start.weights, [0, 0]))
    assert detector(*load_upright(collection.folder / collection.photos[0].file, 128)).kept.any()


def test_a_classifier_learns_digits(data, tmp_path):
    mnist = np.load(data / "mnist.npz")
    for index, (pixels, digit) in enumerate(
        zip(mnist["x_train"][:1000], mnist["y_train"], strict=False)
    ):
        (tmp_path / str(digit)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / str(digit) / f"{index}.png")
    task = Task(
        name="digits",
        kind="classification",
        classes=list("0123456789"),
        model=MODEL | {"input_size": 64},
        training={"rounds": 1, "local_epochs": 4, "learning_rate": 0.003},
    )
    start = first_model(task)
    update = train_round(task, read_collection(tmp_path, task), start.weights, 1, "a")
    weights = {name: np.asarray(old + update[name]) for name, old in start.weights.items()}
    detector = Detector(fill(start.template, task, weights, [0] * 10))
    images = (
        Image.fromarray(pixels).convert("RGB").resize((64, 64))
        for pixels in mnist["x_train"][-200:]
    )
    found = Outputs.join([detector(image, (28, 28)) for image in images])
    answers = found.labels[found.kept]
    assert np.mean(answers == mnist["y_train"][-200:]) > 0.8
