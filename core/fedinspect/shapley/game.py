"""One round as a game, and the result of scoring it.

A coalition is a bit mask, in which bit `i` stands for company `i`.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Utility = Callable[[Array], ArrayLike]

Z_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    values: Array
    errors: Array | None  # half-widths of 95% intervals for the method's own error, if it has any
    resampled: Array  # [resamples, companies]: the values under the utility's further columns
    utilities: dict[int, float]  # of each coalition that was evaluated

    @property
    def evaluations(self) -> int:
        return len(self.utilities.keys() - {0})

    @property
    def validation_errors(self) -> Array | None:
        """Half-widths of 95% intervals for the luck of the validation set."""
        return Z_95 * self.resampled.std(0, ddof=1) if len(self.resampled) > 1 else None

    @property
    def best(self) -> list[int]:
        """The members of the best coalition that was evaluated."""
        return members_of(best_of(self.utilities), range(len(self.values)))


class Game:
    """Measures coalitions, and remembers their utilities.

    `predict` gives the validation outputs of each coalition in a list. `utility` takes outputs
    stacked on a leading axis, and gives a number for each, or a row that begins with that number.
    """

    def __init__(
        self, count: int, predict: Callable[[list[int]], Iterable[Array]], utility: Utility
    ) -> None:
        self.count, self.everyone = count, (1 << count) - 1
        self.predict, self.utility = predict, utility
        self.known: dict[int, Array] = {}

    @classmethod
    def of_utilities(cls, count: int, worth: Callable[[int], float]) -> Self:
        """For the methods that need no outputs."""
        return cls(count, lambda coalitions: map(np.array, map(worth, coalitions)), np.asarray)

    def __call__(self, coalition: int) -> Array:
        self.learn([coalition])
        return self.known[coalition]

    @property
    def utilities(self) -> dict[int, float]:
        return {coalition: float(row[0]) for coalition, row in self.known.items()}

    def learn(self, coalitions: list[int]) -> None:
        if unknown := [coalition for coalition in coalitions if coalition not in self.known]:
            deque(self.measure(unknown), maxlen=0)

    def measure(self, coalitions: list[int]) -> Iterator[Array]:
        for coalition, outputs in zip(coalitions, self.predict(coalitions), strict=True):
            self.known[coalition] = self.worth(outputs[None])[0]
            yield outputs

    def worth(self, outputs: Array) -> Array:
        rows = np.array(self.utility(outputs), float, ndmin=1)
        if len(rows) != len(outputs) or not np.isfinite(rows).all():
            raise ValueError("utility must give one finite number for each array of outputs")
        return rows.reshape(len(outputs), -1)

    def result(self, values: Array, errors: Array | None = None) -> Estimate:
        """`values` has a row for each company, and the utility's columns."""
        return Estimate(values[:, 0], errors, values[:, 1:].T, self.utilities)


def members_of(coalition: int, companies: Iterable[Any]) -> list[Any]:
    return [company for index, company in enumerate(companies) if coalition >> index & 1]


def mixes_of(coalitions: Sequence[int], weights: Array) -> Array:
    """Each company's part in each coalition's weighted mean."""
    size = (len(weights) + 7) // 8
    packed = np.frombuffer(b"".join(c.to_bytes(size, "little") for c in coalitions), np.uint8)
    parts = np.unpackbits(packed.reshape(-1, size), 1, len(weights), "little") * weights
    totals = parts.sum(1, keepdims=True)
    return np.asarray(parts / np.where(totals > 0, totals, 1))


def best_of(utilities: Mapping[int, float]) -> int:
    """Among equals, the largest."""
    return max(utilities.keys() - {0}, key=lambda c: (utilities[c], c.bit_count(), c))


def shares_of(values: Mapping[Any, float]) -> dict[Any, float]:
    """Each company's part of the positive values. All are 0 where none is positive."""
    total = sum(max(value, 0) for value in values.values())
    return {company: value / total if value > 0 else 0.0 for company, value in values.items()}
