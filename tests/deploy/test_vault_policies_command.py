import dataclasses
import os
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from gateway.direct import direct_session
from gateway.vault import VaultAccess
from portal.cli import main
from portal.doctor import vault as doctor
from portal.stack.state import State
from portal.stack.vault import VaultServer
from rotation import vault_policies
from tests.services import running


@pytest.fixture(scope="module")
def own_vault(binaries, tmp_path_factory):
    """These tests rewrite the policies, so they leave the session's Vault alone."""
    with running(VaultServer(State(tmp_path_factory.mktemp("vault")), binaries)) as server:
        yield server


@pytest.fixture
def mounts(own_vault, monkeypatch):
    team = f"team/{uuid.uuid4().hex[:6]}"
    settings = {"MOUNT": f"{team}/kv", "TRANSIT_MOUNT": f"{team}/transit", "APPROLE_MOUNT": f"{team}/login"}
    for name, value in (settings | {"URL": own_vault.url, "ADMIN_TOKEN": own_vault.root.token}).items():
        monkeypatch.setenv(f"SALTERN_VAULT_{name}", value)
    return vault_policies.Mounts.from_environment()


@pytest.fixture
def namespaces_seen(own_vault, mounts, monkeypatch):
    """Namespaces are a paid feature, so a relay notes the header and the free Vault behind it does the work."""
    seen = []

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            seen.append(self.headers["X-Vault-Namespace"])
            body, token = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.headers["X-Vault-Token"]
            reply = direct_session().request(
                self.command, own_vault.url + self.path, data=body, headers={"X-Vault-Token": token}
            )
            self.send_response_only(reply.status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_LIST = do_POST = do_PUT = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        monkeypatch.setenv("SALTERN_VAULT_URL", f"http://127.0.0.1:{server.server_port}")
        yield seen
        server.shutdown()


def saltern(*arguments, **settings):
    return CliRunner().invoke(main, ["vault-policies", *map(str, arguments)], env=settings)


def verdicts(role, credentials):
    access = dataclasses.replace(VaultAccess.from_environment(), **credentials)
    return {finding.verdict for finding in doctor.examine(role, access, [])}


@pytest.mark.slow
def test_the_printed_script_sets_every_role_up_and_can_be_run_again(own_vault, mounts, binaries, tmp_path):
    script = saltern().output
    path = os.pathsep.join([*map(str, binaries.folders), os.defpath])
    environment = {"PATH": path, "HOME": tmp_path, "VAULT_ADDR": own_vault.url, "VAULT_TOKEN": own_vault.root.token}

    subprocess.run(["sh", "-c", script * 2], env=environment, check=True)

    assert own_vault.root.token not in script
    assert not vault_policies.can_lock_out(own_vault.root, mounts)
    for role in vault_policies.ROLES:
        assert verdicts(role, vault_policies.issue_credentials(own_vault.root, role, mounts)) == {"ok"}


@pytest.mark.slow
def test_applying_writes_private_logins_and_every_call_names_the_namespace(namespaces_seen, tmp_path, monkeypatch):
    monkeypatch.setenv("SALTERN_VAULT_NAMESPACE", "platform/ai")

    assert saltern("--apply", "--credentials", tmp_path).exit_code == 0

    for role in vault_policies.ROLES:
        files = list((tmp_path / role).iterdir())
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
        assert verdicts(role, {file.name: file.read_text() for file in files}) == {"ok"}
    assert set(namespaces_seen) == {"platform/ai"}
    assert "export VAULT_NAMESPACE=platform/ai" in saltern().output


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("ADMIN_TOKEN", "wrong", "refused SALTERN_VAULT_ADMIN_TOKEN"),
        ("ADMIN_TOKEN", "", "SALTERN_VAULT_ADMIN_TOKEN is not set"),
        ("MOUNT", "cubbyhole", "not a KV version 2 engine"),
        ("MOUNT", 'kv" {', "SALTERN_VAULT_MOUNT must be a path"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_mounted(own_vault, mounts, setting, value, message):
    result = saltern("--apply", **{f"SALTERN_VAULT_{setting}": value})

    assert (result.exit_code, message in result.output) == (1, True), result.output
    assert f"{mounts.transit}/" not in own_vault.root.sys.list_mounted_secrets_engines()["data"]
