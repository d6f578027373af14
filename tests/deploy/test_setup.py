"""The first-run steps, one at a time. test_installation.py runs them together, as docker-compose.yml does."""

import os
import re
import shutil

import pytest
from click.testing import CliRunner

from portal.cli import main
from portal.install import InstallError, certificates, tokens, vault
from portal.install.keyring import Keyring
from rotation.vault_policies import Mounts
from tenants.rollout.actions import revoke_gateway_credential
from tenants.rollout.models import GatewayCredential

SERVERS = [f"--{name}={name}:1" for name in ("postgres", "broker", "limits", "vault")]


def make_secrets(folder, host="saltern.test"):
    return CliRunner().invoke(main, ["setup", "secrets", f"--folder={folder}", f"--host={host}", *SERVERS])


def give_certificate(folder, pem):
    return CliRunner().invoke(main, ["setup", "certificate", f"--folder={folder}"], input=pem)


def passwords(folder):
    return {name: value for name, value in Keyring(folder).kept.read().items() if name != "authority"}


@pytest.fixture
def folder(tmp_path):
    assert make_secrets(tmp_path / "one").exit_code == 0
    return tmp_path / "one"


def test_passwords_are_kept_between_starts_and_differ_between_installations(folder, tmp_path):
    first = passwords(folder)
    make_secrets(folder)
    make_secrets(tmp_path / "two")

    assert passwords(folder) == first
    assert len({*first.values(), *passwords(tmp_path / "two").values()}) == 2 * len(first)


def test_each_password_goes_only_to_those_who_use_it(folder):
    files = {path: path.read_text() for path in folder.glob("*/*") if path.parent.name != "keys"}

    holders = {
        name: {path.parent.name for path, text in files.items() if password in text}
        for name, password in passwords(folder).items()
    }

    assert holders == {
        "postgres.postgres": {"postgres"},
        "postgres.saltern": {"postgres", "web", "worker"},
        "broker.portal": {"web", "worker", "beat"},
        "limits.worker": {"worker"},
        "limits.gateway": {"gateway"},
        "django": {"web", "worker"},
        "django.beat": {"beat"},
    }
    assert not any("PRIVATE" in text for path, text in files.items() if path.parent.name == "authority")
    assert not any(path.stat().st_mode & 0o007 for path in folder.glob("*/*"))


def test_lost_keys_are_not_replaced_by_new_ones(folder):
    url = (folder / "web/database_url").read_text()
    shutil.rmtree(folder / "keys")

    assert "Restore it from a backup" in make_secrets(folder).output
    assert (folder / "web/database_url").read_text() == url


def test_an_address_in_place_of_the_host_name_is_refused(tmp_path):
    assert "host name" in make_secrets(tmp_path, host="https://saltern.test").output
    assert list(tmp_path.iterdir()) == []


def test_an_operators_certificate_is_checked_and_outlasts_the_next_start(folder):
    authority = certificates.new_authority()
    own, other = (certificates.issue(authority, "saltern.test") for _ in range(2))
    mismatched = certificates.public_part(own) + other.removeprefix(certificates.public_part(other))

    assert give_certificate(folder, own).exit_code == 0
    assert "does not belong" in give_certificate(folder, mismatched).output
    assert "as PEM" in give_certificate(folder, certificates.public_part(other)).output
    make_secrets(folder)

    assert (folder / "edge/tls.pem").read_text() == own
    assert certificates.public_part(own) in (folder / "authority/edge.pem").read_text()


def test_a_vault_whose_keys_are_not_held_is_left_alone(folder, vault_server):
    with pytest.raises(InstallError, match="unseal key is not among"):
        vault.set_up(Keyring(folder), vault_server.access("web"), Mounts())


def test_a_login_is_kept_until_vault_no_longer_knows_it(folder, vault_server):
    keyring = Keyring(folder)
    keyring.kept.write("vault", vault_server.state.secrets.read()["vault"])

    def logins():
        vault.set_up(keyring, vault_server.access("web"), Mounts())
        return {role: (folder / role / "secret_id").read_text() for role in ("web", "gateway")}

    before = logins()
    vault_server.root.auth.approle.destroy_secret_id("saltern-gateway", before["gateway"])

    assert [role for role, secret_id in logins().items() if secret_id != before[role]] == ["gateway"]
    assert os.listdir(folder / "unsealer") == ["unseal_key"]


def test_tokens_are_kept_and_a_revoked_one_is_replaced_by_a_new_one(db, folder):
    def handed_out():
        tokens.distribute(Keyring(folder))
        return [(folder / service / "token").read_text() for service in ("gateway", "prometheus")]

    first = handed_out()
    assert handed_out() == first
    revoke_gateway_credential(GatewayCredential.presented(first[0]), actor=tokens.ACTOR, reason="It leaked")
    gateway, monitoring = handed_out()

    assert monitoring == first[1]
    assert GatewayCredential.presented(gateway)
    assert not GatewayCredential.presented(first[0])


def test_a_probe_fails_on_a_file_that_is_absent_or_stale(tmp_path):
    def probe():
        return CliRunner().invoke(main, ["probe", str(tmp_path / "ready")])

    assert probe().exit_code == 1
    (tmp_path / "ready").touch()
    assert probe().exit_code == 0
    os.utime(tmp_path / "ready", (0, 0))
    assert re.search(r"touched \d+ seconds ago", probe().output)
