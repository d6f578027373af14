"""Refused AppRole logins, Vault's lockout, and replacing a secret id, on a real Vault."""

import uuid
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hvac.exceptions import Forbidden, InvalidRequest

from gateway import vault as sessions
from gateway.vault import Vault, VaultAccess, VaultError
from portal.cli import main
from portal.doctor import vault as doctor
from portal.install.keyring import Keyring
from portal.install.vault import client_for, set_up
from rotation import vault_policies


@pytest.fixture
def clock(monkeypatch):
    """The sessions' clock. Vault's own runs on."""
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(sessions, "time", clock)
    return clock


@pytest.fixture
def root(vault_server):
    return vault_server.root


@pytest.fixture
def mounts(root):
    """An AppRole mount for this test, as the last release left it: with the lockout on."""
    mounts = vault_policies.Mounts(approle=f"login-{uuid.uuid4().hex[:6]}")
    root.sys.enable_auth_method("approle", path=mounts.approle)
    add_role(root, mounts, "saltern-gateway")
    return mounts


@pytest.fixture
def access(vault_server, root, mounts):
    credentials = vault_policies.issue_credentials(root, "gateway", mounts)
    return replace(vault_server.access("gateway"), approle_mount=mounts.approle, **credentials)


def add_role(root, mounts, name):
    root.auth.approle.create_or_update_approle(name, token_ttl="1h", mount_point=mounts.approle)


def use(session):
    return session.call(lambda client: client.auth.token.lookup_self())["data"]["id"]


def fail_logins(access):
    """As several processes with an old secret id do between them."""
    for _ in range(6):
        with pytest.raises((InvalidRequest, Forbidden)):
            client_for(access).auth.approle.login(access.role_id, "old", mount_point=access.approle_mount)


def apply(access, token):
    settings = {"URL": access.url, "ADMIN_TOKEN": token, "APPROLE_MOUNT": access.approle_mount}
    environment = {f"SALTERN_VAULT_{name}": value for name, value in settings.items()}
    result = CliRunner().invoke(main, ["vault-policies", "--apply"], env=environment)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_process_with_an_old_secret_id_does_not_lock_the_others_out(access, clock):
    stale = Vault(replace(access, secret_id="old"))
    for clock.now in range(1, 15 * 60 + 120):
        with pytest.raises(VaultError, match="SALTERN_VAULT_SECRET_ID"):
            use(stale)
    assert use(Vault(access))


def test_a_lockout_is_named_and_a_running_process_outlasts_it(access, clock):
    running = Vault(access)
    token = use(running)
    fail_logins(access)

    (finding,) = doctor.examine("gateway", access, [])
    assert (finding.verdict, "locked the role out" in str(finding)) == ("failed", True)
    for clock.now in 1802, 1802 + 15 * 60:
        assert use(running) == token
    clock.now = 3602
    with pytest.raises(VaultError, match="locked the role out"):
        use(running)


def test_applying_ends_a_lockout_but_leaves_a_shared_mount_as_it_is(root, mounts, access, clock):
    add_role(root, mounts, "another-application")
    fail_logins(access)
    waiting = Vault(access)
    with pytest.raises(VaultError, match="locked the role out"):
        use(waiting)

    assert "the lockout stays on" in apply(access, root.token)

    clock.now += sessions.LOCKED_PAUSE
    assert use(waiting)
    fail_logins(access)
    with pytest.raises(VaultError, match="locked the role out"):
        use(Vault(access))


def test_an_administrators_own_lockout_setting_is_kept(root, mounts, access):
    root.adapter.post(f"/v1/sys/auth/{mounts.approle}/tune", json={"user_lockout_config": {"lockout_threshold": "9"}})
    assert "the lockout stays on" in apply(access, root.token)


def test_a_token_that_may_not_tune_or_unlock_still_applies_the_rest(root, mounts, access):
    paths = ["sys/mounts", "sys/auth", "sys/policy/*", "saltern-transit/keys/*", f"auth/{mounts.approle}/role/*"]
    rules = {path: {"capabilities": ["create", "read", "update", "list"]} for path in paths}
    root.sys.create_or_update_policy(mounts.approle, {"path": rules})
    token = root.auth.token.create(policies=[mounts.approle])["auth"]["client_token"]
    assert "the lockout stays on" in apply(access, token)


def test_a_login_is_replaced_as_documented_while_old_holders_keep_trying(
    vault_server, root, mounts, access, tmp_path, monkeypatch, clock
):
    keyring = Keyring(tmp_path)
    keyring.kept.write("vault", vault_server.state.secrets.read()["vault"])
    set_up(keyring, access, mounts)
    for name in "role_id", "secret_id":
        monkeypatch.setenv(f"SALTERN_VAULT_{name.upper()}_FILE", str(tmp_path / "gateway" / name))
    old = replace(VaultAccess.from_environment(), url=access.url, approle_mount=mounts.approle, timeout=60)
    running, thief = Vault(old), Vault(replace(old, secret_id_file=""))
    assert use(running) != use(thief)

    root.auth.approle.destroy_secret_id("saltern-gateway", old.secret_id, mount_point=mounts.approle)
    root.sys.revoke_prefix(f"auth/{mounts.approle}/login")
    with pytest.raises(VaultError, match="SALTERN_VAULT_SECRET_ID"):
        use(running)
    set_up(keyring, access, mounts)
    fail_logins(old)

    assert use(running)
    with pytest.raises(VaultError, match="SALTERN_VAULT_SECRET_ID"):
        use(thief)
