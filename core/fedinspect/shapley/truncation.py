"""The exact value, and the published ways to cut it short.

The game decides what they are called. Over a round's coalition models, `exact` is MR, and the
others are TMR, GTG and WT-Shapley (Yang et al., 2022). Over models that are retrained from the
start, `exact` is the canonical Shapley value and `tmc` is its usual estimate.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import count, cycle
from math import comb

import numpy as np

from fedinspect.shapley.game import Array, Estimate, Game
from fedinspect.shapley.plans import whole_plan

ROUND_THRESHOLD, GTG_THRESHOLD, WT_THRESHOLD = 1e-3, 1e-3, 1e-4
# Sampling stops after more than 30 orders, once the last 10 means lie within 5% of the newest.
FEWEST_ORDERS, WINDOW, AGREEMENT = 30, 10, 0.05
MOST_ORDERS = 10_000  # a value of zero never settles in relative terms

# Whether to measure the next step, from the coalition's size and the gain still to come.
Worthwhile = Callable[[int, float], bool]


def exact(game: Game) -> Estimate:
    plan = whole_plan(game.count)
    game.learn(plan.coalitions)
    utilities = np.array([game(coalition) for coalition in plan.coalitions])
    return game.result(plan.coefficients @ utilities, np.zeros(game.count))


def tmr(game: Game, round_threshold: float = ROUND_THRESHOLD) -> Estimate:
    """Exact, but a round of little gain is worth nothing to anyone."""
    return exact(game) if _gain(game) > round_threshold else _skipped(game)


def tmc(game: Game, threshold: float = GTG_THRESHOLD, seed: int = 0) -> Estimate:
    """Random orders of joining, each cut short once the coalition is as good as everyone."""
    random = np.random.default_rng(seed)
    orders = (random.permutation(game.count).tolist() for _ in count())
    return _sample(game, orders, lambda _, to_come: to_come >= threshold, stride=1)


def gtg(
    game: Game,
    threshold: float = GTG_THRESHOLD,
    round_threshold: float = ROUND_THRESHOLD,
    seed: int = 0,
) -> Estimate:
    """TMR's skipping and TMC's cuts, with each company in turn at the head of the order."""
    return _guided(game, lambda _, to_come: to_come >= threshold, round_threshold, seed)


def wt(
    game: Game,
    threshold: float = WT_THRESHOLD,
    round_threshold: float = ROUND_THRESHOLD,
    seed: int = 0,
) -> Estimate:
    """GTG, with the gain to come weighted by how likely the coalition is.

    Comments in this file give the lines of the paper's Algorithm 1.
    """
    n, gain = game.count, _gain(game)  # line 2
    chances = [1 / (n * comb(n - 1, size)) for size in range(n)]  # line 1

    def worthwhile(size: int, to_come: float) -> bool:
        return chances[size] >= threshold and chances[size] * to_come >= threshold * gain  # 14, 15

    return _guided(game, worthwhile, round_threshold, seed)


def _guided(game: Game, worthwhile: Worthwhile, round_threshold: float, seed: int) -> Estimate:
    if _gain(game) <= round_threshold:  # line 5
        return _skipped(game)
    random, companies = np.random.default_rng(seed), range(game.count)
    orders = (  # line 9
        [head, *(c for c in random.permutation(game.count).tolist() if c != head)]
        for head in cycle(companies)
    )
    # The first to join gains far more than the rest, so all must have led equally often.
    return _sample(game, orders, worthwhile, stride=game.count)


def _sample(
    game: Game, orders: Iterator[list[int]], worthwhile: Worthwhile, stride: int
) -> Estimate:
    whole, values = game(game.everyone)[0], np.zeros((game.count, len(game(0))))  # line 3
    latest = deque[Array](maxlen=WINDOW)
    for taken, order in enumerate(orders, 1):
        coalition, before = 0, game(0)  # line 10
        for size, company in enumerate(order):
            coalition |= 1 << company  # line 13
            after = game(coalition) if worthwhile(size, abs(whole - before[0])) else before
            values[company] += (after - before - values[company]) / taken  # line 24
            before = after
        latest.append(values[:, 0].copy())
        if taken > FEWEST_ORDERS and taken % stride == 0:  # line 6
            drift = np.abs(latest - latest[-1]) / (np.abs(latest[-1]) + 1e-12)
            if drift.mean(1).max() <= AGREEMENT or taken >= MOST_ORDERS:
                break
    return game.result(values)


def _gain(game: Game) -> float:
    game.learn([0, game.everyone])
    return float(abs(game(game.everyone)[0] - game(0)[0]))


def _skipped(game: Game) -> Estimate:
    return game.result(np.zeros((game.count, len(game(0)))))
