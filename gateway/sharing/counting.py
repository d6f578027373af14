"""Turns for counting tokens. It takes no place on an engine, but uses the tokenizer that every prompt waits for."""

import asyncio
from weakref import WeakValueDictionary

from gateway.sharing.queue import server_full

#: For one tenant, at one replica.
COUNTED_AT_ONCE = 2


class CountingTurns:
    def __init__(self) -> None:
        self._by_tenant: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def take(self, tenant: str, seconds: float) -> asyncio.Semaphore:
        """Raises `Refusal`. What is returned must be released."""
        turns = self._by_tenant.setdefault(tenant, asyncio.Semaphore(COUNTED_AT_ONCE))
        try:
            async with asyncio.timeout(seconds):
                await turns.acquire()
        except TimeoutError:
            raise server_full("the tenant's earlier requests to count tokens have not finished") from None
        return turns
