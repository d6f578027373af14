"""Keeps a previewed table until it is confirmed, so that nobody has to choose the file twice.

Only the imported columns are kept, never the file: a team's spreadsheet may well have a column of keys. Each table is
a short-lived row in the session store, apart from the person's own session, which every request has to load.
"""

from decimal import Decimal

import msgspec
from django.contrib.sessions.backends.db import SessionStore

from tenants.imports.table import Table
from tenants.models import Person

KEPT_MINUTES = 60


def keep(table: Table, person: Person) -> str:
    SessionStore.clear_expired()
    store = SessionStore()
    store.update({"importer": person.pk, "table": msgspec.json.encode(table).decode()})
    store.set_expiry(KEPT_MINUTES * 60)
    store.create()
    return str(store.session_key)


def fetch(key: str, person: Person) -> Table | None:
    store = SessionStore(key)
    if store.get("importer") != person.pk:
        return None
    table = msgspec.json.decode(store["table"], type=Table)
    for row in table.rows:
        row.values = {name: tuple(value) if isinstance(value, list) else value for name, value in row.values.items()}
        if row.values.get("budget"):
            row.values["budget"] = Decimal(row.values["budget"])
    return table


def discard(key: str) -> None:
    SessionStore(key).delete()
