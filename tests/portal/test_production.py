"""What production mode refuses. Nothing here connects anywhere: settings are judged before the first connection."""

import os
import runpy
import secrets
import sys
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gateway.environment import SettingError
from portal import transport
from portal.cli import main

SAFE = {
    "SECRET_KEY": secrets.token_hex(32),
    "PORTAL_URL": "https://saltern.test",
    "DATABASE_URL": "postgresql://saltern:hunter2@db.test/saltern?sslmode=verify-full",
    "BROKER_URL": "rediss://:hunter2@broker.test/0",
    "LIMITS_URL": "rediss://:hunter2@limits.test/0",
    "VAULT_URL": "https://vault.test",
}


def load(**changes):
    """The settings that this environment gives, leaving those of the test process as they are."""
    environment = {f"SALTERN_{name}": value for name, value in (SAFE | changes).items()}
    loaded = {name: module for name, module in sys.modules.items() if name.startswith("portal.settings")}
    with patch.dict(os.environ, environment, clear=True), patch("portal.settings"):
        try:
            for name in loaded:
                del sys.modules[name]
            return runpy.run_path(loaded["portal.settings"].__file__)
        finally:
            sys.modules.update(loaded)


def test_production_is_the_default_and_checks_the_brokers_certificate():
    settings = load()

    assert settings["LOCAL_MODE"] is False
    assert settings["CELERY_BROKER_USE_SSL"]["ssl_cert_reqs"].name == "CERT_REQUIRED"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODE", "debug"),
        ("LOG_LEVEL", "debug"),
        ("TIME_ZONE", "Mars/Olympus"),
        ("SECRET_KEY", "hunter2"),
        ("SECRET_KEY", "ab" * 40),
        ("PORTAL_URL", "http://saltern.test"),
        ("PORTAL_URL", "saltern.test"),
        ("PORTAL_URL", "https://saltern.test/portal"),
        ("ALLOWED_HOSTS", "web,*"),
        ("DATABASE_URL", "sqlite:///saltern.db"),
        ("DATABASE_URL", "postgresql://saltern:hunter2@db.test:port/saltern"),
        ("DATABASE_URL", "postgresql://saltern:hunter2@db.test/saltern"),
        ("DATABASE_URL", "postgresql://saltern:hunter2@db.test/saltern?sslmode=require"),
        ("DATABASE_URL", "postgresql://saltern:hunter2@localhost/saltern?host=db.test"),
        ("BROKER_URL", "redis://:hunter2@broker.test/0"),
        ("BROKER_URL", "rediss://:hunter2@broker.test/0?ssl_cert_reqs=none"),
        ("BROKER_URL", "rediss://:hunter2@broker.test/0?ssl_check_hostname=false"),
        ("BROKER_URL", "memory://"),
        ("LIMITS_URL", SAFE["BROKER_URL"]),
        ("VAULT_URL", "http://vault.test"),
        ("PROMETHEUS_URL", "http://prometheus.test"),
        ("GATEWAY_URLS", "https://one.test,http://two.test"),
    ],
)
def test_an_unsafe_setting_is_named_without_its_password(name, value):
    with pytest.raises(SettingError, match=f"SALTERN_{name}") as refusal:
        load(**{name: value})

    assert "hunter2" not in str(refusal.value)


def test_every_problem_is_listed_at_once():
    with pytest.raises(SettingError) as refusal:
        load(SECRET_KEY="short", VAULT_URL="http://vault.test", EMAIL_HOST="mail.test", EMAIL_SECURITY="none")

    assert str(refusal.value).count("\n- ") == 3


def test_plain_connections_are_allowed_to_this_machine_and_to_hosts_vouched_for():
    settings = load(
        DATABASE_URL="postgresql://saltern@%2Frun%2Fpostgresql/saltern",
        BROKER_URL="redis://127.0.0.1/0",
        VAULT_URL="http://vault.test",
        PLAINTEXT_HOSTS="Vault.test",
    )

    assert settings["VAULT"].url == "http://vault.test"


def test_a_secret_in_a_file_outranks_the_variable(tmp_path):
    (tmp_path / "key").write_text(f"{(key := secrets.token_hex(32))}\n")

    assert load(SECRET_KEY_FILE=str(tmp_path / "key"))["SECRET_KEY"] == key
    with pytest.raises(SettingError, match="SALTERN_SECRET_KEY_FILE"):
        load(SECRET_KEY_FILE=str(tmp_path / "absent"))


def test_the_portals_address_is_written_as_browsers_write_it():
    assert load(PORTAL_URL="https://Saltern.test:443/")["CSRF_TRUSTED_ORIGINS"] == ["https://saltern.test"]


@given(st.sampled_from(["http", "redis", "postgresql"]), st.text(max_size=30))
def test_no_url_breaks_the_judgement(scheme, rest):
    assert len(transport.weaknesses({"X": f"{scheme}://{rest}"})) <= 1


def test_a_gateway_does_not_fetch_salts_in_the_clear():
    result = CliRunner().invoke(main, ["gateway"], env={"SALTERN_VAULT_URL": "http://vault.test"})

    assert result.exit_code == 1
    assert "SALTERN_VAULT_URL reaches vault.test without verified TLS" in result.output


@pytest.mark.parametrize(("url", "listen"), [("http://testserver", "0.0.0.0:1"), ("https://saltern.test", "[::1]:1")])
def test_local_sign_in_is_not_served_beyond_this_machine(settings, url, listen):
    settings.PORTAL_URL = url

    with patch("portal.cli.web.WebServer") as server:
        result = CliRunner().invoke(main, ["web", "--listen", listen])

    assert "loopback only" in result.output
    assert not server.called
