"""`saltern plan`, `apply` and `export`, over HTTP against a portal in this process."""

import json
import os
import subprocess
import sys
from datetime import timedelta

import click
import pytest
from click.testing import CliRunner
from django.utils import timezone

from audit.models import ChangeRecord
from portal.cli import main
from portal.register_file.client import Portal
from portal.stack.state import free_port
from tenants.actions.requests import change_tenant
from tenants.actions.tokens import issue_token
from tenants.models import RequestBatch, Tenant
from tests.cast import SETUP

FILE = """\
x-usual: &usual
  owner: owner@saltern.test
  sensitivity: internal
  models: [chat]
tenants:
  - {<<: *usual, slug: alpha, name: Alpha, rpm: 700, tpm: 5k}
  - <<: *usual
    slug: no
    name: Norway
"""
GITHUB = {"GITHUB_SERVER_URL": "https://git.example.org", "GITHUB_REPOSITORY": "it/register", "GITHUB_SHA": "4f2a9c1"}


@pytest.fixture
def env(cast, live_server):
    cast.tenant(rpm=600, tpm=9000)
    _, token = issue_token(cast.operator, actor=SETUP, name="ci", expires_at=timezone.now() + timedelta(days=1))
    return {"SALTERN_PORTAL_URL": live_server.url, "SALTERN_API_TOKEN": token, **GITHUB}


@pytest.fixture
def saltern(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "register.yaml").write_text(FILE)

    def run(*arguments, **other):
        # The command sets the last of these, and the runner then puts it back.
        whole = env | other | {"DJANGO_SETTINGS_MODULE": None}
        return CliRunner().invoke(main, arguments, env=whole, catch_exceptions=False)

    return run


@pytest.mark.slow
def test_a_file_is_planned_applied_exported_and_found_to_have_drifted(cast, saltern, tmp_path):
    plan = saltern("plan", "register.yaml")
    assert (plan.exit_code, Tenant.objects.count()) == (3, 1)
    assert plan.stdout.splitlines()[:6] == [
        "~ tenant alpha",
        "    at once    tpm: 9000 -> 5000",
        "    waits      rpm: 600 -> 700",
        "    to sign    owner@saltern.test; a security owner",
        "",
        "+ tenant no",
    ]

    applied = saltern("apply", "register.yaml", "--previewed", plan.stdout.split()[-1])
    batch = RequestBatch.objects.get()
    assert (applied.exit_code, batch.source_url) == (0, "https://git.example.org/it/register/commit/4f2a9c1")
    assert applied.stdout.strip().endswith(batch.get_absolute_url())
    assert saltern("plan", "register.yaml").exit_code == 0

    records = ChangeRecord.objects.count()
    for name in "export.yaml", "export.json":
        assert saltern("export", name).exit_code == 0
        assert json.loads(saltern("apply", name, "--json").stdout)["unchanged"] == 2
    assert ChangeRecord.objects.count() == records
    assert saltern("export").stdout == (tmp_path / "export.yaml").read_text()

    cast.tenant("bravo")
    assert [saltern("plan", "register.yaml", *flags).exit_code for flags in ([], ["--partial"])] == [4, 0]
    change_tenant(Tenant.objects.get(slug="alpha"), actor=cast.owner, reason="Too costly", tpm=100)
    drifted = saltern("plan", "register.yaml", "--partial")
    assert (drifted.exit_code, "to tpm: tenant.changed by owner@saltern.test" in drifted.stdout) == (4, True)


def test_a_failure_says_where_and_why(saltern, tmp_path):
    (tmp_path / "bad.yaml").write_text(FILE.replace("[chat]", "[chta]") + "prices:\n  - model: chat\n    promt: 1\n")
    refused = saltern("apply", "bad.yaml")
    assert (refused.exit_code, Tenant.objects.count()) == (1, 1)
    assert [line.split(": ")[:2] for line in refused.stderr.splitlines()] == [
        ["bad.yaml:4", "models"],
        ["bad.yaml:12", "promt"],
        ["Error", "Nothing was changed."],
    ]

    (tmp_path / "kept.yaml").write_text(FILE)
    for variables, words in [
        ({"SALTERN_API_TOKEN": "saltern-api-wrong"}, "answered 401"),
        ({"SALTERN_API_TOKEN": None}, "SALTERN_API_TOKEN is not set"),
        ({"SALTERN_PORTAL_URL": None}, "Set --portal"),
        ({"SALTERN_PORTAL_URL": f"http://127.0.0.1:{free_port()}"}, "cannot be reached"),
    ]:
        failed = saltern("export", "kept.yaml", **variables)
        assert (bool(failed.exit_code), words in failed.stderr) == (True, True), failed.stderr
    assert (tmp_path / "kept.yaml").read_text() == FILE


def test_a_token_is_not_sent_in_the_clear(monkeypatch):
    monkeypatch.delenv("SALTERN_PLAINTEXT_HOSTS", raising=False)
    with pytest.raises(click.UsageError, match="in the clear"):
        Portal.at("http://saltern.example.org", None)


@pytest.mark.slow
def test_the_commands_need_neither_django_nor_the_servers_settings(env, pytestconfig):
    code = "import sys; sys.modules['django'] = None; from portal.cli import main; main()"
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("SALTERN_", "DJANGO_"))}
    options = {"env": clean | env, "cwd": pytestconfig.rootpath, "capture_output": True}
    done = subprocess.run([sys.executable, "-c", code, "apply", "-"], input=FILE.encode("utf-16"), **options)
    assert (done.returncode, done.stderr, Tenant.objects.count()) == (0, b"", 2)
