"""The chart's own commands and settings, run in production mode against a simulated vLLM."""

import json
import math

import pytest

from gateway.direct import direct_session
from simulator import serve_in_thread
from tests.e2e.stack import onboard
from tests.kubernetes.release import MODELS, NAMESPACE
from tests.polling import wait_for


@pytest.fixture(scope="module")
def tenant(release):
    with serve_in_thread(key="upstream-key") as vllm:
        del vllm.models[1:]
        try:
            release.start()
            server = {"urls": [vllm.url], "api_key": "upstream-key", "routes": ["chat"], "hidden_engines": 1}
            release.api("operator").post("servers/", name="simulated", **server)
            yield onboard(release)
        finally:
            release.stop()


def prometheus(release, path, **query):
    reply = direct_session().get(f"{release.prometheus.url}/api/v1/{path}", params=query, timeout=60)
    assert reply.ok, reply.text
    return reply.json()["data"]


def test_a_tenant_is_served_with_a_salt_and_no_process_has_an_approle(release, tenant):
    prompt = "A prompt long enough to fill several blocks of the cache. " * 20
    assert [tenant.cached_tokens(prompt) > 0 for _ in range(2)] == [False, True]
    assert "approle/" not in release.vault.root.sys.list_auth_methods()["data"]
    assert all(release.pods[name].passes("livenessProbe") for name in ("web-1", "gateway-1"))


def test_a_gateway_tells_the_portal_its_pod_and_its_lease(release, tenant):
    (replica,) = release.api("operator").list("replicas/")
    uid = release.pods["gateway-1"].object["metadata"]["uid"]
    assert (replica["pod"], replica["lease_seconds"]) == (f"{NAMESPACE}/gateway-1/{uid}", 900)


def test_the_web_process_reads_kubernetes_with_its_own_token(release, tenant):
    body = {"name": "fleet", "source": f"kubernetes://absent.{MODELS}"}
    assert "no endpoint that is ready" in release.api("operator").request("POST", "servers/", json=body).text


def test_every_query_of_the_dashboard_finds_figures_with_the_labels_that_it_shows(release, tenant):
    dashboard = json.loads(release.get("configmaps", "dashboard")["data"]["saltern.json"])
    waiting = [target for panel in dashboard["panels"] for target in panel["targets"]]

    def has_figures(target):
        found = prometheus(release, "query", query=target["expr"].replace("$__rate_interval", "5m"))["result"]
        shown = target.get("legendFormat", "").partition("}}")[0].removeprefix("{{")
        return any(math.isfinite(float(each["value"][1])) and (not shown or shown in each["metric"]) for each in found)

    def all_found():
        tenant.chat()
        tenant.request("GET", "/metrics")
        waiting[:] = [target for target in waiting if not has_figures(target)]
        return not waiting

    wait_for(all_found, waiting, interval=0.5)


def test_the_alert_rules_load_and_a_lease_of_under_an_hour_alone_raises_none(release, tenant):
    (group,) = prometheus(release, "rules")["groups"]
    rules = {rule["name"]: rule["query"] for rule in group["rules"]}
    expiring = rules["SalternConfigExpiring"]
    wait_for(lambda: prometheus(release, "query", query=expiring.replace("time()", "(time() + 600)"))["result"])
    assert not prometheus(release, "query", query=expiring)["result"]
    wait_for(lambda: not prometheus(release, "query", query=rules["SalternPortalDown"])["result"])
