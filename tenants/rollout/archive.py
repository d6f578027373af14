"""Compaction: entries that were superseded long ago move into compressed blocks, where packs can still read them."""

import gzip
import heapq
from collections.abc import Iterator
from datetime import timedelta
from io import BytesIO

import msgspec
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from audit.models import ChangeRecord
from tenants.rollout.models import ConfigArchive, ConfigEntry

BLOCK = 5000
_FIELDS = ("id", "kind", "name", "tenant", "since", "until", "body")


@transaction.atomic
def compact() -> bool:
    """Archive one block, and say whether more may be due. No config changes, so it takes no writers' lock."""
    cutoff = timezone.now() - timedelta(days=settings.CONFIG_RETENTION_DAYS)
    horizon = ChangeRecord.objects.filter(at__lt=cutoff).values_list("number", flat=True).first() or 0
    rows = list(ConfigEntry.objects.filter(until__lte=horizon).order_by("until").values(*_FIELDS)[:BLOCK])
    if rows:
        until = rows[-1]["until"]
        rows.sort(key=lambda row: (row["since"], row["id"]))
        lines = gzip.compress(msgspec.json.Encoder().encode_lines(rows))
        ConfigArchive.objects.create(since=rows[0]["since"], until=until, lines=lines)
        ConfigEntry.objects.filter(pk__in=[row["id"] for row in rows]).delete()
    return len(rows) == BLOCK


def entries(*, after: int, up_to: int) -> Iterator[ConfigEntry]:
    """Those that started at or before version `up_to` and ended later than `after`, in the order of `oldest_first`."""
    blocks = ConfigArchive.objects.filter(since__lte=up_to, until__gt=after).values_list("lines", flat=True)
    return heapq.merge(*(_read(bytes(block), after, up_to) for block in blocks), key=oldest_first)


def oldest_first(entry: ConfigEntry) -> tuple[int, int]:
    return entry.since, entry.pk


def _read(block: bytes, after: int, up_to: int) -> Iterator[ConfigEntry]:
    with gzip.open(BytesIO(block)) as lines:
        for row in map(msgspec.json.decode, lines):
            if row["since"] <= up_to and row["until"] > after:
                yield ConfigEntry(**row)
