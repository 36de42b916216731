import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect.aggregation import fault_in, parts_of, server_step
from fedinspect.setbacks import Diagnosis, diagnose
from samples import heater_task

BASE = {"w": np.float32([1, 2]), "bn.running_var": np.float32([1]), "bn.batches": np.array(3)}


def update(w=(0, 0), variance=0, batches=0):
    return {
        "w": np.float32(w),
        "bn.running_var": np.float32([variance]),
        "bn.batches": np.array(batches),
    }


def settings(strategy):
    return heater_task(training={"strategy": strategy, "server_momentum": 0.5}).training


def test_fedavg_weighs_by_photos_and_keeps_types():
    updates = list(
        zip(parts_of([100, 300]), [update([4, 0], 1, 10), update([0, 4], 0, 30)], strict=True)
    )
    model, velocity = server_step(settings("fedavg"), BASE, {}, updates)
    assert {name: array.tolist() for name, array in model.items()} == {
        "w": [2, 5],
        "bn.running_var": [1.25],
        "bn.batches": 28,
    }
    assert [array.dtype for array in model.values()] == [array.dtype for array in BASE.values()]
    assert not velocity


def test_a_clipped_update_keeps_its_weight():
    assert parts_of([100, 300], [1, 0.1]) == pytest.approx([0.25, 0.075])


def test_momentum_starts_after_the_first_round_and_builds_up():
    model, velocity, steps = BASE, {}, []
    for _ in range(3):
        before = model["w"][0]
        model, velocity = server_step(settings("fedavgm"), model, velocity, [(1, update([1, 0]))])
        steps.append(model["w"][0] - before)
    assert steps == [1, 1.5, 1.75]


@given(st.lists(st.floats(0, 3), min_size=1, max_size=8))
def test_momentum_never_makes_a_variance_negative(factors):
    model, velocity = BASE, {}
    for factor in factors:
        change = update(variance=model["bn.running_var"][0] * (factor - 1))
        model, velocity = server_step(settings("fedavgm"), model, velocity, [(1, change)])
        assert 0 <= model["bn.running_var"][0] < np.inf


def test_momentum_never_overflows():
    velocity = update()
    model, velocity = server_step(
        settings("fedavgm"), BASE, velocity, [(1, update([4e30, 0], 1e30))]
    )
    assert all(np.isfinite(array).all() for array in (*model.values(), *velocity.values()))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (update([np.nan, 0]), "NaN"),
        (update([np.inf, 0]), "infinity"),
        (update([0, -1e31]), "a huge number"),
        (update([0, 0, 0]), "is F32[3], not F32[2]"),
        (update() | {"w": np.zeros(2)}, "is F64"),
        (update() | {"extra": np.zeros(1)}, "unknown"),
        ({"w": np.float32([0, 0])}, "missing"),
        (update(variance=-2), "variance negative"),
    ],
)
def test_faults_are_named(change, fault):
    assert fault in fault_in(settings("fedavg"), change, BASE)
    assert fault_in(settings("fedavg"), update(), BASE) is None


@pytest.mark.parametrize(
    ("quality", "before", "without", "expected"),
    [
        (0.7, 0.8, {}, None),  # a wobble costs no further evaluation
        (0.3, 0.8, {"a": 0.2, "b": 0.82, "c": 0.3}, Diagnosis("b", 0.82)),
        (0.1, 0.8, {"a": 0.1, "b": 0.4, "c": 0.4}, Diagnosis(None, 0.1)),  # two are at fault
        (0.0, 0.0, {"a": 0.5, "b": 0.0, "c": 0.0}, Diagnosis("a", 0.5)),  # spoilt in round 1
        (0.03, 0.0, {"a": 0.08, "b": 0.02, "c": 0.05}, None),  # only slow to start
    ],
)
def test_setbacks_are_traced(quality, before, without, expected):
    assert diagnose(quality, before, "abc", without.__getitem__) == expected
