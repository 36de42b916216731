from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect.vesting import importances, vest
from samples import score_of


def rounds(*gains):
    scores = [score_of(0.0, **gains[0])]
    for each in gains[1:]:
        scores.append(score_of(scores[-1].after, **each))
    return scores


def values(*gains):
    return {name: vested.value for name, vested in vest(rounds(*gains)).items()}


def test_rounds_that_each_gain_are_simply_summed():
    assert values({"a": 0.2, "b": 0.4}, {"a": -0.1, "b": 0.2}) == pytest.approx(
        {"a": 0.1, "b": 0.6}
    )


@pytest.mark.parametrize("swing", [0.005, 0.025, 0.1])
def test_rounds_that_gain_nothing_never_wear_a_value_away(swing):
    wobble = [{"odd": -0.02, "usual": 0.02 - swing}, {"odd": -0.02, "usual": 0.02 + swing}]
    short, long = (values({"odd": 0.3, "usual": 0.4}, *wobble * times) for times in (1, 500))
    assert short == pytest.approx(long) and long["odd"] > 0.29


def test_only_records_matter():
    gains = [0.5, 0.01, -0.01, 0.01, -0.03, -0.17, 0.19, -0.19, 0.5]
    found = importances(rounds(*({"a": gain} for gain in gains)))
    assert found == pytest.approx([1, 0.5, 0, 0, 0.5, 1, 0, 0, 1])


def test_declaring_next_to_no_photos_earns_next_to_nothing():
    score = replace(
        score_of(0, a=0.2, b=0.2, c=0.2, small=0.2, shy=0.2), weights=[900, 900, 900, 300, 3]
    )
    earned = {name: vested.value for name, vested in vest([score]).items()}
    assert (earned["small"], 100 * earned["shy"]) == pytest.approx((earned["a"], earned["a"]))


def test_quitting_keeps_one_part_in_as_many_as_there_are_rounds():
    earned = values({"stays": 0.3, "quits": 0.3}, *[{"stays": 0.0}] * 3)
    assert earned["quits"] == pytest.approx(earned["stays"] / 4)


def test_rounds_before_joining_do_not_count_against_a_company():
    earned = vest(rounds({"a": 0.5}, {"a": 0.0}, {"a": 0.0, "late": 0.3}))
    assert (earned["late"].served, earned["late"].value) == pytest.approx((1, 0.3))


def test_absence_does_not_lighten_a_debt():
    assert values({"a": 0.5, "bad": -0.2}, {"a": 0.1})["bad"] == pytest.approx(-0.2)


@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcd"), st.floats(-0.2, 0.3), min_size=1),
        min_size=1,
        max_size=6,
    )
)
def test_values_add_up_to_the_gain(gains):
    assert sum(values(*gains).values()) == pytest.approx(rounds(*gains)[-1].after, abs=1e-9)


def test_the_methods_errors_add_as_squares_and_the_same_photos_luck_adds_straight():
    first, second = (
        replace(score, errors=[error], resampled=[[0.1], [0.3]])
        for score, error in zip(rounds({"a": 0.2}, {"a": 0.2}), (0.03, 0.04), strict=True)
    )
    once, twice = vest([first])["a"], vest([first, second])["a"]
    assert twice.error == pytest.approx(0.05)
    assert twice.validation_error == pytest.approx(2 * once.validation_error) != 0
    assert vest([first, replace(second, errors=None)])["a"].error is None
