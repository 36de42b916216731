"""Scenarios for the state machine, which needs no gateway."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect.errors import InputError
from fedinspect.report import Report
from fedinspect_gateway.contributions import contributions_of
from fedinspect_gateway.rounds import (
    Aggregate,
    Aggregated,
    Cancelled,
    Export,
    Exported,
    Joined,
    Left,
    Model,
    Refused,
    Release,
    Score,
    Scored,
    State,
    Submitted,
    TimePassed,
    advance,
    owed,
)
from fedinspect_gateway.runner import STATE
from samples import heater_task

HOUR = 3600
RELEASE = Release("onnx", Report({}, 1.0, 1.0))


class Run:
    def __init__(self, joined="abc", **training):
        self.task = heater_task(training=training, participation={"deadline_hours": 1})
        self.state, self.now = State(Model("first"), 0.1, "template", ("a", "b", "c"), HOUR), 0
        for company in joined:
            self(Joined(company, 100))

    def __call__(self, event):
        state, jobs = advance(self.task, self.state, event, self.now)
        self.state = STATE.validate_json(STATE.dump_json(state))  # as if restarted at every step
        assert self.state == state
        return jobs

    def play_round(self, quality, companies="abc"):
        number = len(self.state.rounds)
        for company in companies:
            self(Submitted(company, number, company))
        return self(Aggregated(number, Model(f"model {number}"), quality))


def test_round_one_waits_for_the_expected_until_the_deadline():
    run = Run("ab")
    assert not run.state.rounds
    run.now = HOUR
    run(TimePassed())
    assert run.state.awaits("a").number == 1


def test_a_round_closes_when_all_have_answered():
    run = Run()
    assert run(Submitted("c", 1, "x")) == run(Submitted("a", 1, "y")) == []
    assert run(Refused("b", 1, "NaN")) == [Aggregate(1), Score(1)]
    assert list(run.state.rounds[0].updates) == ["a", "c"]


def test_past_the_deadline_a_quorum_is_enough_and_less_is_not():
    run = Run()
    run(Submitted("a", 1, "x"))
    run.now = 2 * HOUR
    assert run(TimePassed()) == []
    assert run(Submitted("b", 1, "y")) == [Aggregate(1), Score(1)]
    closed = run.state
    run(Submitted("c", 1, "late"))
    assert run.state == closed


def test_nobody_waits_for_a_company_that_left():
    run = Run()
    run(Submitted("a", 1, "x"))
    run(Submitted("b", 1, "y"))
    assert run(Left("c")) == [Aggregate(1), Score(1)]


def test_what_was_learnt_is_released_when_too_few_companies_remain():
    run = Run()
    run.play_round(0.5)
    assert run(Left("a")) == run(Left("b")) == []
    run.now = HOUR
    assert run(TimePassed()) == [Export(1)]
    assert not run.state.awaits("c")


def test_training_stops_early_and_only_the_released_rounds_pay():
    run = Run(rounds=10, patience=3)
    for quality in (0.5, 0.8, 0.795, 0.7):
        assert run.play_round(quality) == []
    assert run.play_round(0.7) == [Export(3)]
    assert owed(run.state) == [Export(3), Score(1), Score(2), Score(3)]
    run(Exported(RELEASE))
    for number in (3, 1, 2):
        assert not run.state.finished
        run(Scored(number, tuple(0.1 * number + 0.1 * (c & 1) for c in range(1, 8))))
    earned = contributions_of(run.state)
    assert earned.final
    assert {name: c.value for name, c in earned.companies.items()} == pytest.approx(
        {"a": 0.3, "b": 0, "c": 0}, abs=1e-9
    )


def test_a_cancelled_task_owes_nothing_and_takes_nobody():
    run = Run()
    run.play_round(0.5)
    run(Cancelled())
    assert not owed(run.state) and not run.state.awaits("a")
    with pytest.raises(InputError, match="over"):
        run(Joined("d", 5))


def test_the_eleventh_company_is_turned_away():
    with pytest.raises(InputError, match="at most 10"):
        Run("abcdefghijk")


@given(st.randoms(use_true_random=True))
def test_any_order_of_events_ends_with_values_that_add_up(random):
    run, started = Run(rounds=4, patience=2), []
    while not run.state.finished:
        company, number = random.choice("abcd"), random.randint(1, 4)
        run.now += random.choice([0, HOUR])
        events = [Submitted(company, number, "x")] * 6 + [
            Refused(company, number, "x"),
            Left(company),
        ]
        events += [Exported(RELEASE), Aggregated(number, Model("m"), random.random())]
        if not run.state.training_is_over:
            events += [Joined(company, 10)] * 2
        if Score(number) in owed(run.state):
            coalitions = 2 ** len(run.state.rounds[number - 1].updates) - 1
            events.append(Scored(number, tuple(random.random() for _ in range(coalitions))))
        started += run(random.choice(events))
    assert len(started) == len(set(started))
    assert all(len(each.updates) >= 2 for each in run.state.rounds if each.closed)
    earned = contributions_of(run.state)
    total = sum(company.value for company in earned.companies.values())
    assert total == pytest.approx(run.state.rounds[run.state.chosen - 1].utilities[-1] - 0.1)
