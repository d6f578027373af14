"""Reserves before a request is forwarded, and settles on what it really used."""

import asyncio
import logging
import time
from collections.abc import Callable
from decimal import Decimal
from itertools import islice

from msgspec import Struct
from redis import RedisError

from gateway.contract import Limits
from gateway.limits.meter import UNLIMITED, Demand, Meter, month_of, units
from gateway.limits.store import Store
from gateway.policy.errors import Refusal
from gateway.policy.fence import Call
from gateway.policy.register import Caller
from gateway.policy.tokens import Tokens
from gateway.series import Reason

logger = logging.getLogger(__name__)

#: How long a settlement waits to share a round trip with the next reservation.
_BATCH_DELAY = 0.02
_MAX_PER_TRIP = 500
_IDLE = 120


class Reservation(Struct):
    meters: list[Meter]
    demand: Demand
    granted: bool = False


class Limiter:
    def __init__(self, url: str, *, on_change: Callable[[], None], on_data_lost: Callable[[], None]) -> None:
        self._store = Store(url)
        self._on_change = on_change
        self._on_data_lost = on_data_lost
        self._meters: dict[str, Meter] = {}
        self._waiting: list[tuple[Reservation, asyncio.Future[Refusal | None]]] = []
        self._unsent: set[Meter] = set()
        self._due = asyncio.Event()
        self._batching = False
        self._pruned_at = time.time()
        #: Set while Redis is not deciding.
        self.problem = ""

    def now(self) -> float:
        """The time by which spend is counted."""
        return self._store.agreed_time(time.time())

    def require_room(self, caller: Caller, now: float) -> None:
        """Refuse, from the figures last seen, a caller that has no room for even the smallest request."""
        for meter in self._meters_of(caller, now):
            self._require_room(meter, 0, now)

    def expect(self, caller: Caller, now: float) -> list[Meter]:
        """As `require_room`, counting the caller's other bodies on their way. Give the result to `stop_expecting`."""
        meters = self._meters_of(caller, now)
        for meter in meters:
            self._require_room(meter, meter.expected, now)
        for meter in meters:
            meter.expected += 1
        return meters

    def stop_expecting(self, meters: list[Meter]) -> None:
        while meters:
            meters.pop().expected -= 1

    async def reserve(self, caller: Caller, call: Call, now: float) -> Reservation:
        """Raises `Refusal`. A reservation that is returned must be settled."""
        meters = self._meters_of(caller, now)
        cost = units(call.model.price.of(call.prompt_estimate, 0, call.output_estimate))
        reservation = Reservation(meters, Demand(call.sequences, call.prompt_estimate + call.output_estimate, cost))
        for meter in meters:
            meter.users += 1
        try:
            if self.problem or (meters[0].limits == UNLIMITED and meters[-1].limits == UNLIMITED):
                refusal = self._decide_here(reservation, now)
            else:
                verdict: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
                self._waiting.append((reservation, verdict))
                self._due.set()
                refusal = await verdict
            if refusal is not None:
                raise refusal
        except BaseException:
            self.settle(reservation, call, None, now)
            raise
        return reservation

    async def read(self, caller: Caller, now: float) -> list[Meter]:
        """The key's meter and its tenant's, with what all replicas have used. It takes nothing from them."""
        meters = self._meters_of(caller, now)
        for meter in meters:
            meter.advance(now)
        if not self.problem:
            verdict: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
            self._waiting.append((Reservation(meters, Demand(0, 0, 0)), verdict))
            self._due.set()
            await verdict
        return meters

    def settle(self, reservation: Reservation, call: Call, used: Tokens | None, now: float) -> None:
        """Free what was held and charge what was used. Redis is told afterwards, off the reply's path."""
        for meter in reservation.meters:
            meter.users -= 1
        if reservation.granted and used is not None:
            cost = units(call.model.price.of(used.prompt, used.cached, used.completion))
            self._release(reservation, used.prompt + used.completion, cost, now)
        elif reservation.granted:
            self._release(reservation, 0, 0, now)

    def raise_spend(self, name: str, limits: Limits, spent: Decimal, now: float) -> None:
        """Bring a budget's counter up to the ledger's total. The ledger lags, so it never brings one down."""
        meter = self._meter(name, limits, now)
        meter.advance(now)
        if units(spent) > meter.spent:
            meter.spent = units(spent)
            self._unsent.add(meter)
            self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            await self.exchange()

    async def heartbeat(self) -> None:
        """Show the other replicas that this one's slots are still in use, or find out that Redis is back."""
        self._due.set()
        now = self.now()
        if now - self._pruned_at > _IDLE:
            self._pruned_at = now
            self._meters = {name: meter for name, meter in self._meters.items() if self._is_in_use(meter, now)}

    async def exchange(self) -> None:
        waiting, self._waiting = self._waiting[:_MAX_PER_TRIP], self._waiting[_MAX_PER_TRIP:]
        involved = set(islice(self._unsent, _MAX_PER_TRIP))
        for reservation, _ in waiting:
            involved.update(reservation.meters)
        self._unsent -= involved
        now = self.now()
        try:
            answer = await self._store.decide(
                {meter: position for position, meter in enumerate(involved, 1)},
                [(reservation.meters, reservation.demand) for reservation, _ in waiting],
                now,
            )
        except Exception as error:
            # Whatever went wrong, the requests that are waiting need an answer.
            if not isinstance(error, RedisError | OSError):
                logger.exception("Limits could not be shared through Redis.")
            self._unsent |= involved
            self._fall_back(waiting, error)
            await self._store.disconnect()
            return
        refusals = {position: (which, reason) for position, which, reason in answer.refusals}
        for position, (reservation, verdict) in enumerate(waiting):
            refusal = None
            if position in refusals:
                which, reason = refusals[position]
                refusal = reservation.meters[which].refusal(reason, reservation.demand, now)
            else:
                self._hold(reservation)
            if not verdict.cancelled():
                verdict.set_result(refusal)
            elif reservation.granted:
                self._release(reservation, 0, 0, now)
        if answer.newcomer or self.problem:
            self._rejoin()
        if self._waiting or len(self._unsent) >= _MAX_PER_TRIP or (self._unsent and not self._batching):
            self._due.set()

    async def close(self) -> None:
        if self._unsent and not self.problem:
            await self.exchange()
        await self._store.disconnect()

    def _require_room(self, meter: Meter, ahead: int, now: float) -> None:
        meter.advance(now)
        if reason := meter.exceeded_limit(Demand(ahead + 1, 1, 0)):
            if reason is Reason.TPM:  # Another replica may have given tokens back.
                self._unsent.add(meter)
                self._due.set()
            raise meter.refusal(reason, Demand(1, 1, 0), now, ahead)

    def _meters_of(self, caller: Caller, now: float) -> list[Meter]:
        meters = [self._meter(f"key:{caller.key.account}", caller.key.limits, now)]
        if not caller.key.probe:
            meters.append(self._meter(f"tenant:{caller.tenant.slug}", caller.tenant.limits, now))
        return meters

    def _meter(self, name: str, limits: Limits, now: float) -> Meter:
        meter = self._meters.get(name)
        if meter is None:
            meter = self._meters[name] = Meter(name, now)
        if meter.limits is not limits:
            meter.hold_to(limits)
        return meter

    def _is_in_use(self, meter: Meter, now: float) -> bool:
        has_budget = meter.budget is not None and meter.spent > 0 and meter.month == month_of(now)
        return has_budget or meter.users > 0 or now - meter.at < _IDLE or meter in self._unsent

    def _decide_here(self, reservation: Reservation, now: float) -> Refusal | None:
        demand = reservation.demand
        for meter in reservation.meters:
            meter.advance(now)
            if reason := meter.exceeded_limit(demand):
                return meter.refusal(reason, demand, now)
        for meter in reservation.meters:
            meter.requests += demand.requests
            meter.tokens += demand.tokens
        self._hold(reservation)
        return None

    def _hold(self, reservation: Reservation) -> None:
        reservation.granted = True
        for meter in reservation.meters:
            meter.slots += reservation.demand.requests
            meter.reserved += reservation.demand.cost

    def _release(self, reservation: Reservation, tokens: int, cost: int, now: float) -> None:
        demand, limits_are_near = reservation.demand, False
        reservation.granted = False
        for meter in reservation.meters:
            meter.advance(now)
            limits_are_near = limits_are_near or _is_near_a_limit(meter)
            meter.slots -= demand.requests
            meter.reserved -= demand.cost
            meter.tokens = max(meter.tokens + tokens - demand.tokens, 0)
            meter.unsent_tokens += tokens - demand.tokens
            meter.spent += cost
            meter.unsent_spend += cost
            self._unsent.add(meter)
        if self.problem:
            return
        if limits_are_near:
            self._due.set()  # The caller's next request may go to another replica, which must see this one gone.
        elif not self._batching:
            self._batching = True
            asyncio.get_running_loop().call_later(_BATCH_DELAY, self._end_batch)

    def _end_batch(self) -> None:
        self._batching = False
        if self._unsent and not self._waiting:
            self._due.set()

    def _fall_back(self, waiting: list[tuple[Reservation, asyncio.Future[Refusal | None]]], error: Exception) -> None:
        if not self.problem:
            self.problem = f"Redis is not answering ({type(error).__name__}), so each replica applies limits alone."
            logger.warning("%s", self.problem)
            self._on_change()
        waiting, self._waiting = waiting + self._waiting, []
        for reservation, verdict in waiting:
            if not verdict.cancelled():
                verdict.set_result(self._decide_here(reservation, self.now()))

    def _rejoin(self) -> None:
        """Tell Redis again all that this process holds and knows to be spent."""
        self._unsent.update(self._meters.values())
        self._on_data_lost()
        if self.problem:
            self.problem = ""
            logger.info("Redis is answering again.")
            self._on_change()


def _is_near_a_limit(meter: Meter) -> bool:
    limits = meter.limits
    return (
        (limits.concurrency is not None and 2 * meter.all_slots >= limits.concurrency)
        or (limits.tpm is not None and 2 * meter.tokens >= limits.tpm)
        or (meter.budget is not None and meter.spent + 2 * meter.reserved >= meter.budget)
    )
