"""Reconcilers are the Celery tasks that advance due rows. A message only wakes one, so it may be lost or doubled."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from celery import current_app
from celery.signals import task_prerun
from django.conf import settings
from django.db import close_old_connections, connection
from kombu.exceptions import OperationalError
from redis import RedisError

logger = logging.getLogger(__name__)

_put_off: ContextVar[Event | None] = ContextVar("put_off_waking", default=None)


def wake() -> None:
    """Have every reconciler look at what was just committed. Without a broker, the next sweep finds it."""
    if (put_off := _put_off.get()) is not None:
        put_off.set()
        return
    try:
        for name in settings.RECONCILERS:
            current_app.send_task(name, expires=settings.SWEEP_SECONDS * 5, retry=False)
    except (OperationalError, RedisError, OSError):
        logger.warning("The broker cannot be reached. The change is saved, and the next sweep will find it.")


@contextmanager
def one_waking() -> Iterator[None]:
    """For a few commits in quick succession: wake the reconcilers once, after the last."""
    put_off = Event()
    token = _put_off.set(put_off)
    try:
        yield
    finally:
        _put_off.reset(token)
        if put_off.is_set():
            wake()


@task_prerun.connect
def _check_connection(**_: object) -> None:
    """Workers keep their connections, and Celery would go on using one that a restart of PostgreSQL has closed."""
    close_old_connections()


@contextmanager
def alone(name: str) -> Iterator[bool]:
    """Whether this is the only run of `name` among all workers. PostgreSQL frees the lock if the holder dies."""
    key = zlib.crc32(name.encode())
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(%s)", [key])
        (held,) = cursor.fetchone()
    try:
        yield held
    finally:
        if held:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [key])
