"""Receiving one update: spool it, check it whole, and only then count it."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.storage import Spool, size_of
from fedinspect_gateway.events import Submitted
from fedinspect_gateway.lanes import Lanes
from fedinspect_gateway.runner import Runner
from fedinspect_gateway.state import Round
from fedinspect_proto.federation_pb2 import Manifest, UpdatePart

Read = Callable[[], Awaitable[UpdatePart]]


class Interrupted(Exception):
    """Nothing is known to be wrong with the update, so the agent should go on sending it."""


def arriving(runner: Runner, company: str) -> Path:
    """Where the company's upload grows. It outlasts a cut and a restart."""
    return runner.blobs.folder / f".arriving-{hashlib.sha256(company.encode()).hexdigest()}"


async def take(
    runner: Runner, current: Round, company: str, manifest: Manifest, read: Read, lanes: Lanes
) -> None:
    """An InputError says why the update is refused."""
    path = arriving(runner, company)
    if manifest.model != current.base.weights:
        raise InputError("it was not trained from this round's model")
    if manifest.size > runner.update_limit:
        raise InputError(f"it is larger than the limit of {runner.update_limit:,} bytes")
    if manifest.offset > min(manifest.size, size_of(path)):
        raise Interrupted("the gateway does not hold that much of the update")
    resumed = manifest.offset > 0
    spool = await asyncio.to_thread(Spool, path, manifest.offset) if resumed else Spool(path)
    with closing(spool):
        try:
            await _fill(spool, manifest, read, lanes)
            await _check(runner, current, spool)
        except InputError:
            path.unlink()
            raise
        runner.blobs.keep(spool)
    runner.handle(Submitted(company, current.number, spool.digest))


async def _fill(spool: Spool, manifest: Manifest, read: Read, lanes: Lanes) -> None:
    async def write(chunk: bytes) -> None:
        if not chunk:
            raise Interrupted("the upload was cut short")
        if spool.size + len(chunk) > manifest.size:
            raise InputError("its bytes do not match its manifest")
        await asyncio.to_thread(spool.write, chunk)

    while spool.size < manifest.size:
        async with lanes.turn():
            await write((await read()).data)
    if spool.digest != manifest.digest:
        if not manifest.offset:
            raise InputError("its bytes do not match its manifest")
        spool.path.unlink()
        raise Interrupted("the part that the gateway held was of no use")


async def _check(runner: Runner, current: Round, spool: Spool) -> None:
    """The disk writes while a worker reads."""
    spool.file.flush()
    checking = asyncio.ensure_future(
        runner.workers.run(runner.bench.check, spool.path, current.base)
    )
    try:
        await asyncio.to_thread(spool.sync)
        if fault := await checking:
            raise InputError(fault)
    finally:
        checking.cancel()
