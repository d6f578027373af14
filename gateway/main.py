"""Runs one replica until it is told to stop, then drains it."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import BinaryIO

import uvloop

from gateway.environment import SettingError
from gateway.logs import log_as_json
from gateway.proxy.front import Front
from gateway.proxy.internal import open_internal_port
from gateway.proxy.listener import Listener
from gateway.proxy.upstream import Upstream
from gateway.replica import Replica
from gateway.settings import Settings
from gateway.sync.periodic import repeat

logger = logging.getLogger(__name__)


@asynccontextmanager
async def serving(settings: Settings, log: BinaryIO) -> AsyncIterator[Replica]:
    async with AsyncExitStack() as stack:
        replica = Replica(settings, log)
        stack.push_async_callback(replica.stop)
        internal = await open_internal_port(replica)
        stack.push_async_callback(internal.close)
        upstream = Upstream(settings)
        stack.push_async_callback(upstream.close)
        await replica.start()
        front = Front(replica, upstream)
        stack.push_async_callback(front.health.close)
        for job in (front.health.look_for_silence, upstream.close_idle):
            stack.callback(asyncio.create_task(repeat(job, settings.interval / 2)).cancel)
        public = Listener(front.handle, settings.client_timeout)
        await public.open(settings.listen, "GATEWAY_LISTEN")
        stack.push_async_callback(_drain, replica, front, public)
        replica.announce()
        logger.info("The replica %s is listening at %s.", replica.name, settings.listen.url)
        yield replica


async def _drain(replica: Replica, front: Front, public: Listener) -> None:
    replica.started = False
    front.draining = True
    public.stop_accepting()
    with suppress(TimeoutError):
        async with asyncio.timeout(replica.settings.drain_timeout):
            while replica.open_requests or public.is_sending:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    await public.close()


async def _run(settings: Settings) -> None:
    task = asyncio.current_task()

    def stop() -> None:
        # Only once: a second signal must not cut short the saving of usage.
        if task and not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        async with serving(settings, sys.stdout.buffer):
            # Requests leave little cyclic garbage, so the default of looking every 700 objects is wasted time.
            gc.freeze()
            gc.set_threshold(20_000)
            await asyncio.Event().wait()


def main() -> None:
    log_as_json()
    # Each open stream takes two descriptors, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    try:
        uvloop.run(_run(Settings.from_environment()))
    except SettingError as error:
        sys.exit(str(error))
