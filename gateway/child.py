"""A child process for work that would hold the interpreter's lock for too long. A thread would not help.

A job is a picklable function from bytes to a result and bytes. The bytes travel beside the pickles and in pieces, so
the replica never stops to copy them all at once.
"""

import asyncio
import gc
import logging
import os
import pickle
import signal
import struct
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from gateway.policy.errors import RequestError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Job = Callable[[bytes], tuple[T, bytes]]
#: Takes the bytes of a job's answer, a piece at a time.
Sink = Callable[[bytes], object]

#: The lengths of the pickle and of the bytes that follow it.
_HEAD = struct.Struct("!QQ")
_PIECE_BYTES = 256 * 1024
#: It gives its memory back by ending after this long without work.
_IDLE_SECONDS = 60
_WORK_TIMEOUT = 120


class Child:
    def __init__(self) -> None:
        self._is_free = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._exchange: asyncio.Task[Any] | None = None
        self._used_at = 0.0

    async def run(self, prepare: Callable[[], Job[T]], pieces: deque[bytes], keep: Sink) -> T:
        """First come, first served. `prepare` is called when the turn comes, and `pieces` are used up."""
        await self._is_free.acquire()
        try:
            job = pickle.dumps(prepare())
        except BaseException:
            self._is_free.release()
            raise
        # A caller that leaves must not cut the exchange short, or the next would read the answer that was its.
        self._exchange = asyncio.create_task(self._ask(job, pieces, keep))
        if (result := await asyncio.shield(self._exchange)) is None:
            raise RequestError(503, "The gateway could not check so large a request or reply. Try again.")
        return result

    async def stop_if_idle(self) -> None:
        if not self._is_free.locked() and time.monotonic() - self._used_at > _IDLE_SECONDS:
            await self._stop()

    async def close(self) -> None:
        if self._exchange:
            self._exchange.cancel()
            await asyncio.wait([self._exchange])
        await self._stop()

    async def _ask(self, job: bytes, pieces: deque[bytes], keep: Sink) -> Any:
        try:
            async with asyncio.timeout(_WORK_TIMEOUT):
                if self._process is None or self._process.returncode is not None:
                    self._process = await _start()
                jobs, answers = self._process.stdin, self._process.stdout
                assert jobs and answers  # noqa: S101, PT018
                jobs.write(_HEAD.pack(len(job), sum(map(len, pieces))) + job)
                while pieces:
                    jobs.write(pieces.popleft())
                    await jobs.drain()
                pickled, left = _HEAD.unpack(await answers.readexactly(_HEAD.size))
                result = pickle.loads(await answers.readexactly(pickled))  # noqa: S301
                for start in range(0, left, _PIECE_BYTES):
                    keep(await answers.readexactly(min(left - start, _PIECE_BYTES)))
                return result
        except (OSError, EOFError, RuntimeError) as error:
            logger.warning("The process that checks large requests and replies failed with %s.", type(error).__name__)
            await self._stop()
            return None
        finally:
            self._used_at, self._exchange = time.monotonic(), None
            self._is_free.release()

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


async def _start() -> asyncio.subprocess.Process:
    """It gets none of the replica's settings, and no way to log: a traceback could quote a body."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SALTERN_")}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "gateway.child"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


def _serve() -> None:
    """Ends when its standard input does, and not on a signal: a replica that is draining still needs it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # On a shared core the replica comes first, and short of memory this is the process to lose.
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    gc.disable()  # Looking for cycles in a body as it is parsed would take longer than parsing it.
    jobs, answers = sys.stdin.buffer, sys.stdout.buffer
    while head := jobs.read(_HEAD.size):
        pickled, size = _HEAD.unpack(head)
        result, content = pickle.loads(jobs.read(pickled))(jobs.read(size))  # noqa: S301
        result = pickle.dumps(result)
        answers.writelines((_HEAD.pack(len(result), len(content)), result, content))
        answers.flush()
        del content
        gc.collect(0)


if __name__ == "__main__":
    _serve()
