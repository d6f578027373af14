"""Turns for counting tokens. It takes no place on an engine, but uses the tokenizer that every prompt waits for."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

from gateway.policy.errors import RequestError
from gateway.sharing.queue import server_full

#: For one tenant, at one replica.
COUNTED_AT_ONCE = 2


class CountingTurns:
    def __init__(self) -> None:
        self._by_tenant: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._waiting: dict[asyncio.Timeout, Callable[[], object]] = {}

    async def take(self, tenant: str, seconds: float, authenticate: Callable[[], object]) -> asyncio.Semaphore:
        """Raises `Refusal`. What is returned must be released."""
        turns = self._by_tenant.setdefault(tenant, asyncio.Semaphore(COUNTED_AT_ONCE))
        timeout = asyncio.timeout(seconds)
        self._waiting[timeout] = authenticate
        try:
            async with timeout:
                await turns.acquire()
        except TimeoutError:
            authenticate()
            raise server_full("the tenant's earlier requests to count tokens have not finished") from None
        finally:
            del self._waiting[timeout]
        return turns

    def review(self) -> None:
        """Call when the config has changed. Ends the wait of those whose key no longer works."""
        for timeout, authenticate in self._waiting.items():
            try:
                authenticate()
            except RequestError:
                if not timeout.expired():
                    timeout.reschedule(0)
