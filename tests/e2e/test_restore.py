"""Real backups restored under a running stack with two replicas, and a server's API key replaced under traffic."""

import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlsplit

import psycopg
import pytest
import requests

from portal.stack.state import State
from simulator import serve_in_thread
from tests.e2e.api import Api, LiveTenant
from tests.polling import wait_for

GATEWAYS = ("gateway-1", "gateway-2")


@pytest.fixture(scope="module")
def vllm():
    """The simulated vLLM, made to accept every key in `keys`, as vLLM does with several --api-key values."""
    keys = {b"old-key"}
    any_of_them = SimpleNamespace(compare_digest=lambda given, _: given in keys)
    with patch("simulator.app.secrets", any_of_them), serve_in_thread(key="old-key") as simulator:
        del simulator.models[1:]
        yield SimpleNamespace(url=simulator.url, keys=keys)


@pytest.fixture(scope="module")
def stack(own_stack, vllm):
    upstream = ("--upstream", vllm.url, "--upstream-key", "old-key", "--upstream-engines", "1")
    with own_stack("--gateways", "2", "--no-examples", *upstream) as stack:
        yield stack.start()


@pytest.fixture(scope="module")
def tenant(stack):
    return stack.onboard()


@pytest.fixture
def backups(stack, binaries, tmp_path):
    password, port = State(stack.state).password("postgres.postgres"), urlsplit(stack.ready["database_url"]).port
    server = f"postgresql://postgres:{password}@127.0.0.1:{port}"
    dump = tmp_path / "backup.dump"

    def take():
        subprocess.run([binaries.find("pg_dump"), "-Fc", "-f", dump, f"{server}/saltern"], check=True)

    def load():
        """Into a new database that later takes the old one's name, so the portal never sees half of it."""
        administer("CREATE DATABASE restored OWNER saltern")
        subprocess.run([binaries.find("pg_restore"), "-1", "-d", f"{server}/restored", dump], check=True)

    def switch():
        administer("DROP DATABASE saltern WITH (FORCE)")
        administer("ALTER DATABASE restored RENAME TO saltern")

    def administer(statement):
        with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
            admin.execute(statement)

    return SimpleNamespace(take=take, load=load, switch=switch)


def another_key(stack, tenant, name):
    key = stack.api("owner").post(f"tenants/{tenant.slug}/keys/", name=name)
    holder = LiveTenant(tenant.slug, key["secret"], key["id"], tenant.model, tenant.gateways)
    wait_for(lambda: holder.statuses() == [200, 200], "both replicas to accept the key")
    return holder


def revoke(stack, holder):
    stack.api("owner").post(f"keys/{holder.key_id}/revoke/", reason="It leaked")
    wait_for(lambda: holder.statuses() == [401, 401], "both replicas to refuse the key")


def wait_for_the_mark(stack):
    (newest,) = stack.api("auditor").get("changes/", page_size=1)["results"]

    def is_current():
        read = stack.vault.secrets.kv.v2.read_secret_version
        mark = read("marks/head", mount_point="saltern", raise_on_deleted_version=True)["data"]["data"]
        return datetime.fromisoformat(mark["at"]) >= datetime.fromisoformat(newest["at"])

    wait_for(is_current, "the worker to mark the newest change in Vault")


def salt_path(stack, tenant):
    published = stack.api("gateway").get("gateway/config/")["tenants"]
    return next(entry["salt"]["path"] for entry in published if entry["slug"] == tenant.slug)


def plan_of(stack, witnesses):
    def told():
        plan = stack.api("security").get("restore/")["plan"]
        return plan and sum(witness["has_told"] for witness in plan["witnesses"]) >= witnesses and plan

    return wait_for(told, "the restore to be noticed", ignoring=(AssertionError,))


def wait_until_current(stack):
    def are_current():
        return [replica["state"] for replica in stack.api("operator").list("replicas/")] == ["current"] * 2

    wait_for(are_current, "both replicas to apply the newest config")


@contextmanager
def traffic(holder):
    """Counts the statuses that both replicas give this key for as long as the block lasts."""
    seen, done = Counter(), threading.Event()

    def send():
        while not done.wait(0.02):
            for gateway in (0, 1):
                try:
                    seen[holder.chat(gateway=gateway).status_code] += 1
                except requests.RequestException:
                    seen["no answer"] += 1

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


def more_of(seen, status):
    before = seen[status]
    wait_for(lambda: seen[status] >= before + 6, f"more answers of {status}")


def test_a_servers_api_key_is_replaced_without_a_failed_request(stack, tenant, vllm):
    operator = stack.api("operator")
    (server,) = operator.list("servers/")
    path = f"servers/{server['name']}/"
    with traffic(tenant) as seen:
        more_of(seen, 200)
        vllm.keys.add(b"new-key")
        operator.post(path + "reconnect/", urls=server["urls"], api_key="new-key", reason="Yearly replacement")
        wait_for(lambda: operator.request("POST", path + "drop-previous-key/", json={"reason": "Done"}).ok)
        wait_until_current(stack)
        vllm.keys.remove(b"old-key")
        more_of(seen, 200)
    assert set(seen) == {200}


def test_a_key_revoked_after_the_backup_never_works_again(stack, tenant, backups):
    leaked, security = another_key(stack, tenant, "first"), stack.api("security")
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    token = stack.api("operator").post("tokens/", name="script", expires_at=tomorrow)
    old_salt = stack.salt_of(tenant.slug)
    backups.take()
    revoke(stack, leaked)
    stack.api("operator").post(f"tokens/{token['id']}/revoke/", reason="It leaked")
    rotation = security.post(f"tenants/{tenant.slug}/rotations/", reason="It leaked", emergency=True)
    backups.load()
    wait_for(lambda: security.get(f"rotations/{rotation['id']}/")["status"] == "completed")
    lost_salt = stack.salt_of(tenant.slug)
    wait_until_current(stack)

    with traffic(leaked) as refused:
        with traffic(tenant) as served:
            # A replica that got ahead of Vault's journal would cost every API token, this test's own included.
            with stack.paused(*GATEWAYS):
                wait_for_the_mark(stack)
                backups.switch()
            plan = plan_of(stack, witnesses=2)
            more_of(served, 200)
        assert {(step["kind"], step["change"].partition(";")[0]) for step in plan["steps"]} >= {
            ("Key", "Revoke"),
            ("Salt", "Give a new salt"),
        }
        wait_for(lambda: Api(stack.portal, token["secret"]).request("GET", "tenants/").status_code == 401)
        assert not security.get("changes/verify/")["ok"]

        # A replica that restarts reads its salts from Vault again, so the restored worker must have left them there.
        stack.restart("gateway-1")
        prompt = "A prompt that is long enough to be cached. " * 60
        tenant.cached_tokens(prompt, gateway=1)
        assert tenant.cached_tokens(prompt, gateway=0) > 0

        with traffic(tenant) as still_served:
            security.post("restore/reconcile/", reason="Last night's backup")
            wait_until_current(stack)
            wait_for(lambda: salt_path(stack, tenant), "a new salt")
            more_of(still_served, 200)
        stack.restart(*GATEWAYS)
        more_of(refused, 401)

    assert set(served) == set(still_served) == {200}
    assert set(refused) <= {401, "no answer"}
    assert stack.salt_of(tenant.slug) not in {old_salt, lost_salt}
    wait_for_the_mark(stack)
    assert security.get("changes/verify/")["ok"]


def test_fresh_replicas_get_no_config_from_a_restored_database(stack, tenant, backups):
    leaked = another_key(stack, tenant, "second")
    backups.take()
    revoke(stack, leaked)
    backups.load()
    wait_for_the_mark(stack)

    # With the worker held back as well, only the web process stands between the backup and the new replicas.
    with stack.paused("worker"), stack.paused(*GATEWAYS):
        backups.switch()
        for saved in stack.state.glob("gateways/*/config.sqlite"):
            saved.unlink()
        stack.kill(*GATEWAYS)
        wait_for(lambda: leaked.statuses() == [503, 503], ignoring=(requests.RequestException,))

    with traffic(leaked) as refused:
        plan = plan_of(stack, witnesses=1)
        assert [step["source"] for step in plan["steps"] if step["subject"].startswith("second ")] == ["Vault"]
        stack.api("security").post("restore/reconcile/", reason="Last night's backup", revision=plan["revision"])
        wait_for(lambda: tenant.statuses() == [200, 200], "the other key to work again")
        more_of(refused, 401)
    assert set(refused) <= {401, 503}
