"""The engines that a request can be sent to, and the order in which a salt prefers them."""

import hashlib
from collections.abc import Collection, Sequence

from gateway.contract import Server

#: Without a capacity, a target is overloaded once it has this many sequences, and a quarter, more than the idlest.
SPILL_MARGIN = 8


class Target:
    """An endpoint, or one of its data-parallel engines, as this replica knows it."""

    def __init__(self, url: str, rank: int | None) -> None:
        self.url, self.rank = url, rank
        self.name = url if rank is None else f"{url}#{rank}"
        #: Its part of the endpoint's capacity, or 0 if none is stated.
        self.capacity = 0
        #: The sequences that this replica has open there.
        self.held = 0
        #: Cleared when the endpoint has refused the rank, until the portal describes the server again.
        self.takes_rank = rank is not None
        self.in_config = True
        #: It has failed and is being checked, or it has failed that check too. Either way others are preferred.
        self.suspect = self.ejected = False
        #: When it last produced anything, and last passed a check, by the monotonic clock.
        self.heard_at = self.passed_at = float("-inf")


def targets_of(server: Server, known: Collection[Target]) -> dict[str, list[Target]]:
    """By URL. One that is `known` keeps its load and its health."""
    kept = {(target.url, target.rank): target for target in known}
    engines = {endpoint.url: endpoint.engines for endpoint in server.endpoints} or dict.fromkeys(server.urls, 1)
    targets: dict[str, list[Target]] = {}
    for url, count in engines.items():
        count = max(min(count, server.capacity or count), 1)
        ranks: Sequence[int | None] = range(count) if count > 1 else [None]
        targets[url] = [kept.pop((url, rank), Target(url, rank)) for rank in ranks]
        share, left_over = divmod(server.capacity or 0, count)
        for position, target in enumerate(targets[url]):
            target.capacity, target.takes_rank = share + (position < left_over), count > 1
    for target in kept.values():
        target.in_config = False
    return targets


def affinity(salt: str, name: str) -> bytes:
    """Sorted by this, a salt prefers the same target on every replica, and losing one moves only the salts it had."""
    return hashlib.sha256(f"{salt} {name}".encode()).digest()


def ranked(targets: dict[str, list[Target]], urls: Sequence[str], salt: str) -> list[Target]:
    """Those at `urls`, the salt's own first. Failing ones are left out, unless all are failing."""
    if len(urls) == 1 and len(targets[urls[0]]) == 1:
        return targets[urls[0]]
    found = []
    for url in sorted(urls, key=lambda url: affinity(salt, url)):
        engines = targets[url]
        found += sorted(engines, key=lambda each: affinity(salt, each.name)) if len(engines) > 1 else engines
    serving = [target for target in found if not target.ejected]
    return [target for target in serving if not target.suspect] or serving or found


def first_not_overloaded(targets: Sequence[Target]) -> Target:
    if targets[0].held < SPILL_MARGIN:
        return targets[0]
    least = min(target.held for target in targets)
    return next(target for target in targets if target.held < least + max(SPILL_MARGIN, least / 4))
