"""Reconcilers are the Celery tasks that advance due rows. A message only wakes one, so it may be lost or doubled."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from celery import current_app
from django.conf import settings
from django.db import connection
from kombu.exceptions import OperationalError
from redis import RedisError

logger = logging.getLogger(__name__)


def wake() -> None:
    """Have every reconciler look at what was just committed. Without a broker, the next sweep finds it."""
    try:
        for name in settings.RECONCILERS:
            current_app.send_task(name, expires=settings.SWEEP_SECONDS * 5, retry=False)
    except (OperationalError, RedisError, OSError):
        logger.warning("The broker cannot be reached. The change is saved, and the next sweep will find it.")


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
