"""Keeps a previewed table and its file until it is confirmed, so that nobody has to choose the file twice.

A team's spreadsheet may well have a column of keys. So the table holds only the imported columns, and the file is
encrypted with a key that is in the preview's form alone. Each is a short-lived row in the session store, apart from
the person's own session, which every request has to load.
"""

import re
import zlib
from dataclasses import dataclass
from decimal import Decimal

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from django.contrib.sessions.backends.db import SessionStore

from tenants.imports.table import Table
from tenants.models import Person

KEPT_MINUTES = 60


@dataclass(frozen=True)
class UploadedFile:
    name: str
    content: bytes
    #: The arguments of `read_file`.
    options: dict[str, str]
    keep_models: bool = False


def keep(table: Table, person: Person) -> str:
    return _store(person, table=msgspec.json.encode(table).decode())


def seal(file: UploadedFile, person: Person) -> str:
    """Gives the text that finds the file and decrypts it."""
    key = Fernet.generate_key()
    sealed = Fernet(key).encrypt(zlib.compress(msgspec.msgpack.encode(file), level=1))
    return f"{_store(person, file=sealed.decode())}.{key.decode()}"


def unseal(text: str, person: Person) -> UploadedFile | None:
    row, _, key = text.partition(".")
    if not re.fullmatch("[a-z0-9]{32}", row) or (store := SessionStore(row)).get("importer") != person.pk:
        return None
    try:
        return msgspec.msgpack.decode(zlib.decompress(Fernet(key).decrypt(store.get("file", ""))), type=UploadedFile)
    except (InvalidToken, ValueError):
        return None


def fetch(key: str, person: Person) -> Table | None:
    store = SessionStore(key)
    if store.get("importer") != person.pk or "table" not in store:
        return None
    table = msgspec.json.decode(store["table"], type=Table)
    for row in table.rows:
        row.values = {name: tuple(value) if isinstance(value, list) else value for name, value in row.values.items()}
        if row.values.get("budget"):
            row.values["budget"] = Decimal(row.values["budget"])
    return table


def discard(key: str) -> None:
    """Takes what `keep` or `seal` gave."""
    SessionStore(key.partition(".")[0]).delete()


def _store(person: Person, **values: str) -> str:
    SessionStore.clear_expired()
    store = SessionStore()
    store.update({"importer": person.pk, **values})
    store.set_expiry(KEPT_MINUTES * 60)
    store.create()
    return str(store.session_key)
