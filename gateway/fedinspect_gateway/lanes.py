"""Taking turns at moving a chunk, so that memory does not grow with the number of transfers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

LANES = 6
# A slow link gives up its lane after this long, and goes on without one. So it holds nobody up.
LONGEST_TURN_SECONDS = 0.05


class Lanes:
    def __init__(self) -> None:
        self.free = asyncio.Semaphore(LANES)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self.free.acquire()
        release_once = cache(self.free.release)
        overdue = asyncio.get_running_loop().call_later(LONGEST_TURN_SECONDS, release_once)
        try:
            yield
        finally:
            overdue.cancel()
            release_once()
