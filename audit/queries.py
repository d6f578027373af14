from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from django.db import connection
from django.db.models import Count, QuerySet, Window
from django.db.models.functions import RowNumber

from audit.actors import Viewer
from audit.chain import canonical
from audit.models import ChangeRecord
from web.times import stamp

#: A change lists this many of its steps.
SHOWN_STEPS = 15

_EMPTY: tuple[Any, ...] = (None, "", [], {})
FIELD_NAMES = {"rpm": "requests a minute", "tpm": "tokens a minute", "concurrency": "requests at once"}


@dataclass(frozen=True)
class Difference:
    field: str
    before: Any
    after: Any


@dataclass(frozen=True)
class Steps:
    count: int
    shown: list[ChangeRecord]


def changes_for(viewer: Viewer) -> QuerySet[ChangeRecord]:
    changes = ChangeRecord.objects.select_related("config_version")
    return changes if viewer.sees_all else changes.filter(tenant__in=viewer.tenant_slugs)


def steps_of(viewer: Viewer, causes: Sequence[ChangeRecord]) -> dict[int, Steps]:
    """What jobs did because of each of these, oldest first, by the cause's number."""
    steps = changes_for(viewer).select_related(None).filter(cause__in=[cause.number for cause in causes])
    ranked: Any = steps.only("cause", "at", "actor", "action", "tenant").annotate(
        rank=Window(RowNumber(), partition_by="cause", order_by="number"),
        total=Window(Count("*"), partition_by="cause"),
    )
    found: dict[int, Steps] = {}
    for step in ranked.filter(rank__lte=SHOWN_STEPS).order_by("number"):
        found.setdefault(step.cause, Steps(step.total, [])).shown.append(step)
    return found


def actions_on_record() -> list[str]:
    """DISTINCT would read every record. This steps through the index from one action to the next."""
    with connection.cursor() as cursor:
        cursor.execute("""
            WITH RECURSIVE seen(action) AS (
                SELECT min(action) FROM audit_changerecord
                UNION ALL
                SELECT (SELECT min(action) FROM audit_changerecord WHERE action > seen.action)
                FROM seen WHERE action IS NOT NULL
            )
            SELECT action FROM seen WHERE action IS NOT NULL""")
        return [action for (action,) in cursor.fetchall()]


def shown_to(viewer: Viewer, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in viewer.hidden_fields}


def differences(viewer: Viewer, before: dict[str, Any], after: dict[str, Any]) -> list[Difference]:
    return [Difference(name, before.get(name), after.get(name)) for name in shown_to(viewer, after | before)]


def differences_in(viewer: Viewer, change: ChangeRecord) -> list[Difference]:
    """For a page: times as people read them, and without the fields that were empty and stayed so."""
    rows = differences(viewer, change.before, change.after)
    told = (row for row in rows if row.before not in _EMPTY or row.after not in _EMPTY)
    return [Difference(FIELD_NAMES.get(row.field, row.field), _read(row.before), _read(row.after)) for row in told]


def export_rows(viewer: Viewer, changes: QuerySet[ChangeRecord]) -> tuple[list[str], Iterator[list[Any]]]:
    """A header and rows, oldest first. With the hashed text in them, a whole export can be verified on its own."""
    columns = ["number", "at", "actor", "action", "subject", "tenant", "reason", "before", "after", "request_id"]
    columns += ["digest", "text"] if viewer.sees_all else []

    def cell(change: ChangeRecord, name: str) -> Any:
        value = getattr(change, name)
        return canonical(shown_to(viewer, value)) if isinstance(value, dict) else value

    oldest_first = changes.select_related(None).order_by("number").iterator(chunk_size=2000)
    return columns, ([cell(change, name) for name in columns] for change in oldest_first)


def _read(value: Any) -> Any:
    try:
        moment = msgspec.convert(value, datetime)
        return stamp(moment) if moment.tzinfo else value
    except (msgspec.ValidationError, OverflowError):
        return value
