"""The doctor against real services that are set up wrongly. tests/deploy runs it on ones that are set up well."""

import dataclasses
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import pytest
import redis
from click.testing import CliRunner
from django.db import connection

from gateway import contract
from gateway.vault import Vault
from portal.cli import main
from portal.doctor import gateway, portal, stores, vault
from portal.install import certificates
from portal.stack.state import free_port
from rotation import vault_policies
from tenants.models import Server

MOUNTS = vault_policies.Mounts()


@pytest.fixture
def salt(vault_server):
    path = f"salts/{uuid.uuid4()}"
    Vault(vault_server.access("worker")).create(path, {"salt": "never to be shown"})
    return path


@pytest.fixture
def login_with(vault_server):
    """The access of a new AppRole that has exactly this policy."""

    def make(policy, **role):
        name, root = uuid.uuid4().hex, vault_server.root
        root.sys.create_or_update_policy(name, policy)
        root.write_data(f"auth/approle/role/saltern-{name}", data={"token_policies": [name], **role})
        return dataclasses.replace(vault_server.access("web"), **vault_policies.issue_credentials(root, name, MOUNTS))

    return make


def failures(findings):
    findings = list(findings)
    assert all(finding.remedy for finding in findings if finding.verdict != "ok")
    assert "never to be shown" not in str(findings)
    return {finding.subject: finding.seen for finding in findings if finding.verdict == "failed"}


def allowing(path, capability):
    return f'path "{path}" {{ capabilities = ["{capability}"] }}'


@pytest.mark.parametrize("role", vault_policies.ROLES)
@pytest.mark.parametrize("login", vault_policies.ROLES)
def test_each_role_passes_with_its_own_login_alone(vault_server, salt, role, login):
    failed = failures(vault.examine(role, vault_server.access(login), [salt]))

    assert bool(failed) == (role != login)
    assert ("Salts" in failed) == ((role == "gateway") != (login == "gateway"))


@pytest.mark.parametrize("role", ["web", "worker"])
def test_a_right_to_read_salts_is_found_before_there_is_any_salt(login_with, role):
    access = login_with(vault_policies.policy(role, MOUNTS) + allowing("saltern/data/salts/+", "read"))

    assert "CAN read salts" in failures(vault.examine(role, access, []))["Salts"]


def test_a_right_to_read_one_salt_in_use_is_found(login_with, salt):
    access = login_with(vault_policies.policy("worker", MOUNTS) + allowing(f"saltern/data/{salt}", "read"))

    assert set(failures(vault.examine("worker", access, [salt]))) == {"Salts"}


def test_a_right_to_become_the_gateway_is_found(login_with):
    access = login_with(vault_policies.policy("worker", MOUNTS) + allowing("auth/approle/role/*", "update"))

    assert "saltern-gateway/secret-id" in failures(vault.examine("worker", access, []))["Vault policy"]


def test_a_role_that_is_refused_everything_does_not_pass_for_one_that_cannot_read(vault_server, login_with, salt):
    wrong_mount = dataclasses.replace(vault_server.access("worker"), mount="elsewhere")

    for access in wrong_mount, login_with(allowing("nothing", "read")):
        assert "Not judged" in failures(vault.examine("worker", access, [salt]))["Salts"]


def test_salts_are_still_tried_when_vault_will_not_list_the_roles_rights(login_with, salt):
    access = login_with(vault_policies.policy("gateway", MOUNTS), token_no_default_policy=True)

    failed = failures(vault.examine("worker", access, [salt]))

    assert "Not judged" in failed["Vault policy"]
    assert "CAN read" in failed["Salts"]


def test_a_salt_missing_from_vault_fails_the_gateway(vault_server):
    assert "not in Vault" in failures(vault.examine("gateway", vault_server.access("gateway"), ["salts/lost"]))["Salts"]


def test_a_sealed_vault_is_named(sealable_vault):
    sealable_vault.seal()

    assert "sealed" in failures(vault.examine("web", sealable_vault.access("web"), []))["Vault"]


def test_a_wrong_redis_password_is_named_and_not_shown(redis_server):
    url = f"redis://:hunter2@127.0.0.1:{redis_server.port}/0"

    assert failures(stores.broker(url)) == {"Broker": "It refused the login."}


def test_a_limit_store_that_evicts_or_refuses_scripts_is_found(private_redis):
    url = private_redis.url(0)
    with redis.Redis.from_url(url) as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
        assert [finding.verdict for finding in stores.limit_store("gateway", url)] == ["warning"]

        client.execute_command("ACL", "SETUSER", "default", "-eval")
        assert "refused a command" in failures(stores.limit_store("gateway", url))["Limit store"]


@pytest.fixture
def worker_settings(db, settings, vault_server, redis_url):
    settings.VAULT = vault_server.access("worker")
    settings.LIMITS_URL = redis_url
    with patch.object(settings._wrapped, "CELERY_BROKER_URL", redis_url):
        yield settings


def test_an_unprotected_table_of_change_records_is_found(worker_settings):
    assert failures(portal.examine("worker")) == {}
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE audit_changerecord DISABLE TRIGGER USER")

    assert set(failures(portal.examine("worker"))) == {"Change records"}


def test_every_absent_service_is_reported_in_one_run(worker_settings):
    port = free_port()
    worker_settings.PROMETHEUS_URL = worker_settings.OIDC_ISSUER = worker_settings.PORTAL_URL = (
        f"http://127.0.0.1:{port}"
    )
    worker_settings.GATEWAY_URLS = [worker_settings.PORTAL_URL]
    worker_settings.LOCAL_MODE, worker_settings.SEND_EMAIL = False, True
    worker_settings.EMAIL_HOST, worker_settings.EMAIL_PORT = "127.0.0.1", port

    assert {"Settings", "Prometheus", "Mail", f"Gateway at http://127.0.0.1:{port}"} == set(
        failures(portal.examine("worker"))
    )
    assert "Sign-in" in failures(portal.examine("web"))


def test_a_missing_setting_is_a_finding_and_the_exit_status():
    result = CliRunner().invoke(
        main, ["doctor"], env={"SALTERN_GATEWAY_TOKEN": "t", "SALTERN_PORTAL_URL": "http://[::1]"}
    )

    assert result.exit_code == 1
    assert "As the gateway" in result.output
    assert "SALTERN_VAULT_URL is not set" in result.output


def test_a_server_under_a_private_authority_is_reached_once_that_is_named(settings, monkeypatch, tmp_path):
    class Vllm(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b'{"version": "0.32.0", "data": [{"id": "simulated"}]}')

    authority = certificates.new_authority()
    (tmp_path / "ca.pem").write_text(certificates.public_part(authority))
    (tmp_path / "tls.pem").write_text(certificates.issue(authority, "127.0.0.1"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Vllm) as listener:
        listener.socket = tls.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        server = Server(name="private", urls=[f"https://127.0.0.1:{listener.server_port}"])
        in_config = contract.Server("private", server.urls, [])

        untrusted = [portal.vllm_server(server), gateway.vllm_server(in_config, None)]
        settings.UPSTREAM_CA = str(tmp_path / "ca.pem")
        monkeypatch.setenv("SALTERN_UPSTREAM_CA", settings.UPSTREAM_CA)
        trusted = [portal.vllm_server(server), gateway.vllm_server(in_config, None)]
        listener.shutdown()

    assert all(finding.verdict == "failed" and "SALTERN_UPSTREAM_CA" in str(finding) for finding in untrusted)
    assert [finding.verdict for finding in trusted] == ["ok", "ok"]
