"""Decides when and where a body is parsed, so that no tenant's bodies hold up other requests or the config.

A light body is parsed at once. A tenant's others take turns, one for each pass of the event loop, and the heavy ones
among them go to a child process, as do large replies. Each tenant has one place in the child's line.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from io import BytesIO
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gateway.child import Child, Job
from gateway.contract import AUDIO_ROUTES, Config, Server, Version
from gateway.policy.checking import Checked, Submission, check, check_apart, clean_apart, clean_events_apart
from gateway.policy.errors import RequestError
from gateway.policy.parsing import openers_in
from gateway.policy.register import Register
from gateway.policy.replies import Reply
from gateway.policy.tokens import Tokens

#: The most bytes, and roughly the most values, of a light body and of one that is not heavy.
LIGHT_BYTES, LIGHT_VALUES = 32 * 1024, 256
INLINE_BYTES, INLINE_VALUES = 512 * 1024, 4096
#: Past this, a body or a reply is also read by turns, a piece at a time.
BULK_BYTES = 128 * 1024


def check_if_light(given: Submission, register: Register) -> Checked | None:
    return _check_within(given, register, LIGHT_BYTES, LIGHT_VALUES)


def _check_within(given: Submission, register: Register, size: int, values: int) -> Checked | None:
    """None for a larger body, or any form: a few kilobytes of its headers can cost as much as megabytes of JSON."""
    if len(given.raw) > size or given.route in AUDIO_ROUTES or len(openers := openers_in(given.raw)) > values:
        return None
    return check(given, register, openers)


class Checker:
    def __init__(self, register: Register) -> None:
        self._register = register
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._places_in_line: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.child = Child()

    async def turn(self, sender: str) -> None:
        """Lets one of a tenant's requests go on in each pass of the event loop."""
        turn = self._turns.setdefault(sender, asyncio.Lock())
        await turn.acquire()
        asyncio.get_running_loop().call_soon(turn.release)

    async def check_in_turn(self, sender: str, raw: bytes, submit: Callable[[], Submission]) -> Checked:
        """`submit` is called whenever a turn comes, and may refuse the request unparsed."""
        await self.turn(sender)
        found = _check_within(submit(), self._register, INLINE_BYTES, INLINE_VALUES)
        return found or await self._check_in_child(sender, raw, submit)

    async def clean(self, sender: str, reply: Reply, pieces: deque[bytes]) -> tuple[Tokens, deque[bytes]]:
        """What `reply.whole` makes of a large reply, and its count."""
        cleaned: deque[bytes] = deque()
        async with self._places_in_line.setdefault(sender, asyncio.Lock()):
            result = await self.child.run(lambda: partial(clean_apart, reply), pieces, cleaned.append)
        if isinstance(result, RequestError):
            raise result
        return result, cleaned

    async def clean_events(self, sender: str, reply: Reply, events: bytes) -> tuple[Reply, bytes]:
        """What `reply.clean_events` makes of large ones, and the reply to go on with."""
        job, cleaned = partial(clean_events_apart, reply), BytesIO()
        async with self._places_in_line.setdefault(sender, asyncio.Lock()):
            reply = await self.child.run(lambda: job, deque([events]), cleaned.write)
        return reply, cleaned.getvalue()

    async def _check_in_child(self, sender: str, raw: bytes, submit: Callable[[], Submission]) -> Checked:
        servers: dict[str, Server] = {}

        def prepare() -> Job[Checked]:
            given, known = submit(), self._register.servers
            servers.update({name: known[name] for name in given.caller.tenant.models.values() if name in known})
            caller = replace(given.caller, tenant=replace(given.caller.tenant, keys=[]))
            headers = {name.lower(): given.headers[name] for name in given.headers}
            config = Config(Version(0, ""), [], list(servers.values()))
            return partial(check_apart, replace(given, caller=caller, headers=headers, raw=b""), config)

        payload = BytesIO()  # It hands over its buffer, where joining pieces would copy them all at once.
        async with self._places_in_line.setdefault(sender, asyncio.Lock()):
            found = await self.child.run(prepare, deque([raw]), payload.write)
        if found.call:
            found.call = replace(found.call, server=servers[found.call.server.name], payload=payload.getvalue())
        return found
