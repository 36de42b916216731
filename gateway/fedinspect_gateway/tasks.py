"""All of a gateway's tasks, and publishing a new one."""

import asyncio
import shutil
import time
from pathlib import Path

from safetensors import SafetensorError

from fedinspect.contract import PURPOSE, Contract
from fedinspect.errors import InputError
from fedinspect.task import Task, checked_name
from fedinspect_gateway import jobs, journal
from fedinspect_gateway.blobs import Blobs
from fedinspect_gateway.contributions import contributions_of
from fedinspect_gateway.events import RescoringAsked, ValidationAdded
from fedinspect_gateway.home import Home
from fedinspect_gateway.jobs import Bench
from fedinspect_gateway.rounds import advance, check_room, check_updates_kept
from fedinspect_gateway.runner import Runner
from fedinspect_gateway.schemas import Publication
from fedinspect_gateway.scorer import Scorer
from fedinspect_gateway.state import Model, Start, State
from fedinspect_gateway.workers import Workers
from fedinspect_proto.envelopes import seal


class Tasks:
    def __init__(self, home: Home, workers: Workers) -> None:
        self.home, self.workers = home, workers
        runners = [Runner(home, workers, *stored) for stored in journal.load(home.database)]
        self.runners = {runner.task.name: runner for runner in runners}
        self.publishing = asyncio.Lock()

    def __getitem__(self, name: str) -> Runner:
        if name not in self.runners:
            raise InputError(f"there is no task called {name[:100]!r}")
        return self.runners[name]

    async def publish(self, asked: Publication) -> Runner:
        """Nothing is stored unless the model can be built. The same contract may come twice."""
        contract = Contract(task=asked.task, validation=asked.validation, continues=asked.continues)
        async with self.publishing:
            runner = self._published(contract) or await self._create(contract, asked)
            self.home.uploads.path(asked.upload).unlink(missing_ok=True)
            return runner

    async def _create(self, contract: Contract, asked: Publication) -> Runner:
        home, task, expected = self.home, asked.task, tuple(map(checked_name, asked.expected))
        check_room(task, max(len(expected), task.participation.quorum))
        self._check_held(asked.upload)
        earlier, inherited = (
            self._legacy(self[contract.continues], task) if contract.continues else ([], {})
        )
        blobs = home.blobs_of(task.name)
        blobs.create()
        try:
            home.uploads.share(asked.upload, blobs)
            if asked.weights:
                start = _load_test(blobs, asked.weights)
            else:
                start = await self.workers.run_alone(jobs.prepare, blobs, contract, earlier)
                await self._try_out(Bench(blobs, contract, start.template), start)
        except Exception:
            shutil.rmtree(blobs.folder)
            raise
        deadline = time.time() + task.participation.deadline_hours * 3600
        state = State(start, expected, deadline, inherited, tuple(filter(None, [asked.validation])))
        envelope = seal(PURPOSE, contract.model_dump_json().encode(), home.signing_key)
        journal.create(home.database, task.name, envelope, state)
        self.runners[task.name] = Runner(home, self.workers, envelope, state)
        return self.runners[task.name]

    async def add_validation(self, runner: Runner, digest: str) -> None:
        """The same set may come twice."""
        async with self.publishing:
            self._check_held(digest)
            if digest not in runner.state.validations:
                check_updates_kept(runner.state)
                self.home.uploads.share(digest, runner.blobs)
                await self._try_out(
                    runner.bench.under(digest, runner.task.scoring), runner.state.start
                )
                runner.handle(ValidationAdded(digest))
            self.home.uploads.path(digest).unlink()

    async def rescore(self, runner: Runner, asked: RescoringAsked) -> int:
        """The number of the rescoring on these terms, which may have begun earlier."""
        if advance(runner.task, runner.state, asked, time.time()) != runner.state:
            digest = runner.state.validations[asked.validation - 1]
            await self._try_out(runner.bench.under(digest, asked.scoring), runner.state.start)
            runner.handle(asked)
        return runner.state.occasion_of(asked.validation, asked.scoring) or 0

    async def _try_out(self, bench: Bench, start: Start) -> None:
        """A set that does not suit the utility must fail now, and not in every job to come."""
        await self.workers.run(Scorer(bench, start.model.weights).first_evidence)

    def _check_held(self, upload: str) -> None:
        if not self.home.uploads.path(upload).exists():
            raise InputError("the gateway does not hold that upload: send it again")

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

    def _legacy(self, parent: Runner, task: Task) -> tuple[list[Path], dict[str, float]]:
        """The weights to go on from, and what each company has earned in them."""
        before, state = parent.task, parent.state
        if not state.finished or not state.release:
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
        files = [parent.blobs.path(blob) for blob in (state.start.frozen, state.final) if blob]
        return files, {name: c.value for name, c in earned.items()}


def _load_test(blobs: Blobs, weights: str) -> Start:
    try:
        blobs.tensors(weights)
    except SafetensorError:
        raise InputError("the weights are not a safetensors file") from None
    return Start(Model(weights))
