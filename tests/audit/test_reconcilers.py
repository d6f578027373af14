from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta
from queue import Queue
from threading import current_thread, main_thread
from zlib import crc32

import psycopg
import pytest
from django.apps import apps
from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from audit import reconcilers
from audit.tasks import resend_wakeups
from portal.celery import app
from rotation.actions import rotate
from tenants.actions import keys, lifecycle
from tenants.models import Server, Tenant


@pytest.fixture
def woken(db, monkeypatch, django_capture_on_commit_callbacks):
    """Runs something as if it committed, and gives the last word of each job that was woken."""

    def run(change):
        sent = []
        reconcilers._unsent.topics.clear()

        def send(name, **_):
            if current_thread() is main_thread():  # Not the timers that earlier tests left.
                sent.append(name.rpartition(".")[2])

        monkeypatch.setattr(app, "send_task", send)
        with django_capture_on_commit_callbacks(execute=True):
            change()
        return sent

    return run


@pytest.fixture
def asked(monkeypatch):
    """The seconds after which each run asked for the next."""
    seconds = []
    monkeypatch.setattr(reconcilers, "_wake_later", lambda name, after: seconds.append(after))
    return seconds


@reconcilers.reconciler(lock="test")
def job():
    return timezone.now() + timedelta(seconds=job.ahead)


def test_every_job_is_a_task_and_every_topic_is_a_model():
    app.loader.import_default_modules()
    assert set(settings.RECONCILERS) <= set(app.tasks)
    topics = {topic for each in settings.RECONCILERS.values() for topic in each.topics.split()}
    assert topics <= {model._meta.model_name for model in apps.get_models()}


def test_a_revocation_wakes_only_the_push_and_the_journal(cast, woken):
    key, _ = keys.issue_key(cast.tenant(), actor=cast.owner, name="batch")
    assert woken(lambda: keys.revoke_key(key, actor=cast.owner, reason="Leaked")) == ["push_config", "watch_history"]


def test_a_rotation_wakes_its_reconciler_once(cast, woken):
    tenant = cast.tenant()
    assert woken(lambda: rotate(tenant, actor=cast.security, reason="Due")).count("advance_rotations") == 1


def test_a_rolled_back_change_wakes_nothing(cast, woken):
    tenant = cast.tenant()

    def undone():
        with transaction.atomic():
            lifecycle.suspend_tenant(tenant, actor=cast.security, reason="Undone")
            transaction.set_rollback(True)

    assert woken(undone) == []


def test_a_batch_holds_its_wakeups_back(woken):
    def batch():
        with reconcilers.batched_wakeups():
            for model in (Tenant, Server, Tenant):
                reconcilers.wake_on_commit(model)

    sent = woken(batch)
    assert {"take_live", "discover_servers"} <= set(sent)
    assert len(sent) == len(set(sent))


def test_lost_messages_are_sent_again_only_after_a_change(cast, woken):
    woken(resend_wakeups)
    assert woken(resend_wakeups) == []
    cast.tenant()
    assert "advance_rotations" in woken(resend_wakeups)


def test_a_run_asks_for_the_next_when_its_rows_fall_due(db, asked):
    for job.ahead in (3600, -1):
        job()
    assert asked == [pytest.approx(3600, abs=600), reconcilers.POLL_SECONDS]


def test_a_run_that_fails_is_repeated_less_and_less_often_until_one_succeeds(db, asked):
    for job.ahead in (-1, *[None] * 7, -1, None):
        with pytest.raises(TypeError) if job.ahead is None else nullcontext():
            job()
    assert asked == [3, 3, 6, 12, 24, 48, 60, 60, 3, 3]


def test_a_message_that_finds_the_lock_held_is_not_lost(db, asked):
    with psycopg.connect(**connection.get_connection_params()) as other_worker:
        other_worker.execute("SELECT pg_advisory_lock(%s)", [crc32(b"test")])
        job()
    assert asked == [reconcilers.BUSY_SECONDS]


def test_a_run_repeats_at_once_if_a_message_came_during_it(db, asked):
    def another_thread():
        try:
            interrupted()
        finally:
            connection.close()

    @reconcilers.reconciler(lock="interrupted")
    def interrupted():
        with ThreadPoolExecutor() as threads:
            threads.submit(another_thread).result()

    interrupted()
    assert asked == [reconcilers.BUSY_SECONDS, 0]


def test_only_the_earliest_timer_is_kept(monkeypatch):
    sent = Queue()
    monkeypatch.setattr(reconcilers, "wake", sent.put)
    reconcilers._wake_later("timed", 200)
    _, first = reconcilers._timers["timed"]
    reconcilers._wake_later("timed", 250)
    assert reconcilers._timers["timed"][1] is first
    reconcilers._wake_later("timed", 0.01)
    assert first.finished.is_set()
    assert sent.get(timeout=60) == "timed"
