import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedinspect.hazards import (
    VERDICTS,
    Scene,
    companion_out_of_frame,
    judge,
    labelled_verdicts,
    scene_of,
)
from fedinspect.photos.records import Box, Photo
from samples import heater_task

HEATER, FLUE = 0, 1
BODY = (100, 100, 200, 300)
RELATIONS = ("anywhere", "overlaps", "inside", "above", "near")


def rule(form, relation="anywhere"):
    return heater_task(
        hazards=[{"name": "x", "subject": "water heater", form: "flue", "relation": relation}]
    )


def photo(*boxes):
    return Photo("a.jpg", "", 1000, 1000, tuple(Box(*box) for box in boxes))


def at_fault(task, *boxes):
    return np.flatnonzero(judge(task, scene_of([photo(*boxes)])).findings[0, 0]).tolist()


@pytest.mark.parametrize(
    ("other", "holds"),
    [
        ((120, 200, 160, 240), {"anywhere", "overlaps", "inside", "near"}),
        ((130, 20, 170, 110), {"anywhere", "overlaps", "above", "near"}),
        ((180, 250, 260, 290), {"anywhere", "overlaps", "near"}),
        ((130, 10, 170, 60), {"anywhere", "above", "near"}),
        ((290, 150, 330, 200), {"anywhere", "near"}),
        ((130, 500, 170, 600), {"anywhere"}),
    ],
)
def test_relations(other, holds):
    for relation in RELATIONS:
        boxes = (HEATER, BODY), (FLUE, other)
        assert at_fault(rule("requires", relation), *boxes) == ([] if relation in holds else [0])
        assert at_fault(rule("forbids", relation), *boxes) == ([0, 1] if relation in holds else [])


def test_one_flue_serves_one_heater_except_under_anywhere():
    boxes = (HEATER, (210, 100, 310, 300)), (HEATER, BODY), (FLUE, (150, 40, 190, 100))
    assert at_fault(rule("requires", "near"), *boxes) == [0]
    assert at_fault(rule("requires", "anywhere"), *boxes) == []


def test_verdicts_and_masked_classes():
    photos = [
        photo((HEATER, BODY)),
        photo((HEATER, BODY), (FLUE, BODY)),
        photo((FLUE, BODY)),
        photo(),
    ]
    verdicts = [VERDICTS[v] for v in labelled_verdicts(heater_task(), photos, [True, True])]
    assert verdicts == ["hazardous", "normal", "irrelevant", "irrelevant"]
    assert VERDICTS[labelled_verdicts(heater_task(), photos[:1], [True, False])[0]] == "normal"


@pytest.mark.parametrize(
    ("relation", "body", "cut"),
    [
        ("above", (100, 5, 200, 300), True),
        ("above", (0, 200, 90, 400), False),
        ("near", (0, 200, 90, 400), True),
    ],
)
def test_a_companion_may_be_out_of_frame(relation, body, cut):
    task, scene = rule("requires", relation), scene_of([photo((HEATER, body))])
    sizes = np.array([[1000, 1000]])
    assert companion_out_of_frame(task, scene, judge(task, scene).findings, sizes)[0] == cut


def rectangle(x, y, width, height):
    return x, y, x + width, y + height


rectangles = st.builds(rectangle, *[st.integers(0, 30)] * 2, *[st.integers(5, 30)] * 2)


@given(st.lists(rectangles, min_size=1, max_size=5), st.lists(rectangles, max_size=5))
def test_as_many_subjects_are_served_as_any_pairing_could(heaters, flues):
    task = rule("requires", "overlaps")

    def touch(a, b):
        return b is not None and a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    orders = itertools.permutations(flues + [None] * (len(heaters) - len(flues)), len(heaters))
    best = max(sum(map(touch, heaters, order)) for order in orders)
    boxes = [(HEATER, box) for box in heaters] + [(FLUE, box) for box in flues]
    assert len(at_fault(task, *boxes)) == len(heaters) - best


@given(
    st.lists(st.tuples(st.sampled_from([HEATER, FLUE]), rectangles), max_size=8),
    st.sampled_from(["requires", "forbids"]),
    st.sampled_from(RELATIONS),
)
def test_torch_and_numpy_find_equally_many(boxes, form, relation):
    task, scene = rule(form, relation), scene_of([photo(*boxes)])
    expected = judge(task, scene)
    found = judge(task, Scene(*map(torch.from_numpy, vars(scene).values())), torch)
    assert (found.verdicts[0], found.findings.sum()) == (
        expected.verdicts[0],
        expected.findings.sum(),
    )
