"""One round trip to Redis, which carries everything that has gathered since the last."""

import asyncio
import hashlib
import secrets
import time
from importlib.resources import files

import msgspec
from msgspec import Struct
from redis.asyncio import ConnectionPool
from redis.exceptions import NoScriptError

from gateway.environment import SettingError
from gateway.limits.meter import Demand, Meter, month_of
from gateway.series import Reason

TIMEOUT = 1.0

# The braces keep every key in one slot, should the store be a cluster behind a proxy.
_PREFIX = "saltern:{limits}:"
_SCRIPT = files(__package__).joinpath("decide.lua").read_bytes()
_SCRIPT_ID = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class Answer(Struct, array_like=True):
    #: Redis had not heard of this process: it has just started, or Redis has lost its data.
    newcomer: int
    #: The position of each refused demand, which of its meters objected, and why.
    refusals: list[tuple[int, int, Reason]]
    levels: list[tuple[float, float, float, int]]
    now: float = 0


_decode = msgspec.msgpack.Decoder(Answer).decode


class Store:
    def __init__(self, url: str) -> None:
        # A bare connection: only one call is ever in flight, and the client's pool and retries would double its cost.
        try:
            self._connection = ConnectionPool.from_url(url, socket_timeout=None, protocol=2).make_connection()
        except (ValueError, TypeError):
            raise SettingError("SALTERN_LIMITS_URL must be a Redis URL, such as redis://host:6379/0.") from None
        self._process = secrets.token_hex(8)
        #: Redis's time less this machine's monotonic time, once Redis has answered.
        self._offset: float | None = None

    def agreed_time(self, now: float) -> float:
        """The earlier of `now` and Redis's time, so that one clock that is ahead cannot start a new month."""
        return now if self._offset is None else min(now, time.monotonic() + self._offset)

    async def decide(self, meters: dict[Meter, int], asks: list[tuple[list[Meter], Demand]], now: float) -> Answer:
        """`meters` are numbered from 1. They are brought up to date, except for what a granted demand now holds."""
        is_new = self._offset is None and bool(meters) and (await self.decide({}, [], now)).newcomer
        now, figures = self.agreed_time(now), []
        for meter in meters:
            meter.advance(now)
            limits = meter.limits
            bounds = [-1 if n is None else n for n in (limits.rpm, limits.tpm, limits.concurrency, meter.budget)]
            figures.append((*bounds, meter.slots, meter.reserved, meter.unsent_tokens, meter.unsent_spend, meter.spent))
            meter.unsent_tokens = meter.unsent_spend = 0
        demands = [([meters[meter] for meter in held], d.requests, d.tokens, d.cost) for held, d in asks]
        month = month_of(now)
        arguments = (
            len(meters) + 1,
            f"{_PREFIX}replicas",
            *[_PREFIX + meter.name for meter in meters],
            msgspec.json.encode((self._process, month, figures, demands)),
        )
        async with asyncio.timeout(TIMEOUT):
            try:
                await self._connection.send_command("EVALSHA", _SCRIPT_ID, *arguments)
                packed = await self._connection.read_response()
            except NoScriptError:
                await self._connection.send_command("EVAL", _SCRIPT, *arguments)
                packed = await self._connection.read_response()
        answer = _decode(packed)
        answer.newcomer |= is_new
        self._offset = answer.now - time.monotonic()
        for meter, (requests, tokens, spent, slots) in zip(meters, answer.levels, strict=True):
            # Requests may have been settled while Redis was answering.
            meter.requests, meter.tokens, meter.all_slots = requests, max(tokens + meter.unsent_tokens, 0), slots
            if meter.month == month:
                meter.spent = max(meter.spent, int(spent) + meter.unsent_spend)
        return answer

    async def disconnect(self) -> None:
        await self._connection.disconnect(nowait=True)
