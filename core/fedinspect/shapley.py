"""Shapley values: what each company adds to a coalition, averaged over all orders of joining.

A coalition is a bit mask, in which bit `i` stands for company `i`.
"""

from collections.abc import Mapping, Sequence
from math import comb

import numpy as np


def members_of(coalition: int, companies: Sequence[str]) -> list[str]:
    return [company for index, company in enumerate(companies) if coalition >> index & 1]


def exact_values(utilities: Sequence[float]) -> list[float]:
    """The values of the game in which coalition `c` is worth `utilities[c]`.

    In a random order of `n` companies, exactly the `k` members of a given coalition come before
    company `i` with probability 1 / (n * C(n - 1, k)). Its value is its gain to each coalition
    without it, weighted so. The values add up to the full coalition's utility less the empty one's.
    """
    worth = np.asarray(utilities, float)
    count = len(worth).bit_length() - 1
    if len(worth) != 2**count:
        raise ValueError(f"{len(worth)} utilities are not one for each coalition")
    chances = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
    coalitions = np.arange(len(worth))
    values = []
    for company in range(count):
        without = coalitions[coalitions >> company & 1 == 0]
        gains = worth[without | 1 << company] - worth[without]
        values.append(float(gains @ chances[np.bitwise_count(without)]))
    return values


def shares_of(values: Mapping[str, float]) -> dict[str, float]:
    """Each company's part of the positive values. All are 0 where none is positive."""
    total = sum(max(value, 0) for value in values.values())
    return {company: value / total if value > 0 else 0.0 for company, value in values.items()}
