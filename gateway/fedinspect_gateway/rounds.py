"""A task's rounds, as a pure state machine: an event and the time go in, state and jobs come out.

The rules:

1. Round 1 opens once a quorum has joined, and either every expected company has or the time for
   joining is up.
2. An open round takes one update from each member. It closes once it holds a quorum of updates,
   and either every member has answered or its deadline has passed. A refused update is an answer.
   If refusals leave it short of a quorum at its deadline, it is set aside. After the gateway was
   down or could not write, a deadline leaves some minutes for agents to come back.
3. A closed round is aggregated, and then scored beside the next one. An aggregate that is far worse
   than the model before it loses the update at fault, or else is set aside and pays nobody.
4. Training ends at the last round, after `patience` rounds without a better model, or when a
   deadline passes with fewer members than a quorum. The latest round that is about as good as the
   best is released, and only the rounds up to it pay. If all were set aside, the task is cancelled.
5. The dispute window opens when the last job is done. Once it has passed, the updates are purged.

Which jobs are owed follows from the state alone. So a gateway that restarts asks `owed`, and
an event that arrives twice or late changes nothing.
"""

from dataclasses import dataclass, replace

from fedinspect.errors import InputError
from fedinspect.task import Task
from fedinspect_gateway.state import Model, Release, Round, Setback, State, Update

# Exact scoring runs a model for each of the 2^n coalitions.
MAX_COMPANIES = 10
# Aggregation holds each update's file open.
MAX_UNSCORED_COMPANIES = 500
# Quality differences below this are the validation set's noise.
QUALITY_NOISE = 0.01
GRACE_SECONDS = 600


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
    setback: Setback | None = None
    without_momentum: bool = False


@dataclass(frozen=True)
class Scored:
    round: int
    utilities: tuple[float, ...]


@dataclass(frozen=True)
class Exported:
    release: Release


class Purged:
    pass


class Cancelled:
    pass


class TimePassed:
    pass


Answer = Submitted | Refused
Outcome = Aggregated | Scored | Exported | Purged
Event = Joined | Left | Answer | Outcome | Cancelled | TimePassed


@dataclass(frozen=True)
class Aggregate:
    round: int


@dataclass(frozen=True)
class Score:
    round: int


@dataclass(frozen=True)
class Export:
    round: int


@dataclass(frozen=True)
class Purge:
    pass


Job = Aggregate | Score | Export | Purge


def advance(task: Task, state: State, event: Event, now: float) -> State:
    """Store the state before starting the jobs it owes. An InputError is the caller's fault."""
    return _wind_down(task, _move_on(task, _record(state, event), now), now)


def resume(task: Task, state: State, now: float) -> State:
    """Before the first event after an outage, which is no company's fault."""
    soonest = now + min(GRACE_SECONDS, task.participation.deadline_hours * 3600)
    if (current := state.open_round) and current.deadline < soonest:
        return replace(state, rounds=(*state.rounds[:-1], replace(current, deadline=soonest)))
    if not state.rounds and not state.cancelled and state.joining_deadline < soonest:
        return replace(state, joining_deadline=soonest)
    return state


def owed(state: State) -> list[Job]:
    if state.cancelled or state.ended is not None:
        return [Purge()] if state.expired and not state.purged else []
    closed = [each for each in state.rounds[: state.chosen] if each.closed]
    jobs: list[Job] = [Aggregate(each.number) for each in closed if each.result is None]
    if state.start.template is None:
        return jobs
    if state.chosen and not state.release:
        jobs.append(Export(state.chosen))
    unscored = (each for each in closed if each.result and each.utilities is None)
    return jobs + [Score(each.number) for each in unscored if not each.set_aside]


def next_deadline(task: Task, state: State) -> float | None:
    """When time alone could next change something."""
    if state.ended is not None:
        return state.ended + task.participation.dispute_days * 86400
    if state.open_round:
        return state.open_round.deadline
    return None if state.rounds else state.joining_deadline


def company_limit(scored: bool) -> int:
    return MAX_COMPANIES if scored else MAX_UNSCORED_COMPANIES


def _record(state: State, event: Event) -> State:
    def with_round(changed: Round) -> State:
        before, after = state.rounds[: changed.number - 1], state.rounds[changed.number :]
        return replace(state, rounds=(*before, changed, *after))

    match event:
        case Joined(company, photos) if state.members.get(company) != photos:
            if state.training_is_over:
                raise InputError("this task's training is over")
            current = state.open_round.updates if state.open_round else {}
            limit = company_limit(state.start.template is not None)
            if len({company, *state.members, *current}) > limit:
                raise InputError(f"a task takes at most {limit} companies")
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
        case Aggregated(number, model, quality, setback) if Aggregate(number) in owed(state):
            r = replace(state.rounds[number - 1], result=model, quality=quality, setback=setback)
            if event.without_momentum:  # so that its coalitions are scored without, too
                r = replace(r, base=Model(r.base.weights))
            left_out = setback.culprit if setback and setback.adopted else None
            updates = {name: update for name, update in r.updates.items() if name != left_out}
            set_aside = setback is not None and not setback.adopted
            return with_round(replace(r, updates=updates, set_aside=set_aside))
        case Scored(number, utilities) if Score(number) in owed(state):
            return with_round(replace(state.rounds[number - 1], utilities=utilities))
        case Exported(release) if state.chosen and Export(state.chosen) in owed(state):
            return replace(state, release=release)
        case Purged() if state.expired:
            return replace(state, purged=True)
        case Cancelled():
            if state.release or state.finished:
                raise InputError("this task has released its model, so it cannot be cancelled")
            return replace(state, cancelled=True)
    return state


def _move_on(task: Task, state: State, now: float) -> State:
    def opening(base: Model) -> State:
        deadline = now + task.participation.deadline_hours * 3600
        opened = Round(len(state.rounds) + 1, base, now, deadline)
        return replace(state, rounds=(*state.rounds, opened))

    quorum = task.participation.quorum
    if state.training_is_over:
        return state
    if not state.rounds:
        all_here = state.members.keys() >= set(state.expected)
        ready = len(state.members) >= quorum and (all_here or now >= state.joining_deadline)
        return opening(state.start.model) if ready else state
    *earlier, last = state.rounds
    if not last.closed:
        late = tuple(sorted(state.members.keys() - last.updates.keys() - last.refusals.keys()))
        if len(last.updates) >= quorum and (not late or now >= last.deadline):
            return replace(state, rounds=(*earlier, replace(last, closed=True, late=late)))
        if earlier and len(state.members) < quorum and now >= last.deadline:
            return _ending(state)
        if last.refusals and not late and now >= last.deadline:
            quality = state.quality_before(last.number)
            last = replace(last, closed=True, result=last.base, quality=quality, set_aside=True)
            state = replace(state, rounds=(*earlier, last))
    if last.result is None:
        return state
    best = max(state.rounds, key=lambda each: each.quality or 0.0)
    if last.number < min(task.training.rounds, best.number + task.training.patience):
        return opening(last.result)
    return _ending(state)


def _ending(state: State) -> State:
    if all(each.set_aside for each in state.rounds if each.closed):
        return replace(state, cancelled=True)
    qualities = {each.number: each.quality for each in state.rounds if each.quality is not None}
    good_enough = max(qualities.values()) - QUALITY_NOISE
    return replace(
        state, chosen=max(n for n, quality in qualities.items() if quality >= good_enough)
    )


def _wind_down(task: Task, state: State, now: float) -> State:
    if state.ended is None and state.training_is_over and not owed(state):
        state = replace(state, ended=now)
    if state.ended is not None and now >= (next_deadline(task, state) or 0):
        return replace(state, expired=True)
    return state
