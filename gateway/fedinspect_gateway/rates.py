"""How often each caller may call."""

from functools import lru_cache

from aiolimiter import AsyncLimiter

BURST_SECONDS = 5
REMEMBERED_CALLERS = 10_000


class Rate:
    def __init__(self, per_second: int) -> None:
        @lru_cache(REMEMBERED_CALLERS)
        def limiter_of(caller: str) -> AsyncLimiter:
            return AsyncLimiter(per_second * BURST_SECONDS, BURST_SECONDS)

        self.limiter_of = limiter_of

    async def allows(self, caller: str) -> bool:
        limiter = self.limiter_of(caller)
        if allowed := limiter.has_capacity():
            await limiter.acquire()
        return allowed
