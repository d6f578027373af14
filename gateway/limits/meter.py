"""What one tenant or key has used, as this process knows it.

Redis decides while it answers (`decide.lua`), and each answer updates these. Without Redis the same rules run here,
from the last figures seen.
"""

import math
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from msgspec import Struct

from gateway.contract import Limits
from gateway.policy.errors import Refusal
from gateway.series import Reason

#: Money is counted in whole billionths, because Redis scripts have no decimals. The ledger keeps the exact amounts.
UNITS = 10**9

UNLIMITED = Limits()

_REQUEST_HEADERS, _TOKEN_HEADERS = (
    [f"X-RateLimit-{name}-{unit}" for name in ("Limit", "Remaining", "Reset")] for unit in ("Requests", "Tokens")
)


def units(amount: Decimal) -> int:
    return math.ceil(amount * UNITS)


def month_of(now: float) -> int:
    """Months since the year 0, in UTC."""
    return _month_of_day(int(now // 86_400))


@lru_cache(maxsize=2)
def _month_of_day(day: int) -> int:
    date = datetime.fromtimestamp(day * 86_400, UTC)
    return date.year * 12 + date.month - 1


class Demand(Struct, frozen=True, gc=False):
    requests: int
    tokens: int
    cost: int


class Meter:
    """`requests` and `tokens` are the levels of two buckets, each of which drains by its limit in a minute."""

    def __init__(self, name: str, now: float) -> None:
        self.name = name
        self.limits = UNLIMITED
        self.budget: int | None = None
        self.requests = self.tokens = 0.0
        self.at = now
        self.month = month_of(now)
        self.spent = 0
        #: Held by this process's open requests.
        self.slots = self.reserved = 0
        #: Held by all replicas, when Redis last said.
        self.all_slots = 0
        #: Settled here and not yet told to Redis. `spent` includes the second.
        self.unsent_tokens = self.unsent_spend = 0
        #: Requests that refer to this meter, waiting or open.
        self.users = 0
        #: Requests with a large body that is still being read or checked.
        self.expected = 0

    def hold_to(self, limits: Limits) -> None:
        self.limits = limits
        self.budget = None if limits.budget is None else units(limits.budget)

    def advance(self, now: float) -> None:
        minutes = max(now - self.at, 0) / 60
        rpm, tpm = self.limits.rpm, self.limits.tpm
        self.requests = max(self.requests - minutes * rpm, 0) if rpm else 0
        self.tokens = max(self.tokens - minutes * tpm, 0) if tpm else 0
        self.at = now
        if (month := month_of(now)) > self.month:
            self.spent = self.unsent_spend = 0
        self.month = month

    def exceeded_limit(self, demand: Demand) -> Reason | None:
        limits = self.limits
        if self.budget is not None and self.spent + self.reserved >= self.budget:
            return Reason.BUDGET
        if limits.rpm is not None and self.requests + demand.requests > limits.rpm:
            return Reason.RPM
        # The size is an estimate, so one larger than the limit gets in when the bucket is empty, and leaves a debt.
        if limits.tpm is not None and self.tokens + min(demand.tokens, limits.tpm or 1) > limits.tpm:
            return Reason.TPM
        if limits.concurrency is not None and self.slots + demand.requests > limits.concurrency:
            return Reason.CONCURRENCY
        return None

    def refusal(self, reason: Reason, demand: Demand, now: float, ahead: int = 0) -> Refusal:
        """`ahead` is how many requests came earlier and are not counted yet."""
        limits, wait, never = self.limits, 1.0, False
        if reason is Reason.RPM:
            limit = f"{limits.rpm} requests a minute"
            never = demand.requests > (limits.rpm or 0)
            wait = _time_to_drain(self.requests + ahead, demand.requests, limits.rpm)
        elif reason is Reason.TPM:
            limit = f"{limits.tpm} tokens a minute"
            wait = _time_to_drain(self.tokens, demand.tokens, limits.tpm)
        elif reason is Reason.CONCURRENCY:
            limit = f"{limits.concurrency} requests at once"
            never = demand.requests > (limits.concurrency or 0)
        else:
            limit = f"{limits.budget:f} a month in spending"
            if never := self.spent >= (self.budget or 0):
                year, month = divmod(self.month + 1, 12)
                wait = datetime(year, month + 1, 1, tzinfo=UTC).timestamp() - now
        seconds = max(math.ceil(wait), 1)
        headers = {"Retry-After": str(seconds), **rate_headers([self])}
        advice = f"Try again in {seconds} s."
        if never:
            headers["X-Should-Retry"] = "false"  # Or the official clients would try twice more.
            advice = "Ask its owner to raise it."
            if demand.requests > 1 and reason is not Reason.BUDGET:
                advice = f"This request counts as {demand.requests}: lower `n` or send fewer prompts."
        return Refusal(429, reason, f"The {self.name.partition(':')[0]}'s limit is {limit}. {advice}", headers=headers)


def _time_to_drain(level: float, amount: int, limit: int | None) -> float:
    return (level + min(amount, limit) - limit) * 60 / limit if limit else 60


def rate_headers(meters: list[Meter]) -> dict[str, str]:
    """OpenAI's headers, for whichever meter has the least left."""
    requests = tokens = None
    for meter in meters:
        rpm, tpm = meter.limits.rpm, meter.limits.tpm
        if rpm is not None and (requests is None or rpm - meter.requests < requests[0] - requests[1]):
            requests = (rpm, meter.requests)
        if tpm is not None and (tokens is None or tpm - meter.tokens < tokens[0] - tokens[1]):
            tokens = (tpm, meter.tokens)
    headers = {}
    for (limit_name, remaining, reset), bucket in ((_REQUEST_HEADERS, requests), (_TOKEN_HEADERS, tokens)):
        if bucket is not None:
            limit, level = bucket
            headers[limit_name] = str(limit)
            headers[remaining] = str(max(int(limit - level), 0))
            headers[reset] = f"{math.ceil(level * 60 / (limit or 1))}s"
    return headers
