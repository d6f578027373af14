"""Whose turn it is. Pure: every replica works out the same order from the same reports, and acts on its own part.

Each tenant has a count of the tokens that it was served, divided by its weight, and a free place goes to the waiting
tenant whose count is lowest. This is the Virtual Token Counter of Sheng et al., "Fairness in Serving Large Language
Models" (2024).
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat

from msgspec import Struct

#: A running request cannot be stopped, so a flood of long ones would make a light tenant wait for the first to end.
#: Up to one place in this many is therefore kept for recent tenants that want no more than `LIGHT_DEMAND` places.
SPARE_ONE_IN = 12
LIGHT_DEMAND = 2
#: Places stay empty while they are gathered for one request, so that is done only for up to this part of a target.
GATHERED_ONE_IN = 4


class Ask(Struct, eq=False):
    #: The places that it takes, the tokens that it is first charged over its tenant's weight, and where it may go.
    size: int
    cost: float
    targets: Sequence[str]


class Line(Struct, array_like=True):
    """One tenant's waiting requests for the same targets at one replica, described by the first of them."""

    tenant: str
    served: float
    since: float
    length: int
    size: int
    cost: float
    #: The server's targets that they cannot use.
    excluded: list[str]


class Report(Struct):
    """What one replica tells the others about one server."""

    #: Places in use, by target and by tenant.
    held: dict[str, int] = {}
    holders: dict[str, int] = {}
    lines: list[Line] = []
    recent: list[str] = []


def places_to_start(size: int, capacity: int) -> int:
    """A wide request starts on one free place, and overdraws the target: nothing else starts until it is within its
    capacity again. Waiting for all its places would idle the server, and light tenants could keep it out for ever."""
    return size if size <= max(capacity // GATHERED_ONE_IN, LIGHT_DEMAND) else 1


def assign(
    capacities: Mapping[str, int], own: Report, asks: Iterable[Iterable[Ask]], others: Sequence[Report]
) -> Iterator[tuple[Ask, str]]:
    """This replica's requests whose turn has come, each with its target. `asks` are those of each of `own.lines`."""
    reports = [*others, own]
    free = {name: max(size - sum(each.held.get(name, 0) for each in reports), 0) for name, size in capacities.items()}
    if not any(free.values()):
        return
    held = sum((Counter(report.holders) for report in reports), Counter[str]())
    light, spare = _spare_places(sum(capacities.values()), reports, held)
    lines = [*own.lines, *(line for report in others for line in report.lines)]
    queues = [*map(iter, asks), *(_like_its_first(line, capacities) for line in lines[len(own.lines) :])]
    served = {line.tenant: line.served for line in reversed(lines)}
    turns = sorted((served[line.tenant], line.since, index) for index, line in enumerate(lines))
    #: Targets that are emptying for a request that came first. Smaller ones would otherwise pass it for ever.
    promised: set[str] = set()
    while turns:
        count, since, index = heapq.heappop(turns)
        tenant = lines[index].tenant
        if count == served[tenant]:
            if (ask := next(queues[index], None)) is None:
                continue
            takes_spare = tenant in light and ask.size <= spare
            usable = [name for name in ask.targets if takes_spare or name not in promised]
            if not usable:
                continue
            emptiest = max(usable, key=free.__getitem__)
            target = next((name for name in usable if free[name] >= ask.size), emptiest)
            needed = places_to_start(ask.size, capacities[target])
            if free[target] < needed or not (takes_spare or _leaves(spare, needed, ask.targets, free, capacities)):
                promised.add(emptiest)
                continue
            # A tenant that already holds as many may not overdraw the kept places, or a flood would never leave any.
            if held[tenant] >= ask.size and not (
                takes_spare or _leaves(spare, ask.size, ask.targets, free, capacities)
            ):
                continue
            held[tenant] += ask.size
            free[target] = max(free[target] - ask.size, 0)
            served[tenant] += ask.cost
            spare -= ask.size if takes_spare else 0
            if index < len(own.lines):
                yield ask, target
        heapq.heappush(turns, (served[tenant], since, index))


def _like_its_first(line: Line, capacities: Mapping[str, int]) -> Iterator[Ask]:
    return repeat(Ask(line.size, line.cost, [name for name in capacities if name not in line.excluded]), line.length)


def _spare_places(capacity: int, reports: Sequence[Report], held: Counter[str]) -> tuple[set[str], int]:
    """The light tenants, and how many free places are kept for them. Those that they hold count as kept."""
    if capacity < SPARE_ONE_IN:
        return set(), 0
    waiting: Counter[str] = Counter()
    for report in reports:
        for line in report.lines:
            waiting[line.tenant] += line.length * line.size
    light = {tenant for each in reports for tenant in each.recent if held[tenant] + waiting[tenant] <= LIGHT_DEMAND}
    kept = min(capacity // SPARE_ONE_IN, LIGHT_DEMAND * len(light))
    return light, max(kept - sum(held[tenant] for tenant in light), 0)


def _leaves(
    spare: int, needed: int, targets: Sequence[str], free: Mapping[str, int], capacities: Mapping[str, int]
) -> bool:
    if not spare:
        return True
    capacity = sum(capacities[name] for name in targets)
    return sum(free[name] for name in targets) - needed >= min(spare, capacity // SPARE_ONE_IN)
