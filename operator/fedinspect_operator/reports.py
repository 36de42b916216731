"""A task's status, contributions and settlement, for people."""

from collections.abc import Iterable
from decimal import Decimal

from babel.numbers import format_currency, get_currency_precision

from fedinspect_gateway.contributions import Contributions
from fedinspect_gateway.schemas import Settlement
from fedinspect_gateway.state import Release
from fedinspect_gateway.status import Status
from fedinspect_operator.terminal import aside, output, plain, print_table, progress_bars


def follow(statuses: Iterable[Status]) -> Status:
    """Show a task's progress as it comes, and return its last status."""
    with progress_bars() as bars:
        rounds, scoring = bars.add_task("rounds"), bars.add_task("scoring")
        companies, told, noted = {}, 0, list[str]()
        for status in statuses:
            total = status.released_round or status.rounds
            bars.update(rounds, total=total, completed=len(status.quality))
            bars.update(scoring, total=total, completed=status.scored)
            for name, company in status.companies.items():
                if name not in companies:
                    companies[name] = bars.add_task(name, total=1)
                label = f"  {name}: {company.state}"
                # Just short of full, or the bar's clock would stop for good.
                bars.update(companies[name], description=label, completed=company.progress * 0.999)
            for number, quality in enumerate(status.quality[told:], told + 1):
                aside.print(f"round {number} of {status.rounds}: held-out AP50 {quality:.3f}")
            for note in status.notes:
                if note not in noted:
                    aside.print(f"warning: {plain(note)}")
            told, noted = len(status.quality), status.notes
    return status


def print_status(status: Status) -> None:
    output.print(
        f"{status.name}: {status.phase}, round {status.round} of {status.rounds}, "
        f"{status.scored} scored"
    )
    if status.phase == "joining":
        output.print(
            f"Round 1 opens once the expected companies have joined, and at least {status.quorum}."
        )
    if status.phase == "training":
        output.print(f"A round needs updates from at least {status.quorum}.")
    if status.quality:
        output.print(f"Held-out AP50: {status.quality[-1]:.3f}")
    if status.trouble:
        output.print(f"The gateway {status.trouble}. It keeps trying.")
    for note in status.notes:
        output.print(f"Warning: {plain(note)}.")
    if status.companies and status.phase in ("joining", "training"):
        print_table(
            ["Company", "Photos", "State", "Progress"],
            (
                (name, each.photos, each.state, each.refusal or f"{each.progress:.0%}")
                for name, each in status.companies.items()
            ),
        )
    if status.release:
        print_release(status.release)


def print_release(release: Release) -> None:
    report = release.report
    line = "On the validation photos, which also chose its thresholds: "
    line += f"{report.accuracy:.1%} right, macro-F1 {report.macro_f1:.3f}"
    if report.hazard_recall is not None:
        line += f", {report.hazard_recall:.1%} of hazards found"
        line += f", {report.false_alarm_rate:.1%} false alarms"
    output.print(line)


def print_contributions(earned: Contributions, settlement: Settlement | None = None) -> None:
    rows = [
        [name, f"{each.value:+.4f}", f"{each.share:.1%}"] for name, each in earned.companies.items()
    ]
    if settlement:
        rows = [[*row, money(settlement.payouts[row[0]], settlement.currency)] for row in rows]
    print_table(["Company", "Value", "Share", *(["Payout"] if settlement else [])], rows)
    inherited = f", plus {earned.inherited:.4f} from the task continued" if earned.inherited else ""
    output.print(
        f"The values add up to the model's gain in macro-F1, from {earned.first_utility:.4f} "
        f"to {earned.utility:.4f}{inherited}." + ("" if earned.final else " They are not final.")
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
