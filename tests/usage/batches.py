"""Usage as a gateway reports it."""

import time
import uuid
from decimal import Decimal

import msgspec

from gateway.contract import Price, Usage, UsageBatch
from usage.ledger import count_batch

KEY = "00000000-0000-4000-8000-000000000001"
PRICE = Price(Decimal("0.2"), Decimal("0.02"), Decimal("0.6"))


def hour_of(moment):
    return int(moment.timestamp()) // 3600 * 3600


def usage(tenant="alpha", **values):
    row = Usage(tenant, KEY, "pool", "chat", int(time.time()) // 3600 * 3600, PRICE, 1, 1000, 400, 50)
    return msgspec.structs.replace(row, **values)


def batch(*rows):
    return UsageBatch(str(uuid.uuid4()), "replica-1", list(rows))


def report(*rows):
    count_batch(batch(*rows))


def spending(tenant, amount, **values):
    """A row that costs exactly `amount`."""
    million = {"prompt_tokens": 10**6, "cached_tokens": 0, "completion_tokens": 0}
    return usage(tenant, price=Price(Decimal(amount)), **million | values)
