import threading
from dataclasses import replace

import pytest

from gateway.contract import Salt
from gateway.vault import Vault
from tests.gateway.configs import SALT, SALTS, tenant
from tests.gateway.rig import store
from tests.polling import wait_for

NEXT = "salts/a/2"


@pytest.fixture
def salt_of(gateway, sim):
    def sent(name="a"):
        assert gateway.post(name=name).status_code == 200
        return sim.requests[-1].body["cache_salt"]

    return sent


def test_a_routine_rotation_keeps_the_old_salt_while_vault_is_sealed(rig, gateway, salt_of, sealable_vault):
    sealable_vault.seal()
    rig.publish(tenant(salt=Salt(NEXT, fallback_path="salts/a/1")), salts_read=False)
    wait_for(lambda: "sealed" in " ".join(gateway.status.degraded))
    assert (salt_of(), gateway.status.unread_salts) == (SALT, [NEXT])
    sealable_vault.unseal()
    wait_for(lambda: not gateway.status.unread_salts)
    assert (salt_of(), gateway.status.degraded) == (SALTS[NEXT], [])


def test_an_emergency_rotation_stops_the_old_salt_at_once_and_replaces_a_stand_in_too(rig, salt_of, sealable_vault):
    sealable_vault.seal()
    rig.publish(tenant(salt=Salt(NEXT)), salts_read=False)
    stand_in = salt_of()
    assert stand_in == salt_of()
    rig.publish(tenant(salt=Salt("salts/a/3")), salts_read=False)
    assert len({SALT, stand_in, salt_of(), salt_of("b")}) == 4


@pytest.mark.parametrize("salt", [Salt(), Salt("salts/missing")])
def test_a_stand_in_belongs_to_one_tenant(rig, salt_of, salt):
    rig.publish(*(tenant(slug, scope="group", salt=salt) for slug in "ab"), salts_read=False)
    assert salt_of("a") != salt_of("b")
    assert len(salt_of("a")) == 43


def test_a_groups_salt_stays_when_one_member_leaves_the_config(rig, salt_of):
    rig.publish(tenant("b", scope="group", salt=Salt("salts/a/1")))
    rig.publish(removed=["a"])
    assert salt_of("b") == SALT


def test_a_slow_vault_does_not_delay_a_revocation(rig, gateway, monkeypatch):
    release, read = threading.Event(), Vault.read
    monkeypatch.setattr(Vault, "read", lambda *arguments: release.wait() and read(*arguments))
    try:
        rig.publish(*(tenant(f"new-{n}") for n in range(40)), salts_read=False)
        rig.publish(tenant("b", keys=[]), salts_read=False)
        assert (gateway.post(name="b").status_code, len(gateway.status.unread_salts)) == (401, 40)
    finally:
        release.set()


def test_a_servers_api_key_is_replaced_without_a_failed_request(rig, gateway, sim, shared, vault_server):
    store(vault_server, "servers/shared/2", "replacement-key")
    rig.publish(servers=[shared(api_key_path="servers/shared/2", previous_api_key_path="servers/shared/1")])
    assert gateway.post().status_code == 200
    sim.key = "replacement-key"
    assert gateway.post().status_code == 200
    sim.key = "neither"
    refused = gateway.post()
    assert (refused.status_code, "gateway's API key" in refused.text) == (502, True)


def test_nothing_is_sent_to_a_server_whose_api_key_is_unread(rig, gateway, sim, shared):
    rig.publish(servers=[shared(api_key_path="servers/missing")], salts_read=False)
    assert gateway.status.unread_salts == ["servers/missing"]
    wait_for(lambda: "Server API keys" in " ".join(gateway.status.degraded))
    assert (gateway.post().status_code, sim.requests) == (503, [])


def test_a_missing_certificate_file_for_vault_is_reported(rig, vault_access, tmp_path):
    url = vault_access.url.replace("http:", "https:")
    gateway = rig.start(vault=replace(vault_access, url=url, ca_file=str(tmp_path / "absent.pem")))
    wait_for(lambda: "SALTERN_VAULT_CA" in " ".join(gateway.status.degraded))
