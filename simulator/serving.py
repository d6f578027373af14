"""Runs the simulator on loopback."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from simulator.app import create_app
from simulator.engine import Model
from simulator.faults import Faults
from simulator.server import Simulator

# aiohttp's report of malformed HTTP quotes the bytes it received, and a salt could be among them.
_logger = logging.getLogger(__name__)
_logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


async def listen(simulator: Simulator, port: int) -> web.AppRunner:
    """Start serving and set `simulator.url`. Port 0 takes a free one. The caller cleans up the runner."""
    app = create_app(simulator)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, logger=_logger, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    except OSError:
        await runner.cleanup()
        raise
    simulator.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    return runner


@contextmanager
def serve_in_thread(
    *,
    key: str | None = None,
    faults: Faults | None = None,
    record: bool = False,
    port: int = 0,
    models: list[Model] | None = None,
) -> Iterator[Simulator]:
    """Run a fresh simulator on its own event loop, so both plain and async tests can call it."""
    simulator = Simulator(key=key, faults=faults, record=record, models=models)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="simulator", daemon=True)
    thread.start()
    try:
        runner = asyncio.run_coroutine_threadsafe(listen(simulator, port), loop).result()
        try:
            yield simulator
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
