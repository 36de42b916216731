"""From the Shapley values of each round to the value that a company is paid by.

1. A round's values are an equal part of its gain, plus each company's edge over the others. The
   edges count only as far as the round set a record: for the best utility, or for the deepest fall
   from it. Once the model stops improving, a company with an unusual mix of photos still looks a
   little worse alone, round after round, and a plain sum would take all that it had earned.
   Records are bounded, so this sum is.
2. A positive value vests by the share of rounds that the company served, from its first to the
   last that pays. What does not vest goes to the others in proportion. Most of the gain comes in
   the first round, and quitting after it keeps one part in as many as there are rounds. A company
   of very little weight serves a round only in part: it would gain as the first to join, and yet
   hardly move the model, for better or worse.

Neither rule changes the sum of the values, which is the model's gain.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from fedinspect.scoring import RoundScore
from fedinspect.screening import WEIGHT_CAP
from fedinspect.shapley.game import Z_95

DECISIVE = 0.02  # a record by this much counts in full, and a smaller fall is noise


@dataclass(frozen=True)
class Vested:
    """Errors are half-widths of 95% intervals."""

    value: float = 0.0
    error: float | None = 0.0  # the method's own; None if it gives no interval
    validation_error: float = 0.0  # the luck of the validation set
    served: float = 0.0


def importances(scores: Sequence[RoundScore]) -> list[float]:
    """How far each round's edges count, from 0 to 1."""
    best, deepest, found = -np.inf, DECISIVE, []
    for score in scores:
        best = max(best, score.before)
        fall = best - score.after
        found.append(float(np.clip(max(-fall, fall - deepest) / DECISIVE, 0, 1)))
        deepest = max(deepest, fall)
    return found


def vest(
    scores: Sequence[RoundScore],
    excused: Sequence[Iterable[str]] = (),
    unplayed: Mapping[str, int] | None = None,
) -> dict[str, Vested]:
    """`scores` are those of the rounds that pay, in order, and `excused` says who could not serve
    in each. `unplayed` holds the further rounds that a company owes, since it ended the task.
    """
    if not scores:
        return {}
    places = {c: i for i, c in enumerate(sorted({c for s in scores for c in s.companies}))}
    # The first row holds the values, and the others those under each resample.
    totals = np.zeros((1 + len(scores[0].resampled), len(places)))
    squares, service = np.zeros(len(places)), np.zeros((len(scores), len(places)))
    for number, (score, importance) in enumerate(zip(scores, importances(scores), strict=True)):
        own = [places[company] for company in score.companies]
        values = np.array([score.values, *score.resampled])
        totals[:, own] += importance * values + (1 - importance) * values.mean(1, keepdims=True)
        squares[own] += np.square(importance * np.array(score.errors or 0))
        service[number, own] = (WEIGHT_CAP * np.divide(score.weights, median(score.weights))).clip(
            max=1
        )
    owed = service.cumsum(0) > 0
    for number, companies in enumerate(excused):
        own = [places[company] for company in companies if company in places]
        owed[number, own] = service[number, own] > 0
    served = service.sum(0) / (owed.sum(0) + [(unplayed or {}).get(c, 0) for c in places])
    earned = totals[0].clip(0)
    factors = np.where(earned > 0, served * earned.sum() / (served @ earned or 1), 1)
    luck = Z_95 * totals[1:].std(0, ddof=1) if len(totals) > 2 else np.zeros(len(places))
    has_errors = all(score.errors is not None for score in scores)
    rows = np.column_stack([totals[0], np.sqrt(squares), luck]) * factors[:, None]
    return {
        company: Vested(value, error if has_errors else None, validation_error, part)
        for company, (value, error, validation_error), part in zip(
            places, rows.tolist(), served.tolist(), strict=True
        )
    }
