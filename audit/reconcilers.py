"""Reconcilers are the Celery tasks that advance due rows. A message only wakes one, so it may be lost or doubled.

Three things wake one: a commit on one of its topics, the time that its last run asked for, and a rare sweep.
`settings.RECONCILERS` lists the topics and the sweeps.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import wraps
from typing import Any

from celery import current_app, shared_task
from celery.signals import task_prerun
from django.conf import settings
from django.db import close_old_connections, connection, transaction
from django.db.models import Expression, Min, Model, QuerySet
from django.utils import timezone
from kombu.exceptions import OperationalError
from redis import RedisError

from audit.job_locks import try_advisory_lock
from audit.retries import Backoff

logger = logging.getLogger(__name__)

#: The pause before the next run while rows are overdue.
POLL_SECONDS = 3
AFTER_AN_ERROR = Backoff(first=POLL_SECONDS, longest=60)
#: The pause when another run held the lock, and may have read its rows before the commit that sent this message.
BUSY_SECONDS = 0.5


class _Unsent(threading.local):
    def __init__(self) -> None:
        self.topics: set[str | None] = set()
        self.batching = False


_unsent = _Unsent()
#: A run in this process repeats at once if a message came while it held the lock.
_found_busy: set[str] = set()
_timers: dict[str, tuple[float, threading.Timer]] = {}
_timers_lock = threading.Lock()


def reconciler(lock: str = "") -> Callable[[Callable[[], datetime | None]], Any]:
    """Make a task of a function that returns when it next has work, if it knows. With `lock`, one runs at a time."""

    def declare(job: Callable[[], datetime | None]) -> Any:
        failures = 0

        @shared_task
        @wraps(job)
        def task() -> None:
            nonlocal failures
            name = f"{job.__module__}.{job.__name__}"
            try:
                with try_advisory_lock(lock) if lock else nullcontext(True) as held:
                    if not held:
                        _found_busy.add(name)
                        return _wake_later(name, BUSY_SECONDS)
                    _found_busy.discard(name)
                    due = job()
            except Exception:
                failures += 1
                _wake_later(name, AFTER_AN_ERROR.pause(failures).total_seconds())
                raise
            failures = 0
            if name in _found_busy:
                _wake_later(name, 0)
            elif due:
                seconds = (due - timezone.now()).total_seconds()
                _wake_later(name, seconds if seconds > 0 else POLL_SECONDS)

        return task

    return declare


def earliest(rows: QuerySet[Any], due: str | Expression) -> datetime | None:
    return rows.aggregate(earliest=Min(due))["earliest"]


def wake_on_commit(*changed: type[Model]) -> None:
    """A topic is a model's name. Recording a change calls this for its subject; other writes call it themselves."""
    _unsent.topics.update(model._meta.model_name for model in changed)
    transaction.on_commit(_send_unsent, robust=True)


@contextmanager
def batched_wakeups() -> Iterator[None]:
    """For a few commits in quick succession: wake each reconciler once, after the last."""
    outer, _unsent.batching = _unsent.batching, True
    try:
        yield
    finally:
        _unsent.batching = outer
        if _unsent.topics and not connection.in_atomic_block:
            _send_unsent()


def wake(*names: str) -> None:
    """Wake these reconcilers, or without names all of them."""
    try:
        for name in names or settings.RECONCILERS:
            current_app.send_task(name, expires=settings.SWEEP_SECONDS, retry=False)
    except (OperationalError, RedisError, OSError):
        logger.warning("The broker cannot be reached. Changes are saved, and workers find them when it is back.")


def _send_unsent() -> None:
    if not _unsent.batching:
        topics, _unsent.topics = _unsent.topics, set()
        if names := [name for name, job in settings.RECONCILERS.items() if topics.intersection(job.topics.split())]:
            wake(*names)


def _wake_later(name: str, seconds: float) -> None:
    """One timer for each reconciler: the earliest, since that run will ask again. A worker's start wakes them all."""
    if seconds > settings.SWEEP_SECONDS:
        return
    with _timers_lock:
        now = time.monotonic()
        if name in _timers:
            due, timer = _timers[name]
            if now < due <= now + seconds:
                return
            if now < due:
                timer.cancel()
        timer = threading.Timer(seconds, wake, [name])
        timer.daemon = True
        timer.start()
        _timers[name] = now + seconds, timer


@task_prerun.connect
def _check_connection(**_: object) -> None:
    """Workers keep their connections, and Celery would go on using one that a restart of PostgreSQL has closed."""
    close_old_connections()
