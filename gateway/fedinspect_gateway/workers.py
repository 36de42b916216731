"""The processes that do the heavy work, so that it never stalls a stream."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import TypeVar, TypeVarTuple

from fedinspect.processes import follow_parent

ATTEMPTS = 3

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Workers:
    def __init__(self, count: int | None = None) -> None:
        self.count = count or min(8, os.cpu_count() or 1)
        self.patient = asyncio.Semaphore(self.count)
        self.pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        # The extra process keeps a round from queueing behind scoring.
        return _pool_of(self.count + 1)

    async def run(self, job: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Jobs can be repeated, so one whose process was killed is simply run again."""
        for _ in range(ATTEMPTS):
            pool = self.pool
            try:
                return await asyncio.wrap_future(pool.submit(job, *arguments))
            except BrokenProcessPool:
                if pool is self.pool:
                    self.pool = self._new_pool()
        raise OSError("a worker process keeps dying; the machine may be short of memory")

    async def run_later(
        self, job: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """For work that no company is waiting on."""
        async with self.patient:
            return await self.run(job, *arguments)

    async def run_alone(
        self, job: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """For a job that imports torch, whose memory only the end of its process gives back."""
        pool = _pool_of(1)
        try:
            return await asyncio.wrap_future(pool.submit(job, *arguments))
        except BrokenProcessPool:
            raise OSError("a worker process died; the machine may be short of memory") from None
        finally:
            pool.shutdown(wait=False)

    def close(self) -> None:
        for process in multiprocessing.active_children():
            process.kill()
        self.pool.shutdown(cancel_futures=True)


def _pool_of(count: int) -> ProcessPoolExecutor:
    # gRPC cannot survive a fork.
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), follow_parent)
