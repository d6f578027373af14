"""A word that promises safety does not show while it is false."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.utils import timezone

from gateway.vault import Vault, VaultError
from rotation.models import Rotation
from tenants.actions import lifecycle, servers
from tenants.addresses import address_of
from tenants.models import Salt
from tenants.queries.checklist import checklist
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("http://gpu.example", "HTTPS://GPU.example.:443/", True),
        ("http://gpu.example/a/b", "http://gpu.example:80//a/./c/../%62/v1/", True),
        ("http://10.0.0.1:8000", "http://0xa.1:08000", True),
        ("http://10.0.0.1:8000", "http://[::ffff:10.0.0.1]:8000", True),
        ("http://[fd00::1]", "http://[FD00:0:0:0:0:0:0:1]", True),
        ("http://localhost:8000", "http://2130706433:8000", True),
        ("http://gpu.example:8000", "http://gpu.example:8001", False),
        ("http://gpu.example/a", "http://gpu.example/b", False),
    ],
)
def test_spellings_of_one_address(one, other, same):
    assert (address_of(one) == address_of(other)) == same


@pytest.mark.parametrize(("first", "second"), [("shared", "dedicated"), ("dedicated", "shared"), ("dedicated",) * 2])
def test_a_dedicated_server_shares_its_url_with_no_other(cast, simulated_vllm, vault_as, first, second):
    vault_as("web")
    given = {"actor": cast.operator, "api_key": simulated_vllm.key}
    servers.register_server(name="first", urls=[simulated_vllm.url], isolation=first, **given)
    respelt = [simulated_vllm.url.replace("127.0.0.1", "LOCALHOST") + "/v1"]
    with pytest.raises(ValidationError, match="already belongs to the"):
        servers.register_server(name="second", urls=respelt, isolation=second, **given)
    with pytest.raises(ValidationError, match="already belongs to the"):
        servers.reconnect_server(cast.add_server("third", second), urls=respelt, reason="Moved", **given)


def test_a_server_that_nobody_has_asked_lately_is_not_called_healthy(cast):
    server, endpoint = cast.server, cast.server.endpoints.get()
    assert (server.state, endpoint.state) == ("healthy", "healthy")
    server.discovered_at = endpoint.discovered_at = timezone.now() - timedelta(hours=1)
    assert (server.state, endpoint.state) == ("stale", "stale")


def test_offboarding_is_incomplete_while_an_earlier_salt_is_in_vault(cast):
    tenant, earlier = cast.tenant(), Salt.objects.create(retired_at=timezone.now())
    Rotation.objects.create(salt=earlier, kind="initial", status="completed").tenants.add(tenant)
    lifecycle.offboard_tenant(tenant, actor=cast.security, reason="Ended")
    done = []
    for salt in (tenant.salt_id, earlier.pk):
        Salt.objects.filter(pk=salt).update(destroyed_at=timezone.now())
        done += [step.done for step in checklist(tenant, cast.security, Fleet.now()) if step.name == "Salt"]
    assert done == [False, True]


def test_nothing_counts_as_destroyed_on_a_mount_that_has_been_moved(vault_server):
    vault_server.root.sys.create_or_update_policy("moved", 'path "moved/*" { capabilities = ["read", "update"] }')
    approle = vault_server.root.auth.approle
    approle.create_or_update_approle("moved", token_policies=["moved"])
    login = {
        "role_id": approle.read_role_id("moved")["data"]["role_id"],
        "secret_id": approle.generate_secret_id("moved")["data"]["secret_id"],
    }
    with pytest.raises(VaultError, match="no secrets engine"):
        Vault(replace(vault_server.access("worker"), mount="moved", **login)).destroy("salts/any")


def test_the_portal_is_not_ready_on_a_read_only_database(db, client):
    assert client.get("/readyz").status_code == 200
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL transaction_read_only = on")
        assert client.get("/readyz").status_code == 503
        transaction.set_rollback(True)


@pytest.mark.slow
def test_lowering_the_config_lifetime_does_not_write_off_a_replica_that_holds_a_longer_one(cast, settings):
    cast.tenant()
    cast.report()
    settings.CONFIG_LIFETIME_SECONDS = 60
    Replica.objects.update(last_seen=timezone.now() - timedelta(hours=1))
    assert Fleet.now().replicas
    cast.tenant("bravo")
    cast.report()
    Replica.objects.update(last_seen=timezone.now() - timedelta(hours=1))
    assert not Fleet.now().replicas
