"""Where a task stands, as the operator sees it."""

from dataclasses import dataclass
from typing import Literal

from fedinspect_gateway.rounds import Release, State

Phase = Literal["joining", "training", "finishing", "finished", "cancelled"]


@dataclass(frozen=True)
class CompanyStatus:
    state: Literal["expected", "waiting", "training", "offline", "late", "refused"]
    photos: int = 0
    progress: float = 0.0  # through the current round
    refusal: str | None = None


@dataclass(frozen=True)
class Status:
    name: str
    contract: str
    phase: Phase
    round: int
    rounds: int
    scored: int
    quorum: int
    quality: list[float]  # AP50 on the held-out photos, after each round
    companies: dict[str, CompanyStatus]
    released_round: int | None
    release: Release | None
    trouble: str | None


def phase_of(state: State) -> Phase:
    if state.cancelled:
        return "cancelled"
    if state.chosen:
        return "finished" if state.finished else "finishing"
    return "training" if state.rounds else "joining"


def companies_of(
    state: State, progress: dict[str, tuple[int, float]], now: float
) -> dict[str, CompanyStatus]:
    companies = dict.fromkeys(state.expected, CompanyStatus("expected"))
    for name, photos in state.members.items():
        current = state.awaits(name)
        if current is None:
            companies[name] = CompanyStatus("waiting", photos, 1.0 if state.rounds else 0.0)
            continue
        number, done = progress.get(name, (0, 0.0))
        done = done if number == current.number else 0.0
        if name in current.refusals:
            companies[name] = CompanyStatus("refused", photos, done, current.refusals[name])
        elif now >= current.deadline:
            companies[name] = CompanyStatus("late", photos, done)
        else:
            companies[name] = CompanyStatus(
                "training" if name in progress else "offline", photos, done
            )
    return dict(sorted(companies.items()))
