"""Many rows and many change records at once, for a change too large to make one row at a time under the lock."""

from collections.abc import Sequence

import msgspec
from django.db import connection, models

from audit.actions import Entry, chained
from audit.actors import Actor
from audit.models import ChangeRecord

BATCH = 5_000


class Rows:
    """Instances of one model, encoded beforehand so that saving them is one statement and no work in Python.

    With `updating`, an instance whose primary key exists has just those fields overwritten. With `ignore_conflicts`,
    one that would repeat a unique value is skipped.
    """

    def __init__(
        self, instances: Sequence[models.Model], *, updating: Sequence[str] = (), ignore_conflicts: bool = False
    ) -> None:
        self.sql, self.json, self._instances = "", "", instances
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
        elif ignore_conflicts:
            self.sql += " ON CONFLICT DO NOTHING"

    def save(self) -> None:
        if self.sql:
            with connection.cursor() as cursor:
                cursor.execute(self.sql, [self.json])
        for instance in self._instances:
            instance._state.adding, instance._state.db = False, connection.alias


def reserve_ids(instances: Sequence[models.Model]) -> None:
    """Give unsaved instances of one model their primary keys. That takes no lock, and an unused key is only a gap."""
    if instances:
        with connection.cursor() as cursor:
            sql = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
            cursor.execute(sql, [instances[0]._meta.db_table, len(instances)])
            for instance, (key,) in zip(instances, cursor.fetchall(), strict=True):
                instance.pk = key


def record_many(actor: Actor, entries: Sequence[Entry]) -> list[ChangeRecord]:
    """Record each entry in turn."""
    changes = chained(actor, entries)
    for start in range(0, len(changes), BATCH):
        Rows(changes[start : start + BATCH]).save()
    return changes
