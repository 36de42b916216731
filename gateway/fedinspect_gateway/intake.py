"""Receiving one update: spool it, check it whole, and only then count it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.storage import Spool, size_of
from fedinspect_gateway.rounds import Submitted
from fedinspect_gateway.runner import Runner
from fedinspect_gateway.state import Round
from fedinspect_proto.federation_pb2 import Manifest


class Interrupted(Exception):
    """Nothing is known to be wrong with the update, so the agent should go on sending it."""


def arriving(runner: Runner, company: str) -> Path:
    """Where the company's upload grows. It outlasts a cut and a restart."""
    return runner.blobs.folder / f".arriving-{hashlib.sha256(company.encode()).hexdigest()}"


async def take(
    runner: Runner, current: Round, company: str, manifest: Manifest, chunks: AsyncIterator[bytes]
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
            await _fill(spool, manifest, chunks)
            await _screen(runner, current, spool)
        except InputError:
            path.unlink()
            raise
        runner.blobs.keep(spool)
    runner.handle(Submitted(company, current.number, spool.digest))


async def _fill(spool: Spool, manifest: Manifest, chunks: AsyncIterator[bytes]) -> None:
    async for chunk in chunks:
        if not chunk or spool.size + len(chunk) > manifest.size:
            raise InputError("its bytes do not match its manifest")
        spool.write(chunk)
    if spool.size < manifest.size:
        raise Interrupted("the upload was cut short")
    if spool.digest != manifest.digest:
        if not manifest.offset:
            raise InputError("its bytes do not match its manifest")
        spool.path.unlink()
        raise Interrupted("the part that the gateway held was of no use")


async def _screen(runner: Runner, current: Round, spool: Spool) -> None:
    """The disk writes while a worker reads."""
    spool.file.flush()
    screening = asyncio.ensure_future(
        runner.workers.run(runner.bench.screen, spool.path, current.base)
    )
    try:
        await asyncio.to_thread(spool.sync)
        if fault := await screening:
            raise InputError(fault)
    finally:
        screening.cancel()
