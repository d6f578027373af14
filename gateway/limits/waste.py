"""Bounds the time that a replica spends on one tenant's large bodies only to refuse them.

A refusal uses none of a tenant's limits, and parsing holds the replica's one core for up to some tenths of a second.
"""

import math

from gateway.policy.errors import Refusal
from gateway.series import Reason

LARGE_BODY_BYTES = 128 * 1024

#: A tenant may waste this many seconds at once, and after that this share of the replica's time.
BURST = 2.0
SHARE = 0.1


class Waste:
    def __init__(self) -> None:
        self._paid_off_at: dict[str, float] = {}

    def add(self, slug: str, seconds: float, now: float) -> None:
        self._paid_off_at[slug] = max(self._paid_off_at.get(slug, now), now) + seconds / SHARE

    def require_room(self, slug: str, now: float) -> None:
        wait = math.ceil(self._paid_off_at.get(slug, now) - now - BURST / SHARE)
        if wait > 0:
            message = f"Too many of the tenant's large bodies have just been refused. Send the next in {wait} s."
            raise Refusal(429, Reason.BODY, message, headers={"Retry-After": str(wait)})
