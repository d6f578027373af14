"""Bounds the bytes that open requests hold, for each tenant and in all."""

from collections import Counter

from gateway.policy.errors import Refusal
from gateway.series import Reason

#: What a request is counted as before its body: its headers, its two connections and their usual buffers.
REQUEST_BYTES = 128 * 1024


class Memory:
    """A tenant may hold no more than it leaves free. So one gets half at most, and however many take all that they
    can, a tenant that holds little still finds room."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_tenant: Counter[str] = Counter()
        self.held = 0

    def hold(self, slug: str, size: int) -> None:
        """Raises `Refusal`, and then holds nothing more."""
        own = self._by_tenant[slug] + size
        if own > self._limit - self.held - size:
            message = (
                f"The tenant's open requests and unread replies would hold {own:,} bytes, which is more than its "
                "share of the gateway's memory. Let some finish, or send less at once."
            )
            raise Refusal(429, Reason.CONCURRENCY, message, headers={"Retry-After": "1"})
        self._by_tenant[slug] = own
        self.held += size

    def free(self, slug: str, size: int) -> None:
        self.held -= size
        self._by_tenant[slug] -= size
        if not self._by_tenant[slug]:
            del self._by_tenant[slug]
