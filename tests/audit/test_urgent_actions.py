"""Who gets the writers' lock. A frozen process is a thread that waits, or a connection that sends nothing."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import psycopg
import pytest
from django.db import connection

from audit import job_locks, writers_lock
from audit.actions import audited_transaction, record, update
from audit.errors import Conflict
from audit.job_locks import LockLost, try_advisory_lock
from audit.models import ChangeRecord
from audit.verification import verify_chain
from audit.writers_lock import WRITERS_LOCK
from portal.signin.admission import admit
from portal.signin.claims import Groups, Identity
from rotation.actions import emergencies, rotate
from rotation.actions.keys import add_delivery, stop_delivery
from tenants.actions import keys, lifecycle, people, servers
from tenants.discovery import Discovery
from tenants.models import Key, Person
from tests.cast import SETUP
from tests.polling import wait_for

pytestmark = pytest.mark.django_db(transaction=True)
WHY = {"actor": SETUP, "reason": "For a test"}


@pytest.fixture
def key(cast):
    return keys.issue_key(cast.tenant(), actor=cast.owner, name="leaked")[0]


@pytest.fixture
def in_thread():
    def run(action):
        try:
            return action()
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        yield lambda action: pool.submit(run, action)


@contextmanager
def frozen_after(sql, *values):
    with psycopg.connect(**connection.get_connection_params()) as frozen:
        frozen.execute(sql, values)
        yield frozen
        frozen.close()


def frozen_holder(name="a worker"):
    return frozen_after(
        "SELECT set_config('application_name', %s, true), pg_advisory_xact_lock(%s)", name, WRITERS_LOCK
    )


def is_alive(other):
    try:
        return bool(other.execute("SELECT 1"))
    except psycopg.OperationalError:
        return False


def queue_length():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database WHERE NOT granted")
        return cursor.fetchone()[0]


@pytest.mark.slow
def test_each_urgent_action_takes_the_lock_from_a_frozen_holder(cast, key):
    delivery = add_delivery(key.tenant, actor=cast.owner, name="batch", every_days=7, grace_hours=2)
    replaced = keys.issue_key(key.tenant, actor=cast.owner, name="replaced")[0]
    for action in (
        lambda: keys.revoke_key(key, **WHY),
        lambda: keys.replace_key(replaced, grace=timedelta(0), **WHY),
        lambda: keys.revoke_all_keys(key.tenant, **WHY),
        lambda: stop_delivery(delivery, **WHY),
        lambda: people.grant_roles(cast.auditor, roles=[], **WHY),
        lambda: people.deactivate(cast.member, **WHY),
        lambda: emergencies.declare(**WHY),
        lambda: rotate(key.tenant, emergency=True, **WHY),
        lambda: lifecycle.suspend_tenant(key.tenant, **WHY),
    ):
        with frozen_holder() as holder:
            action()
            assert not is_alive(holder)
    assert (cast.config().tenants[0].state, cast.config().tenants[0].keys) == ("suspended", [])


@pytest.mark.slow
def test_a_revocation_passes_the_holder_and_the_queue_who_then_each_commit_once(cast, key, in_thread, monkeypatch):
    monkeypatch.setattr(writers_lock, "LOCK_TIMEOUT_MS", 60_000)
    holding, thawed = threading.Event(), threading.Event()

    @audited_transaction
    def rename_and_freeze(person):
        if changed := update(person, name="Renamed"):
            record(SETUP, "person.updated", person, **changed)
        holding.set()
        assert thawed.wait(60)

    writers = [in_thread(lambda: rename_and_freeze(cast.owner))]
    assert holding.wait(60)
    writers += [in_thread(lambda who=who: rename_and_freeze(who)) for who in (cast.member, cast.auditor)]
    wait_for(lambda: queue_length() == 2)
    keys.revoke_key(key, **WHY)
    assert ChangeRecord.objects.first().action == "key.revoked"
    thawed.set()
    for writer in writers:
        writer.result()
    assert Person.objects.filter(name="Renamed").count() == 3
    assert ChangeRecord.objects.filter(action="person.updated").count() == 3
    assert verify_chain().ok


@pytest.mark.slow
def test_a_frozen_urgent_writer_and_a_frozen_holder_of_the_row_give_way_too(key, monkeypatch):
    monkeypatch.setattr(writers_lock, "FROZEN_SECONDS", 0)
    with frozen_holder("saltern: urgent"), frozen_after("UPDATE tenants_key SET last_used_at = now()"):
        keys.revoke_key(key, **WHY)
    assert Key.objects.get().revoked_at


@pytest.mark.slow
def test_an_urgent_writer_that_is_at_work_is_waited_for(key, in_thread, monkeypatch):
    monkeypatch.setattr(writers_lock, "FROZEN_SECONDS", 600)
    tries, acquire = [], writers_lock.acquire
    monkeypatch.setattr(writers_lock, "acquire", lambda **how: tries.append(how) or acquire(**how))
    with frozen_holder("saltern: urgent") as holder:
        revocation = in_thread(lambda: keys.revoke_key(key, **WHY))
        wait_for(lambda: len(tries) > 2)
        assert is_alive(holder)
    revocation.result()


@pytest.mark.slow
def test_a_replacement_with_a_grace_period_waits_its_turn(key, in_thread):
    with frozen_holder() as holder:
        replacement = in_thread(lambda: keys.replace_key(key, grace=timedelta(hours=1), **WHY))
        wait_for(lambda: queue_length() == 1)
        assert is_alive(holder)
    replacement.result()


@pytest.mark.slow
def test_an_urgent_call_that_is_refused_undoes_nobodys_work(key):
    keys.revoke_key(key, **WHY)
    with frozen_holder() as holder:
        with pytest.raises(Conflict, match="already revoked"):
            keys.revoke_key(key, **WHY)
        assert is_alive(holder)


@pytest.mark.slow
def test_a_revocation_from_a_page_takes_the_lock_too(cast, key):
    browser = cast.browser(cast.owner)
    with frozen_holder():
        assert browser.post(f"/keys/{key.pk}/revoke/", {"reason": "It leaked"}).status_code == 302
    assert Key.objects.get().revoked_at


def test_a_commit_whose_answer_is_lost_is_not_made_twice(cast, monkeypatch):
    def commit_and_lose_the_connection():
        monkeypatch.undo()
        connection.connection.commit()
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(connection, "_commit", commit_and_lose_the_connection)
    change = audited_transaction(record)(SETUP, "test.written", cast.owner)
    assert list(ChangeRecord.objects.filter(action="test.written")) == [change]


def test_a_sign_in_and_a_discovery_take_the_lock_only_for_a_change(cast, monkeypatch):
    def both(name, version):
        admit(Identity(issuer="https://id", subject="1", address=cast.owner.email, name=name, groups=Groups()))
        found = Discovery(version, True, {"chat": 8192, "large": 8192})
        servers.accept_discovery(cast.server, found, actor=SETUP)

    both("Owner", "0.32.0")
    taken, acquire, before = [], writers_lock.acquire, cast.server.discovered_at
    monkeypatch.setattr(writers_lock, "acquire", lambda **how: taken.append(how) or acquire(**how))
    both("Owner", "0.32.0")
    assert not taken
    assert cast.server.listed_endpoints[0].discovered_at > before
    both("Married name", "0.33.0")
    assert len(taken) == 2
    assert (Person.objects.get(pk=cast.owner.pk).name, cast.server.version) == ("Married name", "0.33.0")


WORKER = """
import sys, django
from django.conf import settings
settings.configure(DATABASES={"default": eval(sys.argv[1])}, JOB_LOCK_SECONDS=2)
from audit.job_locks import try_advisory_lock
with try_advisory_lock("a job") as held:
    print(held, flush=True)
    input()
"""


def is_free(name="a job"):
    with try_advisory_lock(name) as held:
        return held


@pytest.mark.slow
def test_a_frozen_workers_job_passes_to_another():
    command = [sys.executable, "-c", WORKER, repr(connection.settings_dict)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stdout.readline() == "True\n"
            os.kill(worker.pid, signal.SIGSTOP)
            wait_for(is_free)
        finally:
            worker.kill()


def test_a_long_job_keeps_its_lock_alive_and_from_other_threads(settings, monkeypatch, in_thread):
    pings, ping = [], job_locks._Session.ping
    settings.JOB_LOCK_SECONDS = 0.05
    monkeypatch.setattr(job_locks, "_session", None)
    monkeypatch.setattr(job_locks._Session, "ping", lambda self: pings.append(self) or ping(self))
    ask = job_locks._Session.ask  # The timeout itself is left out, which a busy machine would reach.
    monkeypatch.setattr(job_locks._Session, "ask", lambda self, sql, *v: "timeout" in sql or ask(self, sql, *v))
    with try_advisory_lock("a job") as held:
        wait_for(lambda: len(pings) > 5)
        assert (held, in_thread(is_free).result()) == (True, False)
    assert is_free()
    job_locks._session.connection.close()


@pytest.mark.slow
def test_a_job_that_has_lost_its_lock_writes_no_more(key):
    with try_advisory_lock("a job"):
        pid = job_locks._session.connection.info.backend_pid
        connection.cursor().execute("SELECT pg_terminate_backend(%s, 60000)", [pid])
        with pytest.raises(LockLost, match="a job"):
            keys.revoke_key(key, **WHY)
    assert is_free()
