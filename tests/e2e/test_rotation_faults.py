"""Rotations, keys and offboarding on a stack of their own, with two replicas, while its processes are taken away."""

import os
import subprocess
import threading
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import psycopg
import pytest
import redis
from celery import Celery

from audit.writers_lock import WRITERS_LOCK
from simulator import serve_in_thread
from tests.e2e.stack import ROOT, SALTERN
from tests.polling import wait_for

BARRIER = 4242


@pytest.fixture(scope="module")
def upstream():
    with serve_in_thread(record=True) as simulator:
        del simulator.models[1:]
        yield simulator


@pytest.fixture(scope="module")
def site(own_stack, upstream):
    timing = {"ROTATION_GRACE_SECONDS": "0", "ROTATION_STAGGER_SECONDS": "0", "VAULT_TIMEOUT": "2"}
    flags = ("--gateways", "2", "--no-examples", "--upstream", upstream.url, "--upstream-engines", "1")
    with own_stack(*flags, env={f"SALTERN_{name}": value for name, value in timing.items()}) as stack:
        yield stack.start()


@pytest.fixture(scope="module")
def tenants(site):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda _: site.onboard(), range(5)))


def rotate(site, tenant):
    return site.api("security").post(f"tenants/{tenant.slug}/rotations/", reason="Routine")["id"]


def rotation(site, pk):
    return site.api("auditor").get(f"rotations/{pk}/")


def finish(site, *pks):
    for pk in pks:
        wait_for(lambda pk=pk: rotation(site, pk)["status"] == "completed", "a rotation")


def salts_sent(upstream, tenant):
    """The salt that the server gets from each replica."""
    prompt = uuid.uuid4().hex
    assert all(tenant.chat(prompt, gateway=index).ok for index in range(2))
    return [each.body["cache_salt"] for each in list(upstream.requests) if prompt in str(each.body)]


def in_vault(site):
    """The paths under salts/ that still hold a value, each of them written once."""
    kv, held = site.vault.secrets.kv.v2, set()
    for name in kv.list_secrets("salts", mount_point="saltern")["data"]["keys"]:
        if name != "probes/":
            (version,) = kv.read_secret_metadata(f"salts/{name}", mount_point="saltern")["data"]["versions"].values()
            held |= set() if version["destroyed"] else {f"salts/{name}"}
    return held


def assert_one_salt_each(site, upstream, tenant):
    entries = site.api("gateway").get("gateway/config/")["tenants"]
    paths = {entry["salt"]["path"] for entry in entries} - {None}
    assert in_vault(site) == {path for path in paths if not path.startswith("salts/probes/")}
    assert salts_sent(upstream, tenant) == [site.salt_of(tenant.slug)] * 2
    assert site.api("auditor").get("changes/verify/")["ok"]


def story(site, tenant, pk):
    changes = site.api("auditor").list("changes/", tenant=tenant.slug)
    return [change["action"].removeprefix("rotation.") for change in reversed(changes) if pk[:8] in change["subject"]]


@contextmanager
def commits_held(site):
    """While this connection holds the lock named after an action, a transaction that records it waits uncommitted."""
    with psycopg.connect(site.ready["database_url"], autocommit=True) as database:
        database.execute(f"""
            CREATE FUNCTION barrier() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM pg_advisory_xact_lock_shared({BARRIER}, hashtext(NEW.action)); RETURN NEW; END $$;
            CREATE TRIGGER barrier BEFORE INSERT ON audit_changerecord FOR EACH ROW EXECUTE FUNCTION barrier()""")
        try:
            yield database
        finally:
            database.execute("SELECT pg_advisory_unlock_all()")
            database.execute("DROP FUNCTION barrier CASCADE")


@contextmanager
def worker_away(site):
    """Frozen between two transactions: inside one it would keep the writers' lock from the test's requests."""
    with psycopg.connect(site.ready["database_url"], autocommit=True) as database:
        while True:
            with site.paused("worker"):
                if database.execute("SELECT pg_try_advisory_xact_lock(%s)", [WRITERS_LOCK]).fetchone()[0]:
                    yield
                    return


def test_a_crash_at_each_state_boundary_ends_in_one_salt(site, upstream, tenants):
    tenant, stages = tenants[0], ["pending", "stored", "published", "live", "completed"]
    waiting = f"SELECT 1 FROM pg_locks WHERE classid = {BARRIER} AND objid = hashtext(%s)::oid AND NOT granted"
    with commits_held(site) as database:
        for stage in stages[1:]:
            database.execute(f"SELECT pg_advisory_lock({BARRIER}, hashtext(%s))", [f"rotation.{stage}"])
        pk = rotate(site, tenant)
        for before, stage in pairwise(stages):
            action = [f"rotation.{stage}"]
            wait_for(lambda action=action: database.execute(waiting, action).fetchone(), stage)
            site.kill("worker")
            assert rotation(site, pk)["status"] == before
            assert tenant.chat().ok
            # The dead worker's transaction now finds nobody to commit it. The next worker makes the step again.
            database.execute(f"SELECT pg_advisory_unlock({BARRIER}, hashtext(%s))", action)
        finish(site, pk)
    assert story(site, tenant, pk) == ["requested", *stages[1:]]
    assert_one_salt_each(site, upstream, tenant)


def test_two_beats_and_doubled_tasks_start_a_planned_rotation_once(site, upstream, tenants, tmp_path):
    tenant, settings, ready = tenants[1], site.secrets["settings.worker"], tmp_path / "ready"
    security, planned = site.api("security"), f"tenants/{tenants[1].slug}/rotation-plan/"
    beat = subprocess.Popen([*SALTERN, "beat", "--ready-file", ready], cwd=ROOT, env=os.environ | settings)
    try:
        wait_for(ready.exists, "the second beat")

        def plan():
            soon = datetime.now(UTC) + timedelta(seconds=2)
            return security.request("POST", f"{planned}one-offs/", json={"at": soon.isoformat(), "reason": "Once"}).ok

        wait_for(plan, "a one-off date that is still ahead when it arrives")
        with Celery(broker=settings["SALTERN_BROKER_URL"], set_as_current=False) as broker:

            def completed():
                for task in ("follow_schedules", "advance_rotations") * 2:
                    broker.send_task(f"rotation.tasks.{task}", queue="default")
                return security.list(f"tenants/{tenant.slug}/rotations/", status="completed", kind="routine")

            (done,) = wait_for(completed, "the planned rotation")
    finally:
        beat.kill()
        beat.wait()
    wait_for(lambda: security.get(planned)["runs"], "the next plan")
    assert not any(run["one_off"] for run in security.get(planned)["runs"])
    assert [each["id"] for each in security.list(f"tenants/{tenant.slug}/rotations/", kind="routine")] == [done["id"]]
    assert story(site, tenant, done["id"]) == ["requested", "stored", "published", "live", "completed"]
    assert_one_salt_each(site, upstream, tenant)


def test_a_flushed_broker_loses_no_rotation(site, upstream, tenants):
    with worker_away(site), redis.Redis.from_url(site.secrets["settings.worker"]["SALTERN_BROKER_URL"]) as broker:
        pk = rotate(site, tenants[2])
        assert broker.dbsize() > 0
        broker.flushdb()
    finish(site, pk)
    assert_one_salt_each(site, upstream, tenants[2])


def test_a_sealed_vault_delays_a_rotation_but_not_an_emergency(site, upstream, tenants):
    patient, struck = tenants[3:]
    kept, leaked = site.salt_of(patient.slug), site.salt_of(struck.slug)
    site.vault.sys.seal()
    try:
        routine = rotate(site, patient)
        urgent = site.api("security").post(f"tenants/{struck.slug}/rotations/", reason="Leaked", emergency=True)["id"]
        wait_for(lambda: "Vault is sealed" in rotation(site, routine)["error"], "the cause")
        wait_for(lambda: leaked not in salts_sent(upstream, struck), "both replicas to drop the leaked salt")
        assert salts_sent(upstream, patient) == [kept] * 2
    finally:
        site.vault.sys.submit_unseal_key(site.secrets["vault"]["unseal_key"])
    finish(site, routine, urgent)
    assert_one_salt_each(site, upstream, patient)
    assert_one_salt_each(site, upstream, struck)


def test_no_request_fails_or_goes_unsalted_through_twenty_rotations_and_four_outages(site, upstream, tenants):
    outcomes, stop, marker = [], threading.Event(), uuid.uuid4().hex

    def call_steadily(gateway):
        while not stop.wait(0.05):
            for tenant in tenants:
                outcomes.append(tenant.chat(f"{marker} {tenant.slug}", gateway=gateway, cache_salt="mine").status_code)

    def let_traffic_pass(requests):
        enough = len(outcomes) + requests
        wait_for(lambda: len(outcomes) >= enough or any(caller.done() for caller in callers), "traffic")

    with ThreadPoolExecutor(2 + len(tenants)) as threads:
        callers = [threads.submit(call_steadily, gateway) for gateway in range(2)]

        def rotate_all():
            return list(threads.map(lambda tenant: rotate(site, tenant), tenants))

        try:
            let_traffic_pass(20)
            for outage in (worker_away(site), site.paused("redis"), site.paused("vault")):
                with outage:
                    pks = rotate_all()
                    let_traffic_pass(100)
                finish(site, *pks)
                let_traffic_pass(20)
            # Only the portal can take the requests, so the worker gets them once the portal has gone.
            with ExitStack() as portal_away:
                with worker_away(site):
                    pks = rotate_all()
                    portal_away.enter_context(site.paused("web"))
                let_traffic_pass(100)
            finish(site, *pks)
            let_traffic_pass(20)
        finally:
            stop.set()
    for caller in callers:
        caller.result()

    sent = [each.body for each in list(upstream.requests) if marker in str(each.body)]
    assert (set(outcomes), len(sent)) == ({200}, len(outcomes))
    users = defaultdict(set)
    for body in sent:
        users[body.get("cache_salt")].add(body["messages"][0]["content"])
    assert all(salt and len(salt) >= 43 and len(prompts) == 1 for salt, prompts in users.items())
    assert len(users) == len(tenants) + 20
    assert_one_salt_each(site, upstream, tenants[0])


def test_a_replaced_key_outlasts_a_restart_with_its_spend_and_stops_with_its_tenant(site, tenants):
    tenant, owner, operator = tenants[0], site.api("owner"), site.api("operator")

    def issued(reply):
        key = replace(tenant, key=reply["secret"], key_id=reply["id"])
        wait_for(lambda: key.statuses() == [200, 200], "a new key")
        return key

    def successor(key, seconds):
        return issued(owner.post(f"keys/{key.key_id}/replace/", reason="It is due", grace_seconds=seconds))

    (model,) = [model for model in operator.list("models/") if model["name"] == tenant.model]
    operator.patch(f"models/{model['id']}/", reason="A thousandth a token", prompt_price="1000")
    capped = issued(owner.post(f"tenants/{tenant.slug}/keys/", name="capped", budget="0.05"))
    wait_for(lambda: capped.chat().status_code == 429, "the key's budget to run out")
    spent = wait_for(lambda: float(owner.get(f"tenants/{tenant.slug}/usage/")["cost"]), "the ledger")
    new, after_capped = successor(tenant, 3600), successor(capped, 2)

    site.restart("gateway-1")
    assert tenant.statuses() + new.statuses() == [200] * 4
    wait_for(lambda: capped.statuses() == [401, 401], "the short grace period to end")
    assert after_capped.chat().status_code == 429
    assert float(owner.get(f"tenants/{tenant.slug}/usage/")["cost"]) >= spent

    site.api("security").post(f"tenants/{tenant.slug}/suspend/", reason="Under review")
    wait_for(lambda: tenant.statuses() + new.statuses() == [403] * 4, "both keys to stop")


def test_both_sides_get_new_salts_when_one_leaves_a_shared_cache(site, upstream, tenants):
    (stays, leaves), operator, owner = tenants[1:3], site.api("operator"), site.api("owner")

    def change(tenant, **terms):
        operator.patch(f"tenants/{tenant.slug}/", reason="Agreed", **terms)
        if owner.request("GET", f"tenants/{tenant.slug}/request/").ok:
            owner.post(f"tenants/{tenant.slug}/approve/", reason="Agreed")
            site.api("security").post(f"tenants/{tenant.slug}/confirm-isolation/", reason="Agreed")
        for asked in owner.list(f"tenants/{stays.slug}/sharing-requests/"):
            owner.post(f"tenants/{stays.slug}/sharing-requests/{asked['id']}/agree/", reason="Agreed")

    def settled():
        def at_rest():
            entries = site.api("gateway").get("gateway/config/")["tenants"]
            stored = all(entry["salt"]["path"] for entry in entries if entry["slug"] in (stays.slug, leaves.slug))
            return stored and not operator.list("rotations/", status="open")

        wait_for(at_rest, "the new salts")
        return [set(salts_sent(upstream, tenant)) for tenant in (stays, leaves)]

    operator.post("groups/", name="pair")
    change(stays, group="pair")
    change(leaves, group="pair")
    shared, also_shared = settled()
    assert shared == also_shared
    change(leaves, cache_scope="tenant")
    assert len(shared.union(*settled())) == 3
    assert_one_salt_each(site, upstream, stays)


def test_offboarding_is_incomplete_until_an_unreachable_replica_confirms(site, tenants):
    tenant, operator = tenants[4], site.api("operator")

    def undone():
        steps = operator.get(f"tenants/{tenant.slug}/")["checklist"]
        return [step["detail"] for step in steps if not step["done"]]

    with site.paused("gateway-2"):
        operator.post(f"tenants/{tenant.slug}/offboard/", reason="The project ended")
        wait_for(lambda: undone() == ["Waiting for local-2 to confirm the removal."], "all but the silent replica")
        assert tenant.chat(gateway=0).status_code == 401
    wait_for(lambda: not undone(), "the offboarding")
    assert tenant.statuses() == [401, 401]
