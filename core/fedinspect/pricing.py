"""What a model's answers cost its users, and how the revenue is divided. All in minor units."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from fedinspect.task import Prices

Outcome = Literal["correct", "false_alarm", "missed_hazard"]


def price_of(outcome: Outcome, prices: Prices) -> int:
    """What the model's user owes for one answer. Negative where the penalty exceeds the fee."""
    match outcome:
        case "correct":
            return prices.call_fee + prices.correct_reward
        case "false_alarm":
            return prices.call_fee - prices.false_alarm_penalty
        case "missed_hazard":
            return prices.call_fee - prices.missed_hazard_penalty


@dataclass(frozen=True)
class Division:
    """These three add up to the revenue."""

    operator_fee: int
    payouts: dict[str, int]
    carried_forward: int


def divide(revenue: int, shares: Mapping[str, float], prices: Prices) -> Division:
    """A loss, or revenue that no company has earned, waits for the next period."""
    if revenue <= 0 or not any(shares.values()):
        return Division(0, dict.fromkeys(shares, 0), revenue)
    fee = revenue * prices.operator_percent // 100
    return Division(fee, apportion(revenue - fee, shares), 0)


def apportion(amount: int, shares: Mapping[str, float]) -> dict[str, int]:
    """Whole parts that add up to `amount`: the largest remainders get the units left over."""
    total = sum(map(Fraction, shares.values()))
    exact = {name: amount * Fraction(share) / total for name, share in shares.items()}
    parts = {name: int(part) for name, part in exact.items()}
    by_remainder = sorted(parts, key=lambda name: (parts[name] - exact[name], name))
    for name in by_remainder[: amount - sum(parts.values())]:
        parts[name] += 1
    return parts
