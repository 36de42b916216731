import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect.compression import Expanded, compress
from fedinspect.screening import SKETCH_SIZE, capped_weights, screen, trace_of
from fedinspect.tensors import layout_of

COMMON = np.random.default_rng(99).normal(size=(64, 300))


def update(seed, scale=1.0, common=1.0):
    """Two of these have a cosine of a half."""
    own = np.random.default_rng(seed).normal(size=COMMON.shape)
    return {"w": np.float32(scale * (own + common * COMMON)), "bn.running_var": np.float32([1e4])}


def traced(tensors):
    return trace_of(tensors.items(), secret=5)


def screened(past=(), weights=(), **updates):
    sketches = np.reshape([traced(each).sketch for each in past], (-1, SKETCH_SIZE))
    traces = {name: traced(each) for name, each in updates.items()}
    return screen(traces, dict.fromkeys(updates, 100) | dict(weights), sketches, 1e-3)


def test_weights_are_capped_at_three_times_the_median():
    assert capped_weights({"a": 10, "b": 20, "c": 1000}) == {"a": 10, "b": 20, "c": 60}
    assert capped_weights({"a": 10, "b": 1000}) == {"a": 10, "b": 30}


def test_honest_updates_pass_all_but_untouched():
    found = screened([update(9)], **{f"c{i}": update(i, common=3) for i in range(8)})
    assert not found.dismissed and min(found.scales.values()) > 0.98


@given(st.floats(1.1, 1e20))
def test_scaling_up_gains_nothing(scale):
    updates = {"a": update(1), "b": update(2), "c": update(3), "cheat": update(4, scale)}
    found = screened(**updates)
    norms = {name: found.scales[name] * traced(each).norm for name, each in updates.items()}
    assert norms["cheat"] == pytest.approx(norms["a"], rel=0.02)


def test_a_larger_company_may_go_further_and_a_tiny_one_is_heard():
    updates = {"a": update(1), "b": update(2), "c": update(3), "big": update(4, 4)}
    found = screened(weights={"big": 400, "tiny": 1}, **updates, tiny=update(5, 0.01))
    assert found.scales["big"] == pytest.approx(0.5, rel=0.02) and found.scales["tiny"] == 1


def test_zeros_replays_and_copies_are_dismissed():
    disguised = {"w": update(1, 0.7)["w"] + update(7, 0.05, common=0)["w"]}
    rounded = Expanded(compress(update(9)), layout_of(update(9)))
    found = screened(
        [update(9)],
        original=update(1),
        copy=disguised,
        zero=update(2, 0),
        dust=update(3, 1e-3),
        replay=rounded,
        other=update(4),
    )
    assert list(found.scales) == ["original", "other"]
    assert found.dismissed == {
        "copy": "it copies that of original",
        "zero": "it changes next to nothing",
        "dust": "it changes next to nothing",
        "replay": "it repeats an earlier update or step",
    }


def test_a_majority_of_zeros_does_not_clip_the_one_who_works():
    assert screened(a=update(1), b=update(2, 0), c=update(3, 1e-20)).scales == {"a": 1}
    assert not screened(a=update(1, 0)).scales
