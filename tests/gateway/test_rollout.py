import sqlite3
import threading
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.contract import Config, Frozen, Limits, Salt, Version
from gateway.environment import SettingError
from gateway.policy import POLICY
from gateway.policy.register import Register
from gateway.sync import saver
from gateway.sync.changes import narrowed
from gateway.sync.state import StateFolder
from gateway.vault import Vault
from tests.gateway.configs import closed, key, opened, secret, server, tenant, version
from tests.polling import wait_for


def answers(gateway, *names):
    return [gateway.post(name=name).status_code for name in names]


def test_a_push_brings_a_revocation_to_both_replicas_without_waiting_for_a_poll(rig):
    gateways = [rig.start(interval=600), rig.start(interval=600)]
    assert [answers(each, "a") for each in gateways] == [[200], [200]]
    rig.publish(tenant("a", keys=[]))
    assert [answers(each, "a", "b") for each in gateways] == [[401, 200], [401, 200]]
    assert (version(1).etag, True) in rig.portal.fetches


def test_a_lost_push_only_delays(rig, gateway):
    rig.portal.change(removed=["a"])
    wait_for(lambda: answers(gateway, "a") == [401])


def test_a_replica_reports_who_it_is_and_which_keys_were_used_once(rig, gateway):
    gateway.post()
    wait_for(lambda: any("key-a" in status.keys_used for status in rig.portal.statuses))
    wait_for(lambda: not gateway.status.keys_used)
    status = gateway.status
    assert (status.applied, status.policy, status.degraded, status.error) == (version(1), POLICY, [], "")


def test_a_replica_is_one_instance_across_restarts_and_another_folder_is_another(rig, gateway):
    gateway.restart()
    assert len(rig.portal.instances) == 1
    rig.start()
    assert [len(instance) for instance in rig.portal.instances] == [8, 8]


def test_a_version_is_on_disk_before_it_is_acknowledged(rig, gateway):
    seen = []

    def look(status):
        with closing(sqlite3.connect(gateway.settings.state / "config.sqlite")) as saved:
            slugs = {name for (name,) in saved.execute("SELECT name FROM part WHERE kind = 'tenant'")}
        seen.append((status.applied.number, slugs))

    rig.portal.on_status = look
    rig.publish(removed=["a"])
    assert {frozenset(slugs) for number, slugs in seen if number == 2} == {frozenset("b")}


def test_a_revocation_that_cannot_be_saved_applies_unacknowledged_and_a_restart_does_not_undo_it(
    rig, gateway, monkeypatch
):
    def full_disk(self, config):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(StateFolder, "save", full_disk)
        rig.portal.change([tenant("a", keys=[])])
        wait_for(lambda: "cannot be saved" in gateway.status.error)
        assert (gateway.status.applied, answers(gateway, "a")) == (version(1), [401])
        assert not (gateway.settings.state / "config.sqlite").exists()
    wait_for(lambda: gateway.status.applied == version(2))
    rig.portal.failure = 503
    gateway.restart()
    assert answers(gateway, "a", "b") == [401, 200]


def test_a_restarted_replica_asks_the_portal_before_it_serves(rig, gateway):
    name = gateway.replica.name
    gateway.stop()
    rig.portal.change([tenant("a", keys=[])])
    rig.portal.delay = 0.3
    gateway.start()
    assert (answers(gateway, "a"), gateway.replica.name) == ([401], name)


def test_both_keys_work_to_the_end_of_a_grace_period_across_a_restart(rig, gateway, monkeypatch):
    deadline = time.time() + 3600
    rig.publish(tenant(keys=[key("a", expires_at=deadline), key("new", account="account-a")]))
    rig.portal.failure = 503
    gateway.restart()
    assert answers(gateway, "a", "new") == [200, 200]
    monkeypatch.setattr(time, "time", lambda: deadline)
    assert answers(gateway, "a", "new") == [401, 200]


def test_suspension_stops_a_key_in_its_grace_period_too(rig, gateway):
    rig.publish(tenant(state="suspended", keys=[key("a", expires_at=time.time() + 3600), key("new")]))
    assert answers(gateway, "a", "new") == [403, 403]


@pytest.mark.slow
def test_a_config_expires_without_the_portal_and_a_restart_does_not_renew_it(rig):
    rig.portal.lifetime = 1
    gateway = rig.start()
    rig.portal.failure = 503
    wait_for(lambda: answers(gateway, "a") == [503])
    gateway.restart()
    assert answers(gateway, "a") == [503]
    assert [gateway.internal(path).status_code for path in ("/ready", "/health")] == [503, 200]
    rig.portal.failure = None
    wait_for(lambda: answers(gateway, "a") == [200])


def test_a_restored_portal_revives_nothing_and_is_told_what_the_replica_holds(rig, gateway):
    rig.publish(tenant("a", keys=[]))
    rig.portal.history.pop()
    held = wait_for(lambda: gateway.status.held)
    assert (held.version, {each.slug: len(each.keys) for each in held.tenants}) == (version(2), {"a": 0, "b": 1})
    assert answers(gateway, "a", "b") == [401, 200]


@pytest.mark.parametrize("offered", [version(1), Version(2, "rewritten")])
def test_the_version_goes_back_only_with_replaces(rig, gateway, shared, offered):
    rig.publish(tenant("a", keys=[]))
    rig.portal.forced = Config(offered, [tenant("a")], [shared()], replaces=version(7))
    wait_for(lambda: "does not follow" in gateway.status.error)
    assert answers(gateway, "a", "b") == [401, 200]
    rig.portal.forced = Config(offered, [tenant("a")], [shared()], replaces=version(2))
    wait_for(lambda: gateway.status.applied == offered)
    assert answers(gateway, "b") == [401]


def test_an_unreadable_config_is_reported_and_the_last_good_one_stays(rig, gateway):
    rig.portal.forced = {"version": version(2), "tenants": [{"slug": 1}]}
    wait_for(lambda: "cannot be read" in gateway.status.error)
    assert (gateway.status.applied, answers(gateway, "a")) == (version(1), [200])


def test_changes_since_another_version_make_it_ask_for_the_whole(rig, gateway):
    rig.portal.forced = Config(version(9), since=version(8), removed_tenants=["a"])
    wait_for(lambda: (version(1).etag, False) in rig.portal.fetches)
    assert answers(gateway, "a") == [200]


def test_a_damaged_saved_config_counts_as_none(rig, gateway):
    gateway.stop()
    (gateway.settings.state / "config.sqlite").write_bytes(b"damaged" * 1000)
    assert answers(gateway.start(), "a") == [200]


def test_a_replica_that_retires_discards_its_config_and_says_so(rig):
    gateway = rig.start(retire_on_exit=True)
    gateway.stop()
    assert gateway.status.leaving
    rig.portal.failure = 503
    assert answers(gateway.start(), "a") == [503]


def test_two_processes_cannot_share_a_state_folder(gateway):
    with pytest.raises(SettingError, match="Another gateway"):
        StateFolder(gateway.settings.state)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.none() | st.sets(st.sampled_from("123")), max_size=3)))
def test_any_run_of_changes_ends_where_the_whole_config_would(changes):
    register, expected = Register(), {}
    register.apply(Config(version(0)))
    for number, change in enumerate(changes, 1):
        tenants = [tenant(s, keys=[key(s + n) for n in names]) for s, names in change.items() if names is not None]
        removed = [slug for slug, names in change.items() if names is None]
        register.apply(Config(version(number), tenants, since=version(number - 1), removed_tenants=removed))
        expected |= change
    working = {slug + n for slug in "abc" for n in "123" if register.identify(secret(slug + n), 0)}
    assert working == {slug + n for slug, names in expected.items() for n in names or ()}


def test_a_revocation_applies_and_is_reported_as_unsaved_while_the_disk_hangs(rig, gateway, monkeypatch):
    answering, save = threading.Event(), StateFolder.save
    monkeypatch.setattr(StateFolder, "save", lambda *args: answering.wait(60) and save(*args))
    monkeypatch.setattr(saver, "DISK_TIMEOUT", 0.1)
    try:
        for name in "ab":
            rig.portal.change([tenant(name, keys=[])])
            wait_for(lambda name=name: answers(gateway, name) == [401], timeout=30)
        wait_for(lambda: "does not answer" in str(gateway.status.degraded))
        assert gateway.status.applied == version(1)
    finally:
        answering.set()
    wait_for(lambda: (gateway.status.applied, gateway.status.degraded) == (version(3), []))
    rig.portal.failure = 503
    gateway.restart()
    assert answers(gateway, "a", "b") == [401, 401]


def test_a_replica_that_starts_while_vault_hangs_is_not_ready_until_it_can_serve(rig, monkeypatch):
    answering, read = threading.Event(), Vault.read
    monkeypatch.setattr(Vault, "read", lambda *args: answering.wait(60) and read(*args))
    monkeypatch.setattr("gateway.replica._VAULT_TIMEOUT", 0)
    try:
        gateway = rig.start()
        assert (gateway.internal("/ready").status_code, answers(gateway, "a")) == (503, [503])
    finally:
        answering.set()
    wait_for(lambda: gateway.internal("/ready").status_code == 200)
    assert answers(gateway, "a") == [200]


def test_one_server_without_its_api_key_leaves_a_replica_ready_for_the_others(rig, shared):
    rig.portal.change(servers=[shared(name="other", api_key_path="servers/absent")])
    gateway = rig.start()
    wait_for(lambda: gateway.internal("/ready").status_code == 200)


def test_while_config_is_frozen_what_takes_away_is_applied_and_outlasts_a_restart(rig, gateway):
    ceiling = Config(version(7), [tenant("a", keys=[key("new")]), tenant("c")])
    rig.portal.frozen = Frozen(ceiling=ceiling, wants_held=False)
    wait_for(lambda: answers(gateway, "a", "new", "c", "b") == [401, 401, 401, 200])
    assert (gateway.status.applied, gateway.status.held) == (version(1), None)
    rig.portal.failure = 503
    gateway.restart()
    assert answers(gateway, "a", "b") == [401, 200]


@pytest.mark.parametrize("renews", [True, False])
def test_a_frozen_config_lives_on_only_if_the_portal_renews_it(rig, gateway, renews):
    rig.portal.frozen = Frozen(renews=renews)
    wait_for(lambda: gateway.status.error)
    expiry, polls = gateway.replica.register.expires_at, len(rig.portal.fetches)
    wait_for(lambda: len(rig.portal.fetches) > polls + 2)
    assert (gateway.replica.register.expires_at > expiry) == renews


def test_a_ceiling_grants_nothing():
    register, low, high = Register(), Limits(rpm=1, tpm=None), Limits(rpm=None, tpm=5)
    held = tenant(state="suspended", scope="key", models={"chat": "shared"}, limits=low, keys=[key("a", expires_at=9)])
    register.apply(Config(version(1), [held], [server("one", "two", endpoints=[opened("one"), opened("two")])]))
    wider = server("two", "new", extra_fields=["priority"], endpoints=[opened("two", tools="leaks"), opened("new")])
    other = tenant(salt=Salt("salts/a/2", "salts/a/1"), limits=high, keys=[key("a"), key("new")])
    config = narrowed(version(1), register, Config(version(2), [other], [wider]))
    assert config.tenants == [replace(held, limits=Limits(rpm=1, tpm=5))]
    assert config.servers == [server("two", endpoints=[closed("one"), opened("two", tools="leaks")])]
    assert narrowed(version(1), register, Config(version(2), [tenant(salt=Salt())])).tenants[0].salt == Salt()
