"""Contributions and settlements, for people."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from babel.numbers import format_currency, get_currency_precision

from fedinspect_gateway.contributions import Advice, Contributions, Played
from fedinspect_gateway.schemas import Settlement
from fedinspect_operator.terminal import aside, output, plain, print_table, working


def print_contributions(earned: Contributions, settlement: Settlement | None = None) -> None:
    payouts = settlement.payouts.items() if settlement else ()
    column = {name: money(amount, settlement.currency) for name, amount in payouts if settlement}
    _print_values(earned, "Payout", column)


def print_advice(advice: Advice, paid: Contributions) -> None:
    found, scoring = advice.contributions, advice.scoring
    print_rounds(found)
    _print_values(found, "Share paid", {n: f"{c.share:.1%}" for n, c in paid.companies.items()})
    output.print(
        f"This is advice, from version {advice.validation} of the validation set, the method "
        f"{scoring.method} and the utility {scoring.utility}. It changes no pay."
        + (" It is the same as the scores that pay." if found == paid else "")
    )


def follow_advice(advices: Iterable[Advice]) -> Advice:
    trouble = None
    with working("scoring") as progress:
        for advice in advices:
            progress(len(advice.contributions.by_round) / advice.rounds)
            if advice.trouble and advice.trouble != trouble:
                aside.print(f"warning: the gateway {plain(advice.trouble)}. It keeps trying.")
            trouble = advice.trouble
    return advice


def _print_values(earned: Contributions, heading: str, column: Mapping[str, str]) -> None:
    headings = ["Company", "Value", "± method", "± photos", "Served", "Share"]
    print_table(
        [*headings, heading] if column else headings,
        (
            (
                name,
                f"{each.value:+.4f}",
                "unknown" if each.error is None else f"{each.error:.4f}",
                f"{each.validation_error:.4f}",
                f"{each.served:.0%}",
                f"{each.share:.1%}",
                *([column[name]] if column else []),
            )
            for name, each in earned.companies.items()
        ),
    )
    if not earned.by_round:
        output.print("No round has been scored yet.")
        return
    inherited = f", plus {earned.inherited:.4f} from the task continued" if earned.inherited else ""
    output.print(
        f"The values divide the model's gain in utility, from {earned.first_utility:.4f} to "
        f"{earned.utility:.4f}{inherited}. The 95% intervals are for the method's own error, and "
        "for the luck of the validation photos." + ("" if earned.final else " They are not final.")
    )


def print_rounds(earned: Contributions) -> None:
    def best(each: Played) -> str:
        absent = [name for name in each.values if name not in each.best]
        if len(each.best) <= len(absent):
            return ", ".join(each.best)
        return f"all but {', '.join(absent)}" if absent else "all"

    if earned.by_round:
        print_table(
            ["Round", "Utility", "Importance", "Evaluated", "Best coalition", "Its utility"],
            (
                (
                    each.round,
                    f"{each.utility:.4f}",
                    f"{each.importance:.0%}",
                    each.evaluations,
                    best(each),
                    f"{each.best_utility:.4f}",
                )
                for each in earned.by_round
            ),
        )


def print_revenue(settlement: Settlement) -> None:
    revenue, fee, carried = (
        money(amount, settlement.currency)
        for amount in (settlement.revenue, settlement.operator_fee, settlement.carried_forward)
    )
    output.print(f"Revenue {revenue}, operator's fee {fee}, carried forward {carried}.")


def money(minor_units: int, currency: str) -> str:
    amount = Decimal(minor_units).scaleb(-get_currency_precision(currency))
    return format_currency(amount, currency, locale="en")
