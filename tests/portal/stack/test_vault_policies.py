"""Who may do what in a real Vault, and how the AppRole session behaves when Vault does not play along."""

import base64
import dataclasses
import socket
import uuid

import pytest
from hvac.exceptions import Forbidden

from gateway.vault import Vault, VaultError, VaultMissingError, VaultRefusedError
from rotation import vault_policies

MOUNTS = vault_policies.Mounts()
KV = {"mount_point": MOUNTS.secrets}
TRANSIT = {"mount_point": MOUNTS.transit}
CALLS = {
    "create": lambda kv, path: kv.create_or_update_secret(f"{path}-new", {"value": "new"}, cas=0, **KV),
    "overwrite": lambda kv, path: kv.create_or_update_secret(path, {"value": "other"}, **KV),
    "read": lambda kv, path: kv.read_secret_version(path, raise_on_deleted_version=True, **KV),
    "metadata": lambda kv, path: kv.read_secret_metadata(path, **KV),
    "list": lambda kv, path: kv.list_secrets(path.split("/")[0], **KV),
    "destroy": lambda kv, path: kv.destroy_secret_versions(path, [1], **KV),
    "erase": lambda kv, path: kv.delete_metadata_and_all_versions(path, **KV),
}


@pytest.fixture
def worker(vault_server):
    return Vault(vault_server.access("worker"))


@pytest.fixture
def gateway(vault_server):
    return Vault(vault_server.access("gateway"))


@pytest.fixture
def salt(worker):
    path = f"salts/{uuid.uuid4()}"
    worker.create(path, {"salt": "first"})
    return path


def allowed(vault, operation):
    try:
        vault.call(operation)
    except VaultRefusedError:
        return False
    return True


@pytest.mark.parametrize(
    ("role", "folder", "expected"),
    [
        ("web", "salts", set()),
        ("web", "servers", {"create", "metadata"}),
        ("web", "webhooks", {"create", "metadata"}),
        ("web", "marks", {"read"}),
        ("worker", "salts", {"create", "metadata", "list", "destroy"}),
        ("worker", "servers", {"read", "metadata", "list", "destroy"}),
        ("worker", "webhooks", {"read", "metadata", "destroy"}),
        ("worker", "marks", {"create", "overwrite", "read"}),
        ("gateway", "salts", {"read"}),
        ("gateway", "servers", {"read"}),
        ("gateway", "webhooks", set()),
        ("gateway", "marks", set()),
    ],
)
def test_each_role_can_do_exactly_its_part(vault_server, role, folder, expected):
    path = f"{folder}/{uuid.uuid4()}"
    vault_server.root.secrets.kv.v2.create_or_update_secret(path, {"value": "first"}, **KV)
    vault = Vault(vault_server.access(role))

    granted = {name for name, call in CALLS.items() if allowed(vault, lambda c, call=call: call(c.secrets.kv.v2, path))}

    assert granted == expected


@pytest.mark.parametrize(("role", "expected"), [("web", {"key"}), ("worker", {"key", "sign"}), ("gateway", set())])
def test_only_the_worker_signs_checkpoints_and_nobody_replaces_the_key(vault_server, role, expected):
    calls = {
        "key": lambda c: c.secrets.transit.read_key("checkpoints", **TRANSIT),
        "sign": lambda c: c.secrets.transit.sign_data("checkpoints", base64.b64encode(b"head").decode(), **TRANSIT),
        "rotate": lambda c: c.secrets.transit.rotate_key("checkpoints", **TRANSIT),
        "policies": lambda c: c.sys.list_policies(),
    }
    vault = Vault(vault_server.access(role))

    assert {name for name, call in calls.items() if allowed(vault, call)} == expected


def test_applying_again_keeps_the_salts_the_signing_key_and_the_logins(vault_server, gateway, salt):
    key = vault_server.root.secrets.transit.read_key("checkpoints", **TRANSIT)["data"]

    vault_policies.apply(vault_server.root, MOUNTS)

    assert key["type"] == "ed25519"
    assert vault_server.root.secrets.transit.read_key("checkpoints", **TRANSIT)["data"] == key
    assert gateway.read(salt, "salt") == "first"


def test_a_repeated_create_keeps_the_first_value(worker, gateway, salt):
    worker.create(salt, {"salt": "second"})

    assert gateway.read(salt, "salt") == "first"
    assert list(worker.metadata(salt)["versions"]) == ["1"]


def test_a_destroyed_salt_cannot_be_read_or_written_again(worker, gateway, salt):
    worker.destroy(salt)

    with pytest.raises(VaultMissingError):
        gateway.read(salt, "salt")
    with pytest.raises(VaultRefusedError):
        worker.create(salt, {"salt": "second"})


@pytest.mark.slow
def test_a_session_outlives_its_token(vault_server, salt, wait_for):
    root = vault_server.root
    root.auth.approle.create_or_update_approle("saltern-brief", token_policies=["saltern-gateway"], token_max_ttl="2s")
    credentials = vault_policies.issue_credentials(root, "brief", MOUNTS)
    vault = Vault(dataclasses.replace(vault_server.access("gateway"), **credentials))
    token = vault.call(lambda client: client.token)

    def expired():
        try:
            root.auth.token.lookup(token)
        except Forbidden:
            return True

    wait_for(expired, "the token to expire")

    assert vault.read(salt, "salt") == "first"


def test_a_session_outlives_the_revocation_of_its_token(vault_server, gateway, salt):
    vault_server.root.auth.token.revoke(gateway.call(lambda client: client.token))

    assert gateway.read(salt, "salt") == "first"


def test_a_sealed_vault_is_named_and_serves_again_once_unsealed(sealable_vault, gateway, salt):
    gateway.read(salt, "salt")
    sealable_vault.seal()

    for session in gateway, Vault(sealable_vault.access("gateway")):
        with pytest.raises(VaultError, match="sealed"):
            session.read(salt, "salt")

    sealable_vault.unseal()
    assert gateway.read(salt, "salt") == "first"


def test_a_wrong_secret_id_names_the_settings_to_check(vault_server, salt):
    vault = Vault(dataclasses.replace(vault_server.access("gateway"), secret_id="wrong"))

    with pytest.raises(VaultError, match="SALTERN_VAULT_SECRET_ID"):
        vault.read(salt, "salt")


def test_a_proxy_in_the_environment_is_not_handed_the_login(vault_server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere.test")
        assert Vault(vault_server.access("worker")).metadata("salts/nonesuch") is None
        with pytest.raises(BlockingIOError):
            proxy.accept()
