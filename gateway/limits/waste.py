"""Bounds the time that a replica spends on one tenant's requests only to refuse them.

A refusal uses none of a tenant's limits, and parsing a large body takes up to some tenths of a second.
"""

import math

from gateway.policy.errors import Refusal
from gateway.series import Reason

LARGE_BODY_BYTES = 128 * 1024

#: A tenant may waste this many seconds at once, and after that this share of the replica's time.
BURST = 2.0
SHARE = 0.1

#: Past a burst, a tenant's refusals are answered at this rate, which slows a client that tries again at once.
REFUSALS_A_SECOND = 200
_BURST_SECONDS, _LONGEST_PAUSE = 0.25, 5.0


class Waste:
    def __init__(self) -> None:
        self._paid_off_at: dict[str, float] = {}
        self._refused_until: dict[str, float] = {}

    def pause(self, slug: str, now: float) -> float:
        """How long to wait before answering with a refusal."""
        until = min(max(self._refused_until.get(slug, now), now) + 1 / REFUSALS_A_SECOND, now + _LONGEST_PAUSE)
        self._refused_until[slug] = until
        return max(until - now - _BURST_SECONDS, 0)

    def add(self, slug: str, seconds: float, now: float) -> None:
        self._paid_off_at[slug] = max(self._paid_off_at.get(slug, now), now) + seconds / SHARE

    def require_room(self, slug: str, now: float) -> None:
        wait = math.ceil(self._paid_off_at.get(slug, now) - now - BURST / SHARE)
        if wait > 0:
            message = f"Too many of the tenant's large bodies have just been refused. Send the next in {wait} s."
            raise Refusal(429, Reason.BODY, message, headers={"Retry-After": str(wait)})
