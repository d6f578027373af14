"""Decides when and where a body is parsed, so that no tenant's bodies hold up other requests or the config.

Parsing holds the interpreter's lock, so a thread would not help. A light body is parsed at once. A tenant's others take
turns, one for each pass of the event loop, and the heavy ones among them go to a child process, by turns too.
"""

import asyncio
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gateway.contract import Config, Version
from gateway.policy.checking import Checked, Submission, check
from gateway.policy.errors import RequestError
from gateway.policy.register import Register
from gateway.policy.worker import LENGTH

logger = logging.getLogger(__name__)

#: The most bytes, and roughly the most values, of a light body and of one that is not heavy.
LIGHT_BYTES, LIGHT_VALUES = 16 * 1024, 256
INLINE_BYTES, INLINE_VALUES = 512 * 1024, 4096

#: The child gives its memory back by ending after this long without work.
_IDLE_SECONDS = 60
_WORK_TIMEOUT = 120


def is_light(raw: bytes) -> bool:
    return len(raw) <= LIGHT_BYTES and _values(raw) <= LIGHT_VALUES


def _values(raw: bytes) -> int:
    return raw.count(b",") + raw.count(b"{") + raw.count(b"[")


class Checker:
    def __init__(self, register: Register) -> None:
        self._register = register
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._child_is_free = asyncio.Lock()
        self._child: asyncio.subprocess.Process | None = None
        self._job: asyncio.Task[Checked] | None = None
        self._used_at = 0.0

    async def check_in_turn(self, sender: str, raw: bytes, submit: Callable[[], Submission]) -> Checked:
        """`submit` is called when the turn comes, and may refuse the request unparsed."""
        turn = self._turns.setdefault(sender, asyncio.Lock())
        await turn.acquire()
        try:
            if len(raw) <= INLINE_BYTES and _values(raw) <= INLINE_VALUES:
                return check(submit(), self._register)
            submit()  # A request that is refused need not wait for the child.
            return await self._check_in_child(submit)
        finally:
            asyncio.get_running_loop().call_soon(turn.release)

    async def stop_if_idle(self) -> None:
        if not self._child_is_free.locked() and time.monotonic() - self._used_at > _IDLE_SECONDS:
            await self._stop_child()

    async def close(self) -> None:
        if self._job:
            self._job.cancel()
            await asyncio.wait([self._job])
        await self._stop_child()

    async def _check_in_child(self, submit: Callable[[], Submission]) -> Checked:
        await self._child_is_free.acquire()
        try:
            given = submit()
        except BaseException:
            self._child_is_free.release()
            raise
        known = self._register.servers
        servers = {name: known[name] for name in given.caller.tenant.models.values() if name in known}
        caller = replace(given.caller, tenant=replace(given.caller.tenant, keys=[]))
        headers = {name.lower(): given.headers[name] for name in given.headers}
        work = replace(given, caller=caller, headers=headers), Config(Version(0, ""), [], list(servers.values()))
        # A caller that leaves must not cut the exchange short, or the next would read the reply that was its.
        job = self._job = asyncio.create_task(self._ask_child(pickle.dumps(work)))
        found = await asyncio.shield(job)
        if found.call:
            found.call = replace(found.call, server=servers[found.call.server.name])
        return found

    async def _ask_child(self, work: bytes) -> Checked:
        try:
            async with asyncio.timeout(_WORK_TIMEOUT):
                if self._child is None or self._child.returncode is not None:
                    self._child = await _start_child()
                requests, replies = self._child.stdin, self._child.stdout
                assert requests and replies  # noqa: S101, PT018
                requests.write(work)
                (length,) = LENGTH.unpack(await replies.readexactly(LENGTH.size))
                found: Checked = pickle.loads(await replies.readexactly(length))  # noqa: S301
                return found
        except (OSError, EOFError, RuntimeError) as error:
            logger.warning("The process that checks large bodies failed with %s.", type(error).__name__)
            await self._stop_child()
            return Checked(error=RequestError(503, "The gateway could not check so large a body. Try again."))
        finally:
            self._used_at, self._job = time.monotonic(), None
            self._child_is_free.release()

    async def _stop_child(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            await child.communicate()


async def _start_child() -> asyncio.subprocess.Process:
    """It gets none of the replica's settings, and no signal from its terminal. A traceback could quote a body."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SALTERN_")}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "gateway.policy.worker"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
