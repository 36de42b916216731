"""What each company has added to a task's model, from the utilities that its rounds measured."""

from dataclasses import dataclass

from fedinspect.shapley import exact_values, shares_of
from fedinspect_gateway.state import State


@dataclass(frozen=True)
class Contribution:
    value: float
    share: float


@dataclass(frozen=True)
class Contributions:
    """The values add up to `utility - first_utility + inherited`."""

    companies: dict[str, Contribution]
    by_round: list[dict[str, float]]
    first_utility: float
    utility: float
    inherited: float
    final: bool


def contributions_of(state: State) -> Contributions:
    """Negative values are floored once, in the shares, after summing over the rounds."""
    by_round: list[dict[str, float]] = []
    utility = state.start.utility
    for each in state.rounds[: state.chosen]:
        if each.set_aside:
            by_round.append({})
            continue
        if each.utilities is None:
            break
        values = exact_values([utility, *each.utilities])
        by_round.append(dict(zip(each.updates, values, strict=True)))
        utility = each.utilities[-1]
    totals: dict[str, float] = dict.fromkeys(state.members, 0.0) | state.inherited
    for round_values in by_round:
        for company, value in round_values.items():
            totals[company] = totals.get(company, 0.0) + value
    shares = shares_of(totals)
    companies = {name: Contribution(totals[name], shares[name]) for name in sorted(totals)}
    inherited = sum(state.inherited.values())
    return Contributions(
        companies, by_round, state.start.utility, utility, inherited, state.finished
    )
