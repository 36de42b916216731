"""From the Shapley values of each round to the value that a company is paid by.

1. A round's values are an equal part of its gain, plus each company's edge over the others. The
   edges count only as far as the round mattered: in full if it beat the best utility so far by
   `DECISIVE`, or fell by that much, and in proportion for a smaller advance. Once the model stops
   improving, a company with an unusual mix of photos still looks a little worse alone, round after
   round, and a plain sum would take all that it had earned. Advances are bounded, so this sum is.
2. A positive value vests by the share of rounds that the company served, from its first to the
   last that pays. What does not vest goes to the others in proportion. Most of the gain comes in
   the first round, and quitting after it keeps one part in as many as there are rounds. Rounds
   before a company joined do not count against it.

Neither rule changes the sum of the values, which is the model's gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedinspect.scoring import RoundScore
from fedinspect.shapley.game import Z_95

DECISIVE = 0.02


@dataclass(frozen=True)
class Vested:
    """Errors are half-widths of 95% intervals."""

    value: float = 0.0
    error: float | None = 0.0  # the method's own; None if it gives no interval
    validation_error: float = 0.0  # the luck of the validation set
    served: float = 0.0


def importances(scores: Sequence[RoundScore]) -> list[float]:
    """How far each round's edges count, from 0 to 1."""
    best, found = -np.inf, []
    for score in scores:
        best = max(best, score.before)
        fell = score.before - score.after >= DECISIVE
        found.append(1.0 if fell else float(np.clip((score.after - best) / DECISIVE, 0, 1)))
    return found


def vest(scores: Sequence[RoundScore]) -> dict[str, Vested]:
    """`scores` are those of the rounds that pay, in order."""
    if not scores:
        return {}
    places = {c: i for i, c in enumerate(sorted({c for s in scores for c in s.companies}))}
    # The first row holds the values, and the others those under each resample.
    totals = np.zeros((1 + len(scores[0].resampled), len(places)))
    squares, present = np.zeros(len(places)), np.zeros((len(scores), len(places)), bool)
    for number, (score, importance) in enumerate(zip(scores, importances(scores), strict=True)):
        own = [places[company] for company in score.companies]
        values = np.array([score.values, *score.resampled])
        totals[:, own] += importance * values + (1 - importance) * values.mean(1, keepdims=True)
        squares[own] += np.square(importance * np.array(score.errors or 0))
        present[number, own] = True
    served = present.sum(0) / (len(scores) - present.argmax(0))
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
