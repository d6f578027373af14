"""After every error path has run on the whole stack, a known key and salt are nowhere but where they belong."""

import base64
import secrets
import subprocess
from contextlib import suppress

import pytest

from gateway.contract import KEY_PREFIX, ROUTES, digest_of
from gateway.direct import direct_session
from tests.gateway.configs import body
from tests.gateway.error_paths import ECHOES, provoke_errors
from tests.polling import wait_for

NAME = "error-paths"


@pytest.fixture
def tenant(stack, simulated_vllm):
    """On a server of its own, which the test can make fail, with every route open."""
    operator, simulated_vllm.key = stack.api("operator"), secrets.token_urlsafe()
    server = {"urls": [simulated_vllm.url], "api_key": simulated_vllm.key, "hidden_engines": 1}
    operator.post("servers/", name=NAME, isolation="dedicated", **server)
    tenant = stack.onboard(NAME, models=[f"sim-chat@{NAME}", f"sim-embed@{NAME}"], isolation="dedicated", rpm=99)
    for route, path in ROUTES.items():
        given = body(route) | {"model": f"sim-{body(route)['model']}"}
        wait_for(lambda path=path, given=given: tenant.request("POST", path, json=given).ok, f"{path} to open")

    def being_checked():
        return {run["server"] for run in operator.list("checks/", status="running")}

    wait_for(lambda: NAME not in being_checked(), "the checks to end")
    yield tenant
    operator.post(f"tenants/{NAME}/offboard/", reason="Its server ends with this test")
    operator.post(f"servers/{NAME}/retire/", reason="It ends with this test")


def api_replies(stack):
    """Every list and export in the API's schema, and all that it tells of the tenant and its server."""
    auditor = stack.api("auditor")
    paths = [
        path.removeprefix("/api/v1/").replace("{slug}", NAME).replace("servers/{name}", f"servers/{NAME}")
        for path, methods in auditor.get("schema/")["paths"].items()
        if "get" in methods
    ]
    replies = {path: auditor.request("GET", path).content for path in paths if "{" not in path}
    return replies | {"gateway/config/": stack.api("gateway").request("GET", "gateway/config/").content}


def files(stack, *folders):
    """Redis is read from its append-only file, which also holds the messages and counters that are gone by now."""
    found = {}
    for folder in folders:
        for path in (stack.state / folder).rglob("*"):
            with suppress(IsADirectoryError, FileNotFoundError):
                found[folder] = found.get(folder, b"") + path.read_bytes()
    return found


def spellings(text):
    """As it is, as a dump writes bytes, and at each alignment in base64, as Celery writes a task's arguments."""
    raw = text.encode()
    return [raw, raw.hex().encode(), *(base64.b64encode(raw[start:])[:-4] for start in range(3))]


def test_no_error_path_leaves_a_key_or_a_salt_in_a_reply_log_export_or_store(stack, tenant, simulated_vllm, binaries):
    salt, auditor = stack.salt_of(NAME), stack.api("auditor")
    replies = provoke_errors(
        tenant.gateways[0], simulated_vllm, key=tenant.key, salt=salt, chat="sim-chat", embed="sim-embed"
    )
    assert all("error" in reply for reply in replies)
    assert sum("[redacted]" in reply for reply in replies) >= ECHOES

    # The portal meets the same failing server, and a tenant's key where it expects a token.
    check = stack.api("security").post("checks/", server=NAME)
    wait_for(lambda: auditor.get(f"checks/{check['id']}/")["status"] != "running", "the check to end")
    refused = auditor.request("GET", "tenants/", headers={"Authorization": f"Bearer {tenant.key}"})
    assert refused.status_code == 401
    wait_for(lambda: auditor.get(f"tenants/{NAME}/usage/")["requests"] > len(ROUTES), "the failed streams' usage")

    dump = [binaries.find("pg_dump"), stack.ready["database_url"]]
    places = {
        "gateway replies": "".join(replies).encode(),
        "refusal": refused.content,
        "check": auditor.request("GET", f"checks/{check['id']}/").content,
        "key": auditor.request("GET", f"keys/{tenant.key_id}/").content,
        "metrics": direct_session().get(f"{stack.ready['gateways_internal'][0]}/metrics", timeout=60).content,
        "database": subprocess.run(dump, capture_output=True, check=True).stdout,
        **api_replies(stack),
        **files(stack, "logs", "redis", "gateways"),
    }

    def holding(text):
        return {name for name, content in places.items() if any(each in content for each in spellings(text))}

    # The search does find what should be there.
    assert holding(NAME) >= {"metrics", "database", "logs", "redis", "gateways", "changes/export/", "statement/csv/"}
    assert holding(digest_of(tenant.key)) >= {"database", "gateways", "gateway/config/"}
    for secret in (tenant.key.removeprefix(KEY_PREFIX), salt, simulated_vllm.key):
        assert holding(secret[:12]) | holding(secret[-12:]) == set()
