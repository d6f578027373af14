"""The reply to `GET /v1/usage`: a key's limits, and how much of each is left."""

import time
from decimal import Decimal
from typing import Any

import msgspec

from gateway.contract import Spend
from gateway.limits.meter import UNITS, Meter
from gateway.policy.register import Caller


def usage_report(caller: Caller, meters: list[Meter], ledger: Spend | None, now: float) -> bytes:
    """`meters` are the key's and its tenant's. A counter without a budget is not rebuilt when Redis loses its data,
    so `ledger` gives the least that was spent."""
    month = time.strftime("%Y-%m", time.gmtime(now))
    ledger = ledger if ledger and ledger.month == month else Spend(month)
    own = _standing(meters[0], ledger.accounts.get(caller.key.account))
    shared = _standing(meters[1], ledger.tenants.get(caller.tenant.slug)) if len(meters) > 1 else {}
    shared.pop("spend", None)  # What other keys spend is this one's business only as far as it limits it.
    key = {"id": caller.key.id, "expires_at": caller.key.expires_at}
    report = {"object": "usage", "month": month, "key": key | own, "tenant": {"slug": caller.tenant.slug} | shared}
    return msgspec.json.encode(report)


def _standing(meter: Meter, in_ledger: Decimal | None) -> dict[str, Any]:
    limits, spent = meter.limits, max(Decimal(meter.spent) / UNITS, in_ledger or Decimal(0))
    used = {"rpm": meter.requests, "tpm": meter.tokens, "concurrency": max(meter.all_slots, meter.slots)}
    stated = {name: getattr(limits, name) for name in used}
    left = {name: None if limit is None else max(int(limit - used[name]), 0) for name, limit in stated.items()}
    budget = limits.budget
    return {
        "limits": stated | {"budget": None if budget is None else f"{budget:f}"},
        "remaining": left | {"budget": None if budget is None else f"{max(budget - spent, Decimal(0)):f}"},
        "spend": f"{spent:f}",
    }
