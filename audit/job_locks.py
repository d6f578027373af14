"""Locks that keep a job to one worker, and pass it to another when that worker dies or freezes.

They are advisory locks on a connection of their own, which a thread keeps pinging. PostgreSQL ends that session when
the pings stop. So a job may run for as long as its process lives, and outlasts being pre-empted as a writer.
"""

import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import psycopg
from django.conf import settings
from django.db import connection


class LockLost(Exception):
    """Another worker may have taken the job over."""


class _Session:
    def __init__(self) -> None:
        self.connection = psycopg.connect(**connection.get_connection_params(), autocommit=True)
        #: PostgreSQL would grant a session the same lock twice, and this one serves all threads.
        self.keys: set[int] = set()
        self.ask("SELECT set_config('idle_session_timeout', %s, false)", f"{settings.JOB_LOCK_SECONDS}s")
        threading.Thread(target=self._keep_alive, name="job locks", daemon=True).start()

    def ask(self, sql: str, *values: Any) -> Any:
        (answer,) = self.connection.execute(sql, values).fetchall()[0]
        return answer

    def ping(self) -> bool:
        with suppress(psycopg.OperationalError):
            return self.ask("SELECT true")
        self.connection.close()
        return False

    def _keep_alive(self) -> None:
        while self.ping():
            time.sleep(settings.JOB_LOCK_SECONDS / 5)


_session: _Session | None = None
_mutex = threading.Lock()
_held: ContextVar[tuple[str, _Session] | None] = ContextVar("job_lock", default=None)


@contextmanager
def try_advisory_lock(name: str) -> Iterator[bool]:
    """Whether this is the only holder of `name` among all workers and threads."""
    key = zlib.crc32(name.encode())
    if (session := _try_lock(key)) is None:
        yield False
        return
    token = _held.set(_held.get() or (name, session))
    try:
        yield True
    finally:
        _held.reset(token)
        with _mutex, suppress(psycopg.OperationalError):
            session.keys.remove(key)
            session.ask("SELECT pg_advisory_unlock(%s)", key)


def require_job_lock() -> None:
    """Stop a job that thaws after its lock has passed on. Every action calls this before it writes."""
    if (held := _held.get()) and not held[1].ping():
        raise LockLost(f"This worker lost the lock of the job “{held[0]}”, so it stops. The job starts again.")


def _try_lock(key: int) -> _Session | None:
    global _session
    with _mutex:
        if _session is None or not _session.ping():
            _session = _Session()
        if key in _session.keys or not _session.ask("SELECT pg_try_advisory_lock(%s)", key):
            return None
        _session.keys.add(key)
        return _session
