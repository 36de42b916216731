"""Which coalitions' utilities make up the Shapley values, and with what coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import comb
from operator import xor

import numpy as np

from fedinspect.shapley.game import Array, mixes_of

SAMPLE_SIZE = 1000  # coalitions, at least


@dataclass(frozen=True)
class Plan:
    """The values are `coefficients @ utilities`, and add up to everyone's gain."""

    coalitions: list[int]
    coefficients: Array  # [companies, coalitions]


def exact_values(utilities: Sequence[float]) -> list[float]:
    """The values of the game in which coalition `c` is worth `utilities[c]`."""
    count = len(utilities).bit_length() - 1
    if len(utilities) != 2**count:
        raise ValueError(f"{len(utilities)} utilities are not one for each coalition")
    return [float(value) for value in whole_plan(count).coefficients @ np.asarray(utilities)]


def whole_plan(count: int) -> Plan:
    """In a random order of `n` companies, exactly the `k` members of a given coalition come before
    company `i` with probability 1 / (n * C(n - 1, k)). Its value is its gain to each coalition
    without it, weighted so.
    """
    coalitions = list(range(2**count))
    inside = mixes_of(coalitions, np.ones(count)).T > 0
    chances = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])
    sizes = inside.sum(0)
    return Plan(coalitions, np.where(inside, chances[sizes - 1], -chances[sizes]))


def sampled_plan(count: int, random: np.random.Generator) -> Plan:
    """An unbiased stand-in for the whole plan, of about 2n log n coalitions.

    A company's value is the mean, over the sizes of coalition that it may join, of its gain. A gain
    varies less the larger the coalition, so one size is drawn from each of the ranges 0, 1, 2-3,
    4-7 and so on.
    """
    edges = [0, *(1 << power for power in range((count - 1).bit_length())), count]
    circles = -(-SAMPLE_SIZE // (2 * count * (len(edges) - 1)))
    columns = {0: 0, (1 << count) - 1: 1}
    terms = []
    for low, high in list(pairwise(edges)) * circles:
        weight = (high - low) / (2 * count * circles)
        for company, before in _joinings(count, int(random.integers(low, high)), random):
            terms.append((company, columns.setdefault(before | 1 << company, len(columns)), weight))
            terms.append((company, columns.setdefault(before, len(columns)), -weight))
    companies, places, weights = zip(*terms, strict=True)
    coefficients = np.zeros((count, len(columns)))
    np.add.at(coefficients, (companies, places), weights)
    # The mean value is known, so only the differences between companies come from the sample.
    coefficients -= coefficients.mean(0)
    coefficients[:, :2] += np.array([-1, 1]) / count
    return Plan(list(columns), coefficients)


def _joinings(count: int, size: int, random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Seated in a circle, each company joins the `size` on its left, and those on its right."""
    seats: list[int] = random.permutation(count).tolist()
    prefixes = [0, *accumulate((1 << company for company in seats * 2), xor)]
    for seat in range(count):
        arc = prefixes[seat + size] ^ prefixes[seat]
        yield seats[seat - 1], arc
        yield seats[(seat + size) % count], arc
