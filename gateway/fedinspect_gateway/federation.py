"""The gRPC service that agents call."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from grpc import StatusCode

from fedinspect.errors import InputError
from fedinspect_gateway.parts import Parts
from fedinspect_gateway.rounds import Joined, Left, Refused, Round, State, Submitted
from fedinspect_gateway.runner import Runner
from fedinspect_proto import federation_pb2 as wire
from fedinspect_proto.envelopes import public_pem
from fedinspect_proto.transport import chunks_of

# An update has the tensors of the model, so only its header can be larger.
HEADER_SLACK = 1 << 16

Context = grpc.aio.ServicerContext[Any, Any]

log = logging.getLogger(__name__)


class Federation:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.streams: dict[tuple[str, str], Context] = {}
        self.uploading: set[tuple[str, str]] = set()

    async def ListTasks(self, _: wire.Nothing, context: Context) -> wire.Offers:
        async with self._calling(context) as company:
            return wire.Offers(
                offers=[
                    wire.Offer(
                        contract=runner.envelope,
                        joined=company in runner.state.members,
                        open=not runner.state.training_is_over,
                    )
                    for runner in self.parts.tasks.runners.values()
                ]
            )

    async def Join(self, acceptance: wire.Acceptance, context: Context) -> wire.Nothing:
        async with self._calling(context) as company:
            runner = self.parts.tasks[acceptance.task]
            if acceptance.contract != runner.contract_digest:
                raise InputError("that is not this task's contract")
            if not acceptance.photos:
                raise InputError("a company needs photos to join")
            runner.handle(Joined(company, acceptance.photos))
            log.info("task %s: %s joined", runner.task.name, company)
            return wire.Nothing()

    async def Leave(self, request: wire.TaskName, context: Context) -> wire.Nothing:
        async with self._calling(context) as company:
            self.parts.tasks[request.task].handle(Left(company))
            return wire.Nothing()

    async def Work(
        self, reports: AsyncIterator[wire.Progress], context: Context
    ) -> AsyncIterator[wire.Assignment]:
        async with self._calling(context) as company:
            runner = self._joined(company, (await anext(reports, wire.Progress())).task)
            stream = runner.task.name, company
            self.streams[stream] = context
            runner.progress[company] = (0, 0.0)
            runner.notify()
            listener = asyncio.create_task(_follow(reports, runner, company))
            try:
                sent = None
                async for state in runner.changes():
                    if company not in state.members:
                        await self._company(context)  # says so if it was revoked
                        raise InputError(f"{company} has left {runner.task.name}")
                    if (assignment := _assignment(state, company)) != sent:
                        yield (sent := assignment)
                    if assignment.over:
                        return
            finally:
                listener.cancel()
                # An agent may have dialled again before its dead stream was noticed.
                if self.streams.get(stream) is context:
                    del self.streams[stream], runner.progress[company]
                    runner.notify()

    async def Download(
        self, request: wire.ModelRequest, context: Context
    ) -> AsyncIterator[wire.Chunk]:
        async with self._calling(context) as company:
            await _due(self._joined(company, request.task), company, request.model, context)
            with self.parts.home.blobs.path(request.model).open("rb") as file:
                for chunk in chunks_of(file):
                    yield wire.Chunk(data=chunk)

    async def Upload(self, parts: AsyncIterator[wire.UpdatePart], context: Context) -> wire.Nothing:
        async with self._calling(context) as company:
            manifest = (await anext(parts, wire.UpdatePart())).manifest
            runner = self._joined(company, manifest.task)
            current = await _due(runner, company, manifest.model, context, manifest.round)
            upload = manifest.task, company
            if upload in self.uploading:
                await context.abort(StatusCode.UNAVAILABLE, "an earlier upload is still open")
            self.uploading.add(upload)
            try:
                await self._take(
                    runner, current, company, manifest, (part.data async for part in parts)
                )
            except EOFError:
                await context.abort(StatusCode.UNAVAILABLE, "the upload was cut short")
            except InputError as error:
                runner.handle(Refused(company, current.number, str(error)))
                self.parts.metrics.updates.labels(manifest.task, "refused").inc()
                log.warning("task %s: refused the update of %s: %s", manifest.task, company, error)
                await context.abort(StatusCode.INVALID_ARGUMENT, f"the update was refused: {error}")
            finally:
                self.uploading.discard(upload)
            return wire.Nothing()

    async def _take(
        self,
        runner: Runner,
        current: Round,
        company: str,
        manifest: wire.Manifest,
        chunks: AsyncIterator[bytes],
    ) -> None:
        blobs, metrics = self.parts.home.blobs, self.parts.metrics
        limit = blobs.path(current.base.weights).stat().st_size + HEADER_SLACK
        if manifest.size > limit:
            raise InputError(f"it is larger than the limit of {limit:,} bytes")
        async with blobs.receiving(chunks, manifest.size) as arrival:
            if arrival.path.stat().st_size < manifest.size:
                raise EOFError
            if arrival.digest != manifest.digest:
                raise InputError("its bytes do not match its manifest")
            if fault := await runner.workers.run(runner.bench.screen, arrival.path, current.base):
                raise InputError(fault)
            blobs.keep(arrival)
        runner.handle(Submitted(company, current.number, arrival.digest))
        metrics.updates.labels(manifest.task, "accepted").inc()
        metrics.update_bytes.labels(manifest.task).inc(manifest.size)

    @asynccontextmanager
    async def _calling(self, context: Context) -> AsyncIterator[str]:
        """The calling company. Errors inside become statuses that the agent can act on."""
        try:
            yield await self._company(context)
        except InputError as error:
            await context.abort(StatusCode.FAILED_PRECONDITION, str(error))
        except OSError as error:
            log.error("cannot use the gateway's disk: %s", error)
            await context.abort(StatusCode.UNAVAILABLE, f"the gateway's disk: {error.strerror}")

    async def _company(self, context: Context) -> str:
        """Checked on every call, since a connection outlives the revocation of its certificate."""
        certificate = x509.load_pem_x509_certificate(
            next(iter(context.auth_context()["x509_pem_cert"]))
        )
        name = str(certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value)
        member, key = self.parts.roster.find("company", name), certificate.public_key()
        assert isinstance(key, EllipticCurvePublicKey)
        if member is None or member.public_key != public_pem(key):
            await context.abort(StatusCode.UNAUTHENTICATED, f"the operator has revoked {name}")
        return name

    def _joined(self, company: str, task: str) -> Runner:
        runner = self.parts.tasks[task]
        if company not in runner.state.members:
            raise InputError(f"{company} has not accepted the contract of {task}")
        return runner


def _assignment(state: State, company: str) -> wire.Assignment:
    if current := state.awaits(company):
        return wire.Assignment(round=current.number, model=current.base.weights)
    return wire.Assignment(over=state.training_is_over)


async def _due(
    runner: Runner, company: str, model: str, context: Context, number: int | None = None
) -> Round:
    """The round that the company owes. Its base is the only blob that a company can ever fetch."""
    current = runner.state.awaits(company)
    if current is None or current.base.weights != model or number not in (None, current.number):
        await context.abort(StatusCode.ABORTED, "no update from that model is awaited")
    assert current is not None
    return current


async def _follow(reports: AsyncIterator[wire.Progress], runner: Runner, company: str) -> None:
    async for report in reports:
        if 0 <= report.done <= 1:
            runner.progress[company] = (report.round, report.done)
            runner.notify()
        await asyncio.sleep(0.05)  # so that no company can keep the gateway busy with reports
