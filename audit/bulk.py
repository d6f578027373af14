"""Many rows and many change records at once, for a change too large to make one row at a time under the lock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db import connection, models

from audit import chain
from audit.actions import record
from audit.actors import Actor
from audit.models import ChangeRecord

BATCH = 5_000


class Rows:
    """Instances of one model, encoded beforehand so that saving them is one statement and no work in Python.

    With `updating`, an instance whose primary key exists has just those fields overwritten.
    """

    def __init__(self, instances: Sequence[models.Model], *, updating: Sequence[str] = ()) -> None:
        self.sql, self.json = "", ""
        if not instances:
            return
        meta, quote = instances[0]._meta, connection.ops.quote_name
        fields = [field for field in meta.fields if not field.primary_key or instances[0].pk is not None]
        names = [(str(field.column), field.attname) for field in fields]
        rows = [{column: getattr(instance, name) for column, name in names} for instance in instances]
        self.json = msgspec.json.encode(rows).decode()
        table, columns = quote(meta.db_table), ", ".join(quote(column) for column, _ in names)
        self.sql = f"INSERT INTO {table} ({columns}) SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s)"  # noqa: S608
        if updated := [quote(str(field.column)) for field in fields if field.name in updating]:
            settings = ", ".join(f"{column} = EXCLUDED.{column}" for column in updated)
            self.sql += f" ON CONFLICT ({quote(str(meta.pk.column))}) DO UPDATE SET {settings}"

    def save(self) -> None:
        if self.sql:
            with connection.cursor() as cursor:
                cursor.execute(self.sql, [self.json])


def reserve_ids(instances: Sequence[models.Model]) -> None:
    """Give unsaved instances of one model their primary keys. That takes no lock, and an unused key is only a gap."""
    if instances:
        with connection.cursor() as cursor:
            sql = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
            cursor.execute(sql, [instances[0]._meta.db_table, len(instances)])
            for instance, (key,) in zip(instances, cursor.fetchall(), strict=True):
                instance.pk = key


@dataclass(frozen=True)
class Entry:
    """The arguments of one `record`. The values hold no floats, which PostgreSQL would respell."""

    action: str
    subject: models.Model
    before: Mapping[str, Any] | None = None
    after: Mapping[str, Any] | None = None
    reason: str = ""


def record_many(actor: Actor, entries: Sequence[Entry]) -> None:
    """The same as `record` for each entry in turn, except that all bear one time."""
    if not entries:
        return
    first = entries[0]
    head = record(actor, first.action, first.subject, before=first.before, after=first.after, reason=first.reason)
    for start in range(1, len(entries), BATCH):
        batch = [head := _after(head, entry) for entry in entries[start : start + BATCH]]
        Rows(batch).save()


def _after(head: ChangeRecord, entry: Entry) -> ChangeRecord:
    change = ChangeRecord(
        number=head.number + 1,
        at=head.at,
        actor=head.actor,
        action=entry.action,
        subject_type=entry.subject._meta.model_name or "",
        subject_id=str(entry.subject.pk),
        subject=str(entry.subject),
        tenant=getattr(entry.subject, "tenant_slug", ""),
        before=msgspec.to_builtins(entry.before or {}),
        after=msgspec.to_builtins(entry.after or {}),
        reason=entry.reason,
        request_id=head.request_id,
    )
    change.text = chain.canonical(change.content())
    change.digest = chain.link(head.digest, change.text)
    return change
