"""One server's places, and the requests that wait for them at this replica."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from gateway.contract import Server
from gateway.policy.errors import Refusal, RequestError
from gateway.series import Reason
from gateway.settings import Settings
from gateway.sharing.board import Board, Count
from gateway.sharing.order import Ask, Line, Report, assign, places_to_start
from gateway.sharing.targets import Target, first_not_overloaded, targets_of

logger = logging.getLogger(__name__)

#: One tenant may have this many times the server's places waiting at a replica, and never fewer than the second.
MAX_BACKLOG, MIN_WAITING = 16, 256
#: How long after its last request a tenant may have a spare place kept for it.
RECENT_SECONDS = 120

#: How often a replica with waiting requests asks Redis, and the age at which an answer is too old to act on.
_POLL_SECONDS, _FRESH_SECONDS = 0.01, 0.05
_MAX_RECENT_REPORTED = 64

#: Gives the targets that a request may use now, the best first, or raises the reason why it must stop waiting.
Options = Callable[[], list[Target]]


class Ticket(Ask, eq=False):
    """One attempt's claim on a server, from asking for a place until it is given up."""

    tenant: str
    weight: int
    sequences: int
    since: float = 0
    target: Target | None = None
    #: Set while it is in a line.
    turn: asyncio.Future[None] | None = None
    line: tuple[str, frozenset[str]] = ("", frozenset())
    options: Options = list
    charged: bool = False


class Queue:
    def __init__(self, server: Server, board: Board, settings: Settings) -> None:
        self._board, self._settings = board, settings
        self._by_name: dict[str, Target] = {}
        self._lines: dict[tuple[str, frozenset[str]], dict[Ticket, None]] = {}
        self._holders: Counter[str] = Counter()
        self._waiting: Counter[str] = Counter()
        #: When each tenant last asked, the latest last.
        self._recent: dict[str, float] = {}
        self._counts: dict[str, Count] = {}
        #: Tenants that have just begun to wait, and those whose counts Redis has yet to hear of.
        self._arrived: set[str] = set()
        self._unsent: set[str] = set()
        #: The lowest count among waiting tenants, as far as that has ever got.
        self._clock = 0.0
        self._others: list[Report] = []
        #: When Redis last answered, by the monotonic clock, and how far its own clock is from that one.
        self._answered_at = self._offset = 0.0
        self._changed = asyncio.Event()
        self.job: asyncio.Task[None] | None = None
        self.follow(server)

    def follow(self, server: Server) -> None:
        self.server = server
        self.targets = targets_of(server, self._by_name.values())
        self._by_name = {target.name: target for engines in self.targets.values() for target in engines}
        self._capacities = {name: target.capacity for name, target in self._by_name.items()}

    @property
    def waiting(self) -> int:
        return self._waiting.total()

    @property
    def has_choice(self) -> bool:
        return len(self._by_name) > 1

    def take_now(self, ticket: Ticket, targets: list[Target]) -> None:
        self._hold(ticket, first_not_overloaded(targets))
        self._wake()

    async def wait_for_turn(self, ticket: Ticket, options: Options, waited: float) -> None:
        """Returns once `ticket.target` is set. However it ends, the ticket must be released."""
        tenant, loop = ticket.tenant, asyncio.get_running_loop()
        if self._waiting[tenant] >= (most := max(MAX_BACKLOG * sum(self._capacities.values()), MIN_WAITING)):
            raise server_full(f"{most:,} of the tenant's requests are already waiting for it")
        self._enqueue(ticket, options())
        ticket.options = options
        if not self._waiting[tenant]:
            self._arrived.add(tenant)
        self._waiting[tenant] += 1
        ticket.since = time.monotonic()
        turn = ticket.turn = loop.create_future()
        self._recent.pop(tenant, None)
        self._recent[tenant] = ticket.since
        if tenant not in self._counts:
            self._counts[tenant] = Count(tenant)
        self._wake()
        timer = loop.call_later(self._settings.queue_timeout - waited, self._expire, ticket)
        try:
            await turn
        finally:
            timer.cancel()

    def release(self, ticket: Ticket, tokens: float) -> None:
        """`tokens` is what the request used, which replaces what it was first charged."""
        self._dequeue(ticket)
        if ticket.charged:
            self._charge(ticket.tenant, tokens / ticket.weight - ticket.cost)
        self._free(ticket)
        self._wake()

    def review(self) -> None:
        """Call when the config or a target's health has changed what waiting requests may use."""
        tickets = sorted((ticket for line in self._lines.values() for ticket in line), key=lambda each: each.since)
        self._lines = {}
        for ticket in tickets:
            try:
                targets = ticket.options()
            except RequestError as error:
                self._dequeue(ticket, error)
                continue
            if ticket.target and ticket.target not in targets:
                self._free(ticket)
            if self.server.capacity:
                self._enqueue(ticket, targets)
            else:
                self._free(ticket)
                self._hold(ticket, first_not_overloaded(targets))
                self._dequeue(ticket)
        self._wake()

    def _wake(self) -> None:
        if self.server.capacity:
            self._changed.set()
            if self.job is None:
                self.job = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while self.server.capacity:
            self._changed.clear()
            try:
                await self._take_turns()
            except Exception:
                logger.exception("The queue of the server %s met a fault.", self.server.name)
                await asyncio.sleep(self._settings.interval)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._lines else self._settings.interval):
                    await self._changed.wait()
        self.job = None

    async def _take_turns(self) -> None:
        is_fresh = self._board.problem or time.monotonic() - self._answered_at < _FRESH_SECONDS
        await self._exchange(self._claim() if is_fresh else [])
        while claims := self._claim():
            await self._exchange(claims)

    def _claim(self) -> list[Ticket]:
        """Holds places for the requests whose turn it is. They are not theirs until Redis agrees."""
        if not self._lines:
            return []
        if self._board.problem:
            self._others = []
        self._advance_clock()
        claims = []
        for ticket, name in list(assign(self._capacities, self._report(), self._lines.values(), self._others)):
            assert isinstance(ticket, Ticket)  # noqa: S101
            self._hold(ticket, self._by_name[name])
            claims.append(ticket)
        return claims

    def _advance_clock(self) -> None:
        """A tenant that begins to wait starts level with those that are waiting: idle time earns no credit."""
        served = [line.served for report in self._others for line in report.lines]
        served += [self._counts[tenant].served for tenant in self._waiting if tenant not in self._arrived]
        floor = min([self._clock, *served])
        for tenant in self._arrived.intersection(self._waiting):
            self._counts[tenant].raise_to(floor)
            served.append(self._counts[tenant].served)
        self._arrived.clear()
        self._clock = max(self._clock, min(served))

    async def _exchange(self, claims: list[Ticket]) -> None:
        room = {each.target.name: _room_for_others(each, each.target) for each in claims if each.target}
        self._forget_idle_tenants()
        counts = [self._counts[tenant] for tenant in self._unsent.union(self._waiting)]
        self._unsent.clear()
        accepted = False
        try:
            answer = await self._board.exchange(self.server.name, self._report(), self._clock, room, counts)
            accepted = answer is None or answer.accepted
        finally:
            for ticket in claims:
                if ticket.turn and ticket.target and accepted:
                    ticket.charged = True
                    self._charge(ticket.tenant, ticket.cost)
                    self._dequeue(ticket)
                elif ticket.turn:
                    self._free(ticket)
            if claims:
                self._changed.set()
        if answer:
            self._answered_at, self._others = time.monotonic(), answer.others()
            self._offset, self._clock = answer.now - self._answered_at, max(self._clock, answer.clock)

    def _report(self) -> Report:
        lines = []
        for (tenant, usable), tickets in self._lines.items():
            claimed, first = _first_unclaimed(tickets)
            # A count that has yet to be raised would become the floor of whoever arrives at another replica.
            if first and tenant not in self._arrived:
                excluded = [name for name in self._by_name if name not in usable]
                served, since, length = self._counts[tenant].served, first.since + self._offset, len(tickets) - claimed
                lines.append(Line(tenant, served, since, length, first.size, first.cost, excluded))
        held = {name: target.held for name, target in self._by_name.items() if target.held}
        return Report(held, dict(self._holders), lines, list(islice(reversed(self._recent), _MAX_RECENT_REPORTED)))

    def _forget_idle_tenants(self) -> None:
        too_old = time.monotonic() - RECENT_SECONDS
        while self._recent and self._recent[oldest := next(iter(self._recent))] < too_old:
            del self._recent[oldest]
        if len(self._counts) > 2 * len(self._recent) + _MAX_RECENT_REPORTED:
            active = {*self._recent, *self._holders, *self._waiting, *self._unsent}
            self._counts = {tenant: count for tenant, count in self._counts.items() if tenant in active}

    def _charge(self, tenant: str, amount: float) -> None:
        self._counts[tenant].add(amount)
        self._unsent.add(tenant)

    def _enqueue(self, ticket: Ticket, targets: list[Target]) -> None:
        ticket.targets = [target.name for target in targets]
        if not ticket.target:
            ticket.size = min(ticket.sequences, *(target.capacity for target in targets))
        ticket.line = ticket.tenant, frozenset(ticket.targets)
        self._lines.setdefault(ticket.line, {})[ticket] = None

    def _expire(self, ticket: Ticket) -> None:
        self._dequeue(ticket, server_full(f"the request found no place in {self._settings.queue_timeout:g} seconds"))

    def _dequeue(self, ticket: Ticket, error: RequestError | None = None) -> None:
        if (turn := ticket.turn) is None:
            return
        ticket.turn = None
        _subtract(self._waiting, ticket.tenant, 1)
        if (line := self._lines.get(ticket.line)) is not None:
            line.pop(ticket, None)
            if not line:
                del self._lines[ticket.line]
        if turn.done():
            return
        if error:
            turn.set_exception(error)
        else:
            turn.set_result(None)

    def _hold(self, ticket: Ticket, target: Target) -> None:
        ticket.target = target
        target.held += ticket.size
        self._holders[ticket.tenant] += ticket.size

    def _free(self, ticket: Ticket) -> None:
        if ticket.target:
            ticket.target.held -= ticket.size
            ticket.target = None
            _subtract(self._holders, ticket.tenant, ticket.size)


def _room_for_others(last_claim: Ticket, target: Target) -> int:
    """What the other replicas may hold of a target, for this one's claims there to stand."""
    return target.capacity - target.held + last_claim.size - places_to_start(last_claim.size, target.capacity)


def _first_unclaimed(tickets: Iterable[Ticket]) -> tuple[int, Ticket | None]:
    """Claims are taken from the front of a line, so its position is also how many are claimed."""
    return next(((position, each) for position, each in enumerate(tickets) if not each.target), (0, None))


def _subtract(counter: Counter[str], name: str, amount: int) -> None:
    counter[name] -= amount
    if not counter[name]:
        del counter[name]


def server_full(cause: str) -> Refusal:
    message = f"The model's server is full, and {cause}. Try again in 5 s, or send fewer at once."
    return Refusal(429, Reason.CAPACITY, message, headers={"Retry-After": "5"})
