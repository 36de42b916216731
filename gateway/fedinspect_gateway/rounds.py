"""A task's rounds, as a pure state machine: an event and the time go in, state and jobs come out.

The rules:

1. Round 1 opens once a quorum has joined, and either every expected company has or the time for
   joining is up.
2. An open round takes one update from each member. It closes once it holds a quorum of updates,
   and either every member has answered or its deadline has passed. A refused update is an answer.
3. A closed round is aggregated, and scored beside the next one.
4. Training ends at the last round, after `patience` rounds without a better model, or when a
   deadline passes with fewer members than a quorum. The latest round that is about as good as the
   best is released, and only the rounds up to it pay.

Which jobs are owed follows from the state alone. So a gateway that restarts asks `owed`, and
an event that arrives twice or late changes nothing.
"""

from dataclasses import dataclass, field, replace

from fedinspect.errors import InputError
from fedinspect.report import Report
from fedinspect.task import Task

# Exact scoring runs a model for each of the 2^n coalitions.
MAX_COMPANIES = 10
# Quality differences below this are the validation set's noise.
QUALITY_NOISE = 0.01


@dataclass(frozen=True)
class Model:
    """Blob digests. `velocity` is the server optimiser's state."""

    weights: str
    velocity: str | None = None


@dataclass(frozen=True)
class Update:
    blob: str
    weight: int


@dataclass(frozen=True)
class Round:
    number: int
    base: Model
    deadline: float
    updates: dict[str, Update] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    closed: bool = False
    result: Model | None = None
    quality: float | None = None
    # Of coalitions 1 to 2^n - 1, over the sorted companies. The empty one is the round before.
    utilities: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Release:
    blob: str
    report: Report


@dataclass(frozen=True)
class State:
    first: Model
    first_utility: float
    template: str
    expected: tuple[str, ...]
    joining_deadline: float
    inherited: dict[str, float] = field(default_factory=dict)  # values from the task continued
    members: dict[str, int] = field(default_factory=dict)  # and their weights
    rounds: tuple[Round, ...] = ()
    chosen: int | None = None  # the round to release, once training has ended
    release: Release | None = None
    cancelled: bool = False

    @property
    def training_is_over(self) -> bool:
        return self.cancelled or self.chosen is not None

    @property
    def open_round(self) -> Round | None:
        is_open = self.rounds and not self.rounds[-1].closed and not self.training_is_over
        return self.rounds[-1] if is_open else None

    @property
    def finished(self) -> bool:
        return self.release is not None and not owed(self)

    def awaits(self, company: str) -> Round | None:
        current = self.open_round
        owes = current and company in self.members and company not in current.updates
        return current if owes else None


@dataclass(frozen=True)
class Joined:
    company: str
    photos: int


@dataclass(frozen=True)
class Left:
    company: str


@dataclass(frozen=True)
class Submitted:
    company: str
    round: int
    blob: str


@dataclass(frozen=True)
class Refused:
    company: str
    round: int
    reason: str


@dataclass(frozen=True)
class Aggregated:
    round: int
    model: Model
    quality: float


@dataclass(frozen=True)
class Scored:
    round: int
    utilities: tuple[float, ...]


@dataclass(frozen=True)
class Exported:
    release: Release


class Cancelled:
    pass


class TimePassed:
    pass


Event = (
    Joined | Left | Submitted | Refused | Aggregated | Scored | Exported | Cancelled | TimePassed
)


@dataclass(frozen=True)
class Aggregate:
    round: int


@dataclass(frozen=True)
class Score:
    round: int


@dataclass(frozen=True)
class Export:
    round: int


Job = Aggregate | Score | Export


def advance(task: Task, state: State, event: Event, now: float) -> tuple[State, list[Job]]:
    """Store the state before starting the jobs. An InputError is the caller's fault."""
    after = _move_on(task, _record(state, event), now)
    already = set(owed(state))
    return after, [job for job in owed(after) if job not in already]


def owed(state: State) -> list[Job]:
    if state.cancelled:
        return []
    closed = [each for each in state.rounds[: state.chosen] if each.closed]
    jobs: list[Job] = [Aggregate(each.number) for each in closed if each.result is None]
    if state.chosen and not state.release:
        jobs.append(Export(state.chosen))
    return jobs + [Score(each.number) for each in closed if each.utilities is None]


def next_deadline(state: State) -> float | None:
    """When time alone could next change something."""
    if state.open_round:
        return state.open_round.deadline
    return None if state.rounds or state.cancelled else state.joining_deadline


def _record(state: State, event: Event) -> State:
    def with_round(changed: Round) -> State:
        rounds = (changed if each.number == changed.number else each for each in state.rounds)
        return replace(state, rounds=tuple(rounds))

    match event:
        case Joined(company, photos) if company not in state.members:
            if state.training_is_over:
                raise InputError("this task's training is over")
            current = state.open_round.updates if state.open_round else {}
            if len({company, *state.members, *current}) > MAX_COMPANIES:
                raise InputError(f"a task takes at most {MAX_COMPANIES} companies")
            return replace(state, members=state.members | {company: photos})
        case Left(company):
            members = {name: weight for name, weight in state.members.items() if name != company}
            expected = tuple(name for name in state.expected if name != company)
            return replace(state, members=members, expected=expected)
        case Submitted(company, number, blob) if (
            r := state.awaits(company)
        ) and r.number == number:
            updates = r.updates | {company: Update(blob, state.members[company])}
            refusals = {name: why for name, why in r.refusals.items() if name != company}
            return with_round(replace(r, updates=dict(sorted(updates.items())), refusals=refusals))
        case Refused(company, number, reason) if (
            r := state.awaits(company)
        ) and r.number == number:
            return with_round(replace(r, refusals=r.refusals | {company: reason}))
        case Aggregated(number, model, quality) if Aggregate(number) in owed(state):
            return with_round(replace(state.rounds[number - 1], result=model, quality=quality))
        case Scored(number, utilities) if Score(number) in owed(state):
            return with_round(replace(state.rounds[number - 1], utilities=utilities))
        case Exported(release) if state.chosen and Export(state.chosen) in owed(state):
            return replace(state, release=release)
        case Cancelled():
            if state.release:
                raise InputError("this task has released its model, so it cannot be cancelled")
            return replace(state, cancelled=True)
    return state


def _move_on(task: Task, state: State, now: float) -> State:
    def opening(base: Model) -> State:
        deadline = now + task.participation.deadline_hours * 3600
        return replace(state, rounds=(*state.rounds, Round(len(state.rounds) + 1, base, deadline)))

    quorum = task.participation.quorum
    if state.training_is_over:
        return state
    if not state.rounds:
        all_here = state.members.keys() >= set(state.expected)
        ready = len(state.members) >= quorum and (all_here or now >= state.joining_deadline)
        return opening(state.first) if ready else state
    *earlier, last = state.rounds
    if not last.closed:
        all_answered = last.updates.keys() | last.refusals.keys() >= state.members.keys()
        if len(last.updates) >= quorum and (all_answered or now >= last.deadline):
            return replace(state, rounds=(*earlier, replace(last, closed=True)))
        if earlier and len(state.members) < quorum and now >= last.deadline:
            return _ending(state)
    if last.result is None:
        return state
    best = max(state.rounds, key=lambda each: each.quality or 0.0)
    if last.number < min(task.training.rounds, best.number + task.training.patience):
        return opening(last.result)
    return _ending(state)


def _ending(state: State) -> State:
    qualities = {each.number: each.quality for each in state.rounds if each.quality is not None}
    good_enough = max(qualities.values()) - QUALITY_NOISE
    return replace(
        state, chosen=max(n for n, quality in qualities.items() if quality >= good_enough)
    )
