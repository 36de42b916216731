import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect.shapley import exact_values, shares_of

games = st.integers(1, 5).flatmap(
    lambda n: st.lists(st.floats(-1, 1), min_size=2**n, max_size=2**n)
)


def test_the_glove_game():
    """Company 0 has the only left glove, and a pair is worth 1."""
    worth = [float(c & 1 and c & 6 > 0) for c in range(8)]
    assert exact_values(worth) == pytest.approx([2 / 3, 1 / 6, 1 / 6])


@given(games)
def test_values_are_the_mean_gain_over_all_orders(worth):
    count = len(worth).bit_length() - 1
    orders = list(itertools.permutations(range(count)))
    gains = np.zeros(count)
    for order in orders:
        coalition = 0
        for company in order:
            gains[company] += worth[coalition | 1 << company] - worth[coalition]
            coalition |= 1 << company
    assert exact_values(worth) == pytest.approx(gains / len(orders), abs=1e-9)
    assert sum(exact_values(worth)) == pytest.approx(worth[-1] - worth[0], abs=1e-9)


def test_shares_ignore_negative_values():
    assert shares_of({"a": 0.75, "b": -0.5, "c": 0.25}) == {"a": 0.75, "b": 0, "c": 0.25}
    assert shares_of({"a": 0.0, "b": -0.5}) == {"a": 0, "b": 0}
