"""What a running `saltern up` shows, and what it keeps to itself."""

import json
import re
import stat
import subprocess
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
import requests

from portal.stack.service import is_alive
from portal.stack.state import free_port
from tests.e2e.stack import ROOT, SALTERN
from tests.polling import TIMEOUT

ROLES = {"operator", "security", "owner", "auditor"}


def credentials(stack):
    kept = stack.secrets
    return {
        **{name: kept[name] for name in ("postgres.postgres", "postgres.saltern", "redis", "django", "simulator")},
        **{f"vault.{role}": kept[f"vault.{role}"]["secret_id"] for role in ("web", "worker", "gateway")},
        **kept["vault"],
        **kept["prepared"]["tokens"],
        "gateway_token": kept["prepared"]["gateway_token"],
        "monitoring_token": kept["prepared"]["monitoring_token"],
    }


def test_the_ready_file_leads_to_everything_that_runs(stack):
    ready = stack.ready

    assert ready["portal"] == f"http://127.0.0.1:{stack.port}"
    assert len(ready["gateways"]) == len(ready["pids"]["gateways"]) == 2
    assert set(ready["pids"]) >= {"web", "worker", "beat", "vault", "redis", "postgres", "prometheus"}
    assert all(map(is_alive, stack.pids.values()))
    assert set(ready["tokens"]) == ROLES
    assert all(stack.api(role).request("GET", "tenants/").ok for role in ROLES)
    with psycopg.connect(ready["database_url"]) as connection:
        assert connection.execute("SELECT FROM django_migrations").rowcount


def test_the_printed_curl_line_gets_an_answer_from_the_labelled_simulator(stack):
    line = re.search(r"curl .*", stack.output).group()

    reply = json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout)

    assert reply["choices"][0]["message"]["content"]
    assert "simulated" in stack.output


def test_a_printed_sign_in_link_works_once(stack, new_page):
    link = re.search(r"auditor: .*\n\s*(http\S+)", stack.output).group(1)
    first, second = new_page(), new_page()

    for page in first, second:
        page.goto(link)
        page.goto(stack.portal)

    assert "auditor@saltern.test" in first.content()
    assert "sign-in" in second.url


def test_prometheus_scrapes_the_portal_and_the_gateways_and_server_that_it_lists(stack, wait_for):
    def scraped():
        reply = requests.get(f"{stack.ready['prometheus']}/api/v1/query", params={"query": "up == 1"}).json()
        return sorted(series["metric"]["job"] for series in reply["data"]["result"])

    jobs = ["saltern-gateway", "saltern-gateway", "saltern-portal", "vllm"]
    # Prometheus also discovers any server that another test has registered.
    assert wait_for(lambda: scraped()[:4] == jobs, "four targets")


def test_everything_listens_on_loopback_only(stack):
    # Without the right to trace, root cannot see the sockets of PostgreSQL's user through its process.
    ports = {stack.port, *json.loads((stack.state / "ports.json").read_text()).values()}

    listeners = [c.laddr for c in psutil.net_connections("tcp") if c.status == "LISTEN" and c.laddr.port in ports]

    assert {address.port for address in listeners} == ports
    assert {address.ip for address in listeners} == {"127.0.0.1"}


def test_each_process_is_given_only_its_own_credentials(stack):
    portal = {"postgres.saltern", "redis", "django"}
    expected = {
        "web": portal | {"vault.web"},
        "worker": portal | {"vault.worker"},
        "slow_worker": portal | {"vault.worker"},
        "beat": portal,
        "gateway-1": {"redis", "vault.gateway", "gateway_token"},
        "simulator": {"simulator"},
        "prometheus": set(),
        "vault": set(),
    }

    def held_by(name):
        environment = str(psutil.Process(stack.pids[name]).environ())
        return {label for label, secret in credentials(stack).items() if secret in environment}

    assert {name: held_by(name) for name in expected} == expected


def test_no_credential_is_in_a_command_line_or_a_log(stack):
    links = [urlsplit(link).path for link in re.findall(r"^  (http\S+)$", stack.output, re.MULTILINE)]
    texts = stack.logs() | {
        process.pid: " ".join(process.cmdline()) for process in map(psutil.Process, stack.pids.values())
    }
    hidden = credentials(stack) | dict(enumerate(links))

    assert len(links) == len(ROLES)
    assert [(label, where) for label, secret in hidden.items() for where, text in texts.items() if secret in text] == []


@pytest.mark.parametrize("name", ["ready.json", "secrets.json", "redis/redis.conf", "logs/web.log"])
def test_files_with_secrets_are_private(stack, name):
    assert stat.S_IMODE((stack.state / name).stat().st_mode) == 0o600


def test_postgres_never_runs_as_root(stack):
    assert psutil.Process(stack.pids["postgres"]).uids().effective != 0


@pytest.mark.slow
def test_the_gateway_does_not_load_django():
    code = "from portal.cli import gateway; import gateway.main, sys; sys.exit('django' in sys.modules)"

    assert subprocess.run([SALTERN[0], "-c", code], cwd=ROOT).returncode == 0


def test_a_second_start_on_the_same_state_is_refused_and_harms_nothing(stack):
    before = stack.ready
    command = [*SALTERN, "up", "--state", stack.state, "--port", str(free_port())]

    second = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT)

    assert second.returncode == 1
    assert f"already running on {stack.state} (process {stack.process.pid})" in second.stderr
    assert stack.ready == before
    assert all(map(is_alive, stack.pids.values()))


def test_an_upstream_that_refuses_the_key_stops_the_start_with_a_plain_message(stack, new_stack):
    upstream = stack.ready["upstream"]
    refused = new_stack("--upstream", upstream, "--upstream-key", "not-the-key").launch()

    assert refused.process.wait(TIMEOUT) == 1
    assert f"Error: {upstream} refused the API key" in refused.output
    assert list((refused.state / "pids").glob("*.json")) == []
    assert "not-the-key" not in refused.output + str(refused.logs())
