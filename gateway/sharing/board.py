"""Where replicas tell each other what they hold of a server and who is waiting for it."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files

import msgspec
from msgspec import Struct
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from gateway.limits import store
from gateway.sharing.order import Report

logger = logging.getLogger(__name__)

#: A replica with waiting requests reports many times a second. No place is left for one that has fallen silent.
SILENT_SECONDS = 1.0

_SCRIPT = files(__package__).joinpath("board.lua").read_bytes()


class Count(Struct, array_like=True):
    """The tokens that a tenant was served, over its weight. Redis has yet to add `unsent` and raise it to `floor`."""

    tenant: str
    served: float = 0
    unsent: float = 0
    floor: float = 0

    def add(self, amount: float) -> None:
        self.served, self.unsent, self.floor = self.served + amount, self.unsent + amount, self.floor + amount

    def raise_to(self, floor: float) -> None:
        self.served, self.floor = max(self.served, floor), max(self.floor, floor)


class Answer(Struct, array_like=True):
    accepted: bool
    now: float
    clock: float
    served: list[float]
    #: Each with its age in seconds.
    reports: list[tuple[float, str]]

    def others(self) -> list[Report]:
        found = [(age, _decode_report(text)) for age, text in self.reports]
        return [each if age < SILENT_SECONDS else msgspec.structs.replace(each, lines=[]) for age, each in found]


_decode_answer = msgspec.msgpack.Decoder(Answer).decode
_decode_report = msgspec.json.Decoder(Report).decode


class Board:
    def __init__(self, url: str, *, on_change: Callable[[], None]) -> None:
        self._redis = Redis.from_url(url, socket_timeout=None, protocol=2, retry=Retry(NoBackoff(), 0))
        self._script = self._redis.register_script(_SCRIPT)
        self._process = secrets.token_hex(8).encode()
        self._on_change = on_change
        #: Set while Redis is not being asked.
        self.problem = ""

    async def exchange(
        self, server: str, report: Report, clock: float, room: Mapping[str, int], counts: Sequence[Count]
    ) -> Answer | None:
        """The report is refused if the others hold more than `room` of any target. Gives None without Redis."""
        arguments = [self._process, msgspec.json.encode(report), msgspec.json.encode((clock, room, counts))]
        for count in counts:
            count.unsent = count.floor = 0
        if self.problem:
            _keep_for_later(counts)
            return None
        try:
            async with asyncio.timeout(store.TIMEOUT):
                answer = _decode_answer(await self._script([_key(server), f"{_key(server)}:served"], arguments))
        except (RedisError, OSError) as error:
            if not self.problem:
                self.problem = f"Redis is not answering ({type(error).__name__}), so each replica fills servers alone."
                logger.warning("%s", self.problem)
                self._on_change()
            _keep_for_later(counts)
            return None
        for count, served in zip(counts, answer.served, strict=True):
            count.served = max(served + count.unsent, count.floor)
        return answer

    async def heartbeat(self) -> None:
        """Finds out that Redis is back, so that no request has to wait for it to fail again."""
        if self.problem:
            with suppress(RedisError, OSError):
                await asyncio.wait_for(self._redis.ping(), store.TIMEOUT)
                self.problem = ""
                self._on_change()

    async def close(self, servers: Sequence[str]) -> None:
        with suppress(RedisError, OSError):
            async with asyncio.timeout(store.TIMEOUT):
                for server in () if self.problem else servers:
                    await self._redis.hdel(_key(server), self._process)
        await self._redis.aclose()


def _keep_for_later(counts: Sequence[Count]) -> None:
    """Redis may come back with its old counts, which would put these tenants ahead of any first seen meanwhile."""
    for count in counts:
        count.floor = count.served


def _key(server: str) -> str:
    return f"saltern:{{limits}}:places:{server}"
