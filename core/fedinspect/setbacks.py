"""Noticing an aggregate that is far worse than it should be, and whose update made it so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Far worse is both of these, in AP50.
LOST_SHARE = 1 / 3
LOST_AMOUNT = 0.1


@dataclass(frozen=True)
class Diagnosis:
    culprit: str | None  # None if leaving out no single company repairs it
    quality: float  # without the culprit


def diagnose(
    quality: float, before: float, companies: Sequence[str], without: Callable[[str], float]
) -> Diagnosis | None:
    """None if the aggregate is sound. `without` measures it with one company left out.

    Early on there is no good model to fall from. So an aggregate that has learnt next to nothing
    is also compared with what the others would have reached.
    """
    fell = far_worse(quality, before)
    if (fell or quality < LOST_AMOUNT) and len(companies) > 1:
        best, culprit = max((without(company), company) for company in companies)
        if far_worse(quality, best) and not far_worse(best, before):
            return Diagnosis(culprit, best)
    return Diagnosis(None, quality) if fell else None


def far_worse(quality: float, standard: float) -> bool:
    return standard - quality > max(LOST_AMOUNT, LOST_SHARE * standard)
