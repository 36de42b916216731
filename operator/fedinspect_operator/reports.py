"""A task's status and validation sets, for people."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat

from fedinspect.photos.records import Collection
from fedinspect_gateway.schemas import Version
from fedinspect_gateway.state import Release
from fedinspect_gateway.status import Status
from fedinspect_operator.terminal import aside, output, plain, print_table, progress_bars

NAMED_PAIRS = 10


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
            ["Company", "Photos", "Weight", "State", "Progress"],
            (
                (name, each.photos, each.weight, each.state, each.refusal or f"{each.progress:.0%}")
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


def print_versions(versions: Sequence[Version]) -> None:
    print_table(
        ["Version", "BLAKE3", "Scoring photos", "Held out", "Use"],
        (
            (v.number, v.digest[:16], v.survey.scoring, v.survey.held_out, use)
            for v, use in zip(versions, chain(["sets pay"], repeat("advice")), strict=False)
        ),
    )
    for version in versions:
        for warning in version.survey.warnings:
            output.print(f"Version {version.number}: {plain(warning)}.")


def warn_of(version: Version, *collections: Collection | None) -> None:
    """The gateway knows no file names, so they come from the folders that the set was made of."""
    for warning in version.survey.warnings:
        aside.print(f"warning: the validation set: {plain(warning)}")
    files = {p.digest: c.folder / p.file for c in collections if c for p in c.photos}
    for later, earlier in version.survey.look_alikes[:NAMED_PAIRS]:
        aside.print(plain(f"  {files[later]} looks like {files[earlier]}"))
