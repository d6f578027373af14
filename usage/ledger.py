"""Counts the gateways' usage batches. Usage is no change record, so it never waits for the writers' lock."""

import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import F, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from gateway.contract import Usage, UsageBatch
from usage import running_totals
from usage.models import AMOUNTS, COUNTS, HourTotal, MonthTotal, ReceivedBatch
from usage.months import Month

MAX_ROWS = 10_000
#: With prices below a million, this keeps every cost within the 28 digits of Python's decimal arithmetic.
MAX_COUNT = 10**12
_PRICE_STEP = Decimal("0.000001")
_HOURS = range(946_684_800, 32_503_680_000, 3600)

IDS_KEPT_FOR = timedelta(days=7)
IDS_ALWAYS_KEPT = 1000


def count_batch(batch: UsageBatch) -> bool:
    """Add a batch to the ledger, whole or not at all. False if its id has been counted before."""
    if not 0 < len(batch.id) <= 100 or len(batch.replica) > 100:
        raise ValidationError({"id": "A batch needs an id. It and the replica's name have at most 100 characters."})
    if len(batch.usage) > MAX_ROWS:
        raise ValidationError({"usage": f"A batch holds at most {MAX_ROWS:,} rows. Split it."})
    for number, usage in enumerate(batch.usage, 1):
        if problem := _problem(usage):
            raise ValidationError({"usage": f"Row {number}: {problem} Nothing of the batch was counted."})

    hours, months = [], []
    lines: dict[running_totals.Place, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(AMOUNTS, 0))
    for usage in batch.usage:
        hour, price = datetime.fromtimestamp(usage.hour, UTC), usage.price
        cost = price.of(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens)
        amounts = (*(getattr(usage, name) for name in COUNTS), cost)
        names = (usage.tenant, uuid.UUID(usage.key), usage.server, usage.model)
        hours.append((*names, hour, price.prompt, price.cached, price.completion, *amounts))
        month = Month.of(hour).first_day
        months.append((*names, month, *amounts))
        for name, amount in zip(AMOUNTS, amounts, strict=True):
            lines[month, usage.tenant, usage.server][name] += amount
    with transaction.atomic():
        _, is_new = ReceivedBatch.objects.get_or_create(id=batch.id, defaults={"replica": batch.replica})
        if is_new:
            _add(HourTotal, ("hour", "prompt_price", "cached_price", "completion_price"), hours)
            _add(MonthTotal, ("month",), months)
            running_totals.add(lines)
    return is_new


def forget_old_batches() -> None:
    """A gateway sends in order, so it can repeat only its newest batches, however long it has been away."""
    ranked = ReceivedBatch.objects.annotate(rank=Window(RowNumber(), F("replica"), F("received_at").desc()))
    superseded = ranked.filter(rank__gt=IDS_ALWAYS_KEPT).values("id")
    ReceivedBatch.objects.filter(id__in=superseded, received_at__lt=timezone.now() - IDS_KEPT_FOR).delete()


def _problem(usage: Usage) -> str:
    try:
        uuid.UUID(usage.key)
    except ValueError:
        return "`key` is not a key's id."
    if not (0 < len(usage.tenant) <= 50 and 0 < len(usage.server) <= 50 and 0 < len(usage.model) <= 200):
        return "`tenant` and `server` have 1 to 50 characters, and `model` 1 to 200."
    if usage.hour not in _HOURS:
        return "`hour` is not the start of an hour, in Unix seconds."
    if not all(0 <= getattr(usage, name) <= MAX_COUNT for name in COUNTS):
        return f"A count must be between 0 and {MAX_COUNT:,}."
    if usage.cached_tokens > usage.prompt_tokens or usage.estimated_requests > usage.requests:
        return "Cached tokens are part of the prompt tokens, and estimated requests part of the requests."
    prices = (usage.price.prompt, usage.price.cached, usage.price.completion)
    if not all(price.is_finite() and 0 <= price < 10**6 and price == price.quantize(_PRICE_STEP) for price in prices):
        return "A price is at least 0, is below a million, and has at most six decimal places."
    return ""


def _add(model: type[HourTotal | MonthTotal], period: tuple[str, ...], rows: list[tuple[Any, ...]]) -> None:
    """Django's own upsert can only replace a value, not add to it."""
    identity = ", ".join(("tenant", "key", "server", "model", *period))
    sums = ", ".join(f"{name} = total.{name} + excluded.{name}" for name in AMOUNTS)
    places = ", ".join(["%s"] * (4 + len(period) + len(AMOUNTS)))
    statement = (
        f"INSERT INTO {model._meta.db_table} AS total ({identity}, {', '.join(AMOUNTS)}) VALUES ({places}) "  # noqa: S608
        f"ON CONFLICT ({identity}) DO UPDATE SET {sums}"
    )
    with connection.cursor() as cursor:
        # In one order, or two replicas that report the same rows could deadlock.
        cursor.executemany(statement, sorted(rows))
