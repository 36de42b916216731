"""All of a gateway's tasks, and publishing a new one."""

import time
from collections.abc import Sequence

from fedinspect.contract import PURPOSE, Contract
from fedinspect.errors import InputError
from fedinspect.task import Task
from fedinspect_gateway import jobs
from fedinspect_gateway.contributions import contributions_of
from fedinspect_gateway.database import tasks
from fedinspect_gateway.home import Home
from fedinspect_gateway.rounds import MAX_COMPANIES, Model, State
from fedinspect_gateway.runner import STATE, Runner
from fedinspect_gateway.workers import Workers
from fedinspect_proto.envelopes import seal


class Tasks:
    def __init__(self, home: Home, workers: Workers) -> None:
        self.home, self.workers = home, workers
        with home.database.connect() as connection:
            rows = connection.execute(tasks.select().order_by(tasks.c.name)).all()
        self.runners = {
            row.name: Runner(home, workers, row.contract, STATE.validate_json(row.state))
            for row in rows
        }

    def __getitem__(self, name: str) -> Runner:
        if name not in self.runners:
            raise InputError(f"there is no task called {name[:100]!r}")
        return self.runners[name]

    async def publish(self, contract: Contract, expected: Sequence[str]) -> Runner:
        """Nothing is stored unless the model can be built. The same contract may come twice."""
        task = contract.task
        if existing := self._published(contract):
            return existing
        if max(len(expected), task.participation.quorum) > MAX_COMPANIES:
            raise InputError(f"a task takes at most {MAX_COMPANIES} companies")
        earlier, inherited = (
            self._legacy(self[contract.continues], task) if contract.continues else (None, {})
        )
        first, utility, template = await self.workers.run(
            jobs.prepare, self.home.blobs, contract, earlier
        )
        if existing := self._published(contract):
            return existing
        deadline = time.time() + task.participation.deadline_hours * 3600
        state = State(first, utility, template, tuple(expected), deadline, inherited)
        envelope = seal(PURPOSE, contract.model_dump_json().encode(), self.home.signing_key)
        with self.home.database.begin() as connection:
            row = {"name": task.name, "contract": envelope, "state": STATE.dump_json(state)}
            connection.execute(tasks.insert().values(row))
        self.runners[task.name] = Runner(self.home, self.workers, envelope, state)
        return self.runners[task.name]

    def close(self) -> None:
        for runner in self.runners.values():
            runner.close()

    def _published(self, contract: Contract) -> Runner | None:
        existing = self.runners.get(contract.task.name)
        if existing and (existing.contract != contract or existing.state.cancelled):
            raise InputError(
                f"the name {contract.task.name} belongs to another task: choose a new one"
            )
        return existing

    def _legacy(self, parent: Runner, task: Task) -> tuple[Model | None, dict[str, float]]:
        """The model to go on from, and what each company has earned in it."""
        before, state = parent.task, parent.state
        if not state.finished or not state.chosen:
            raise InputError(f"{before.name} has not finished, so it cannot be continued")
        if (task.kind, task.architecture, task.model.backbone) != (
            before.kind,
            before.architecture,
            before.model.backbone,
        ):
            raise InputError(f"keep the kind, architecture and backbone of {before.name}")
        if task.classes[: len(before.classes)] != before.classes:
            raise InputError(
                f"classes must begin with {', '.join(before.classes)}; add new ones after"
            )
        earned = contributions_of(state).companies
        return state.rounds[state.chosen - 1].result, {name: c.value for name, c in earned.items()}
