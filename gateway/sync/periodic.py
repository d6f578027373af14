"""Runs a background job at an interval, sooner when woken, and never ended by an error."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

logger = logging.getLogger(__name__)


async def repeat(job: Callable[[], Awaitable[object]], interval: float, wake: asyncio.Event | None = None) -> None:
    """Waits first. Any number of wake-ups during a run cause one more run."""
    wake = wake or asyncio.Event()
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(interval):
                await wake.wait()
        wake.clear()
        try:
            await job()
        except Exception:
            # A replica that had stopped fetching config would go on serving revoked keys.
            logger.exception("A background job failed and will run again.")
