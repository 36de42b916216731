"""Scoring one round by the method that its task names."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from fedinspect.shapley import truncation
from fedinspect.shapley.game import Array, Estimate, Game
from fedinspect.shapley.interpolation import MAX_COMPANIES, interpolate, least_budget
from fedinspect.task import Scoring, Task

# Exact scoring runs 2^n models a round, and sampled orders up to about n^2.
COMPANY_LIMITS = {"interpolation": MAX_COMPANIES, "mr": 10, "tmr": 10, "gtg": 50, "wt": 50}
LEAST_GAIN = 0.02  # or a tolerance would be out of reach until the model has learnt something


@dataclass(frozen=True)
class RoundScore:
    """An Estimate as it is stored. Numbers are in the order of `companies`, as are mask bits."""

    companies: list[str]
    weights: list[int]
    values: list[float]
    errors: list[float] | None
    resampled: list[list[float]]
    utilities: dict[int, float]

    @property
    def before(self) -> float:
        return self.utilities[0]

    @property
    def after(self) -> float:
        return self.utilities[(1 << len(self.companies)) - 1]


def score_round(
    task: Task, game: Game, weights: dict[str, int], number: int, first_utility: float
) -> RoundScore:
    found = _estimate(task, game, np.array([*weights.values()], float), number, first_utility)
    errors = None if found.errors is None else found.errors.tolist()
    resampled = found.resampled.round(6).tolist()
    return RoundScore(
        list(weights),
        [*weights.values()],
        found.values.tolist(),
        errors,
        resampled,
        found.utilities,
    )


def company_limit(settings: Scoring) -> int:
    return COMPANY_LIMITS[settings.method]


def _estimate(task: Task, game: Game, weights: Array, seed: int, first_utility: float) -> Estimate:
    settings = task.scoring
    match settings.method:
        case "mr":
            return truncation.exact(game)
        case "tmr":
            return truncation.tmr(game, settings.round_threshold)
        case "gtg":
            threshold = settings.threshold or truncation.GTG_THRESHOLD
            return truncation.gtg(game, threshold, settings.round_threshold, seed)
        case "wt":
            threshold = settings.threshold or truncation.WT_THRESHOLD
            return truncation.wt(game, threshold, settings.round_threshold, seed)

    def enough(found: Estimate) -> bool:
        """Shares are parts of the whole gain, and the rounds' errors add as squares."""
        assert found.errors is not None and settings.tolerance
        gain = max(LEAST_GAIN, found.utilities[game.everyone] - first_utility)
        return bool(found.errors.max() <= settings.tolerance * gain / sqrt(task.training.rounds))

    # More companies may have joined than the budget was chosen for.
    budget = settings.budget and max(settings.budget, least_budget(game.count))
    return interpolate(game, weights, budget, seed, enough if settings.tolerance else None)
