"""Tells the portal of keys that were tried and refused, and learns from it which of them were once valid.

Config holds no revoked key. A replica knows those that it saw leave, and asks about any other.
"""

import time
from collections import OrderedDict

from gateway.contract import EndedKey, KeyAttempts, RefusedKeys
from gateway.policy.register import Caller, Change, Register
from gateway.sync.portal import Portal, PortalError

MAX_REMEMBERED = 20_000
#: In one report, of the keys that this replica knows to have ended, and again of all others.
MAX_ATTEMPTS = 1000


class RefusedKeyReporter:
    def __init__(self, register: Register, portal: Portal) -> None:
        self._register, self._portal = register, portal
        self._ended: OrderedDict[str, EndedKey] = OrderedDict()
        # Apart, so that made-up keys cannot crowd out a revoked one.
        self._known: dict[str, KeyAttempts] = {}
        self._unknown: dict[str, KeyAttempts] = {}

    def follow(self, change: Change) -> None:
        now = time.time()
        for tenant in change.old_tenants:
            for key in tenant.keys:
                if not key.probe and self._register.holder(key.digest) is None:
                    self._remember(key.digest, _ended(Caller(tenant, key), now))

    def ended(self, digest: str, now: float) -> EndedKey | None:
        """For a key that was refused."""
        holder = self._register.holder(digest)
        if holder and holder.key.expires_at is not None and now >= holder.key.expires_at:
            return _ended(holder, now)
        return self._ended.get(digest)

    def note(self, digest: str, source: str, now: float) -> None:
        self._add(KeyAttempts(digest, 1, now, source))

    async def report(self) -> None:
        attempts = [*self._known.values(), *self._unknown.values()]
        if not attempts:
            return
        self._known, self._unknown = {}, {}
        try:
            answer = await self._portal.report_refused_keys(RefusedKeys(attempts))
        except PortalError as error:
            # An older portal has no such route, and one that finds the report invalid will never take it.
            for each in attempts if error.status not in (400, 404) else ():
                self._add(each)
            return
        for digest, key in answer.keys.items():
            self._remember(digest, key)

    def _add(self, new: KeyAttempts) -> None:
        waiting = self._known if new.digest in self._ended else self._unknown
        if old := waiting.get(new.digest):
            last = new if new.at >= old.at else old
            waiting[new.digest] = KeyAttempts(new.digest, old.count + new.count, last.at, last.source)
        elif len(waiting) < MAX_ATTEMPTS:
            waiting[new.digest] = new

    def _remember(self, digest: str, key: EndedKey) -> None:
        self._ended[digest] = key
        if len(self._ended) > MAX_REMEMBERED:
            self._ended.popitem(last=False)


def _ended(holder: Caller, now: float) -> EndedKey:
    expired = holder.key.expires_at is not None and now >= holder.key.expires_at
    return EndedKey(holder.key.id, holder.tenant.slug, "expired" if expired else "revoked")
