"""The one lock that orders all writers, and how an urgent writer takes it from the others.

Nobody waits in PostgreSQL's queue for long at a time. A live process asks again, and a frozen one drops out.
"""

import time

from django.conf import settings
from django.db import connection

#: Above 32 bits, and so apart from the locks of `try_advisory_lock`.
WRITERS_LOCK = 0x53_41_4C_54_45_52_4E

#: The longest single wait for this lock or a row's. The urgent one is enough for most writers to finish.
LOCK_TIMEOUT_MS = 5000
URGENT_LOCK_TIMEOUT_MS = 150
#: An urgent writer is pre-empted only when it has been silent for this long.
FROZEN_SECONDS = 1

_URGENT = "saltern: urgent"
_SETTINGS = """
    set_config('idle_in_transaction_session_timeout', %(idle)s, true), set_config('lock_timeout', %(wait)s, true),
    set_config('application_name', %(name)s, true)
"""
_OURS = "datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"
_FROZEN = "state = 'idle in transaction' AND state_change < clock_timestamp() - make_interval(secs => %(frozen)s)"
# Those in the queue go first, or one of them would get the lock. Cancelling leaves them their connections.
_PREEMPT = f"""
    SELECT count(CASE WHEN granted THEN pg_terminate_backend(pid) ELSE pg_cancel_backend(pid) END) FROM (
        SELECT pid, granted FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = %(lock)s
            AND {_OURS} AND (application_name <> %(name)s OR {_FROZEN})
        ORDER BY granted
    ) AS in_the_way
"""  # noqa: S608


def acquire(*, urgent: bool, preempt: bool = False) -> str:
    """Hold the lock until the transaction ends, and return the transaction's id."""
    values: dict[str, str | float] = {
        "lock": WRITERS_LOCK,
        "idle": f"{settings.WRITER_IDLE_SECONDS}s",
        "wait": str(URGENT_LOCK_TIMEOUT_MS if urgent else LOCK_TIMEOUT_MS),
        "name": _URGENT if urgent else "saltern: writer",
        "frozen": FROZEN_SECONDS,
    }
    # One statement, so that this writer is in the queue before those that it removes can return.
    preempting = [f"({_PREEMPT})"] if preempt else []
    steps = [_SETTINGS, *preempting, "pg_advisory_xact_lock(%(lock)s)", "pg_current_xact_id()::text"]
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(steps)}", values)
        return cursor.fetchone()[-1]


def end_frozen_transactions() -> None:
    """Free the rows that a frozen process has locked without this lock, as heartbeats and back-offs do."""
    frozen = f"FROM pg_stat_activity WHERE {_OURS} AND backend_xid IS NOT NULL AND {_FROZEN}"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_terminate_backend(pid) {frozen}", {"frozen": FROZEN_SECONDS})


def has_committed(transaction_id: str) -> bool:
    """A connection that ends during a commit does not say whether the commit was made."""
    with connection.cursor() as cursor:
        while True:
            cursor.execute("SELECT pg_xact_status(%s::xid8)", [transaction_id])
            if (status := cursor.fetchone()[0]) != "in progress":
                return status == "committed"
            time.sleep(0.05)
