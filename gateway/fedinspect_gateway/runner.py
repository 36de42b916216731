"""Driving one task's state machine: store each decision, then act on it."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator

from pydantic import TypeAdapter

from fedinspect.contract import Contract
from fedinspect_gateway import rounds
from fedinspect_gateway.database import tasks
from fedinspect_gateway.home import Home
from fedinspect_gateway.jobs import Bench
from fedinspect_gateway.rounds import Aggregate, Event, Export, Job, Score, Scored, State
from fedinspect_gateway.status import Status, companies_of, phase_of
from fedinspect_gateway.workers import Workers
from fedinspect_proto.envelopes import payload_of

RETRY_SECONDS = 60
STATE = TypeAdapter(State)

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, home: Home, workers: Workers, envelope: bytes, state: State) -> None:
        self.home, self.workers, self.envelope, self.state = home, workers, envelope, state
        self.contract = Contract.model_validate_json(payload_of(envelope))
        self.contract_digest = hashlib.sha256(payload_of(envelope)).hexdigest()
        self.task = self.contract.task
        self.bench = Bench(home.blobs, self.contract, state.template)
        # Shown, but not stored: how far each connected company is, and why jobs are failing.
        self.progress: dict[str, tuple[int, float]] = {}
        self.troubles: dict[Job, str] = {}
        self._changed = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._running: set[asyncio.Task[None]] = set()
        self._start(rounds.owed(state))
        self.handle(rounds.TimePassed())

    def handle(self, event: Event) -> None:
        now = time.time()
        state, jobs = rounds.advance(self.task, self.state, event, now)
        if state != self.state:
            with self.home.database.begin() as connection:
                row = tasks.update().where(tasks.c.name == self.task.name)
                connection.execute(row.values(state=STATE.dump_json(state)))
            self.state = state
            self.notify()
        if state.cancelled:
            self.close()
        self._start(jobs)
        self._set_alarm(now)

    def status(self) -> Status:
        state = self.state
        return Status(
            name=self.task.name,
            contract=self.contract_digest,
            phase=phase_of(state),
            round=len(state.rounds),
            rounds=self.task.training.rounds,
            scored=sum(each.utilities is not None for each in state.rounds),
            quorum=self.task.participation.quorum,
            quality=[each.quality for each in state.rounds if each.quality is not None],
            companies=companies_of(state, self.progress, time.time()),
            released_round=state.chosen,
            release=state.release,
            trouble=next(iter(self.troubles.values()), None),
        )

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changes(self) -> AsyncIterator[State]:
        """The state now, and again whenever anything has changed."""
        while True:
            changed = self._changed
            yield self.state
            await changed.wait()

    def close(self) -> None:
        for running in self._running:
            running.cancel()
        self.troubles.clear()

    def _start(self, jobs: list[Job]) -> None:
        for job in jobs:
            running = asyncio.create_task(self._see_through(job))
            self._running.add(running)
            running.add_done_callback(self._running.discard)

    def _set_alarm(self, now: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        if (wait := (rounds.next_deadline(self.state) or 0) - now) > 0:
            self._alarm = asyncio.get_running_loop().call_later(
                wait, self.handle, rounds.TimePassed()
            )

    async def _see_through(self, job: Job) -> None:
        """A full disk or a starved machine can be put right, so a failure loses nothing."""
        while job in rounds.owed(self.state):
            try:
                self.handle(await self._do(job))
            except Exception as error:
                what = f"{type(job).__name__.lower()} round {job.round}"
                log.exception("task %s: cannot %s", self.task.name, what)
                self.troubles[job] = f"cannot {what}: {error}"
                self.notify()
                await asyncio.sleep(RETRY_SECONDS)
                del self.troubles[job]

    async def _do(self, job: Job) -> Event:
        closed = self.state.rounds[job.round - 1]
        match job:
            case Aggregate():
                return await self.workers.run(self.bench.aggregate, closed)
            case Export():
                assert closed.result is not None
                return await self.workers.run(self.bench.export, closed.result)
            case Score():
                coalitions = range(1, 2 ** len(closed.updates))
                utilities = (
                    self.workers.run_later(self.bench.utility, closed, c) for c in coalitions
                )
                return Scored(job.round, tuple(await asyncio.gather(*utilities)))
