"""Known traffic through the running stack, and what the ledger, the charts and the alerts make of it."""

import json
import re
import uuid
from collections import Counter
from decimal import Decimal

import pytest
import redis
from playwright.sync_api import expect

from gateway.contract import REFUSAL_HEADER, ROUTES
from tests.e2e.api import LiveTenant
from tests.polling import wait_for

COUNTS = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")


def bodies(text):
    messages = [{"role": "user", "content": text}]
    generating = {
        "chat": {"messages": messages, "max_tokens": 5, "stream_options": {"include_usage": True}},
        "completions": {"prompt": text, "max_tokens": 6, "stream_options": {"include_usage": True}},
        "responses": {"input": text, "max_output_tokens": 7},
        "messages": {"messages": messages, "max_tokens": 8},
    }
    for route, body in generating.items():
        yield route, {"model": "sim-chat", "stream": True, **body}
        yield route, {"model": "sim-chat", **{name: value for name, value in body.items() if name != "stream_options"}}
    yield "embeddings", {"model": "sim-embed", "input": [text, "and another"]}
    yield "rerank", {"model": "sim-embed", "query": "which", "documents": [text, "or this"]}
    yield "score", {"model": "sim-embed", "text_1": "which", "text_2": [text, "or this"]}


def servers_count(route, reply):
    """The usage that the server itself put into a reply, read without any of the gateway's code."""
    assert reply.ok, reply.text
    events = [json.loads(data) for data in re.findall(r"^data: (\{.*)", reply.text, re.MULTILINE)] or [reply.json()]
    usage = [found for event in events if (found := event.get("response", event).get("usage"))][-1]
    if route == "messages":
        cached = usage.get("cache_read_input_tokens", 0)
        prompt = usage["input_tokens"] + cached + usage.get("cache_creation_input_tokens", 0)
    else:
        cached = (usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}).get("cached_tokens", 0)
        prompt = usage.get("prompt_tokens") or usage.get("input_tokens") or usage["total_tokens"]
    completion = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    return Counter(dict(zip(COUNTS, (1, prompt, cached, completion), strict=True)))


def use_every_route(tenant):
    sent = list(bodies(" ".join(uuid.uuid4().hex for _ in range(12))))
    assert {route for route, _ in sent} == set(ROUTES)
    replies = [
        (route, tenant.request("POST", ROUTES[route], gateway=n % 2, json=body)) for n, (route, body) in enumerate(sent)
    ]
    return sum((servers_count(route, reply) for route, reply in replies), Counter())


@pytest.fixture(scope="module")
def billed(stack):
    """A tenant that has used every route before, while and after the portal was away, and the server's own count."""
    tenant = stack.onboard(models=("sim-chat", "sim-embed"))
    counted = use_every_route(tenant)
    with stack.paused("web"):
        counted += use_every_route(tenant)
        wait_for(lambda: list((stack.state / "gateways").glob("*/usage/*.json")), "a batch to wait on disk")
    stack.restart("web")
    return tenant, counted + use_every_route(tenant)


def test_ledger_equals_the_servers_own_usage_across_a_portal_restart(stack, billed):
    tenant, counted = billed

    def ledger():
        usage = stack.api("owner").get(f"tenants/{tenant.slug}/usage/")
        return usage["requests"] >= counted["requests"] and usage

    usage = wait_for(ledger, "the last batch")
    assert {name: usage[name] for name in COUNTS} == counted
    assert counted["cached_tokens"] > 0
    assert (usage["estimated_requests"], Decimal(usage["cost"]) > 0) == (0, True)


def example_traffic(stack, slug):
    def totals():
        found = stack.api("owner").get(f"tenants/{slug}/metrics/", span="15m")["totals"]
        return found and found["cached_tokens"] and found["first_token_p95"]

    return wait_for(totals, f"the traffic of {slug} to hit the cache")


def test_probing_raises_an_alert_while_steady_traffic_and_a_rotation_do_not(stack):
    security, steady, probed = stack.api("security"), "code-review", "support-assistant"
    example_traffic(stack, steady)
    rotation = security.post(f"tenants/{steady}/rotations/", reason="Routine")
    key = stack.api("owner").post(f"tenants/{probed}/keys/", name="prober")
    prober = LiveTenant(probed, key["secret"], key["id"], "sim-chat", stack.gateways)
    wait_for(lambda: set(prober.statuses()) == {200}, "the new key to work")
    wait_for(lambda: security.get(f"rotations/{rotation['id']}/")["status"] in {"live", "completed"}, "the rotation")
    for number in range(40):
        prober.chat(f"The patient's name is {number}", cache_salt=f"guess-{number}", gateway=number % 2)
        prober.request("GET", "/metrics", gateway=number % 2)

    def kinds(slug):
        return {alert["kind"] for alert in security.list("alerts/", tenant=slug)}

    wait_for(lambda: kinds(probed) == {"one_token_burst", "client_salts", "denied_paths"}, "three alerts")
    assert kinds(steady) == set()
    for alert in security.list("alerts/", tenant=probed):
        assert security.post(f"alerts/{alert['id']}/acknowledge/", reason="Our own test")["state"] == "acknowledged"
    security.post(f"keys/{key['id']}/revoke/", reason="The test is over")


def test_example_tenants_charts_come_alive_and_can_be_read_by_pointer_and_keyboard(stack, signed_in):
    example_traffic(stack, "support-assistant")
    page = signed_in("owner", viewport={"width": 390, "height": 800})
    page.goto("/tenants/support-assistant/traffic/?span=15m")
    chart = page.get_by_role("figure").filter(has_text="Cache hit share")
    expect(chart.get_by_role("img")).to_have_accessible_name(re.compile(r"highest [\d.]+%"))
    moment = chart.locator(".moment")
    chart.get_by_role("img").hover()
    expect(moment).to_have_text(re.compile(r"\d\d:\d\d:\d\d UTC"))
    middle = moment.text_content()
    chart.get_by_role("img").press("Home")
    expect(moment).not_to_have_text(middle)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_charts_show_the_known_traffic(stack, billed):
    tenant, counted = billed

    def agrees():
        totals = stack.api("owner").get(f"tenants/{tenant.slug}/metrics/")["totals"] or {}
        return {name: totals.get(name) for name in COUNTS} == pytest.approx(dict(counted), rel=0.2)

    assert wait_for(agrees, "Prometheus to have counted the same")


def test_fleet_shows_the_server_that_prometheus_discovered(stack):
    def hit_rates():
        servers = stack.api("operator").get("fleet/metrics/", span="15m")["servers"]
        return [
            rate
            for load in servers
            if load["server"] == "simulator"
            for rate in load["series"]["prefix_hit_rate"]
            if rate
        ]

    assert 0 < max(wait_for(hit_rates, "the simulator's own series")) <= 1


def test_keys_of_the_example_traffic_are_in_no_log(stack):
    (traffic,) = [process for process in stack.family() if "portal.local.traffic" in process.cmdline()]
    keys = [sender["key"] for sender in json.loads(traffic.environ()["SALTERN_EXAMPLE_TRAFFIC"])]
    assert len(keys) == 2
    assert not [key for key in keys for text in [stack.output, *stack.logs().values()] if key in text]


def test_spent_budget_is_rebuilt_from_the_ledger_after_redis_and_the_gateways_forget_it(stack):
    tenant, owner = stack.onboard(models=("sim-large",), budget="0.01"), stack.api("owner")

    def refusals():
        return [tenant.chat(gateway=number).headers.get(REFUSAL_HEADER) for number in range(2)]

    assert refusals() == [None, None]
    assert tenant.chat("salt " * 8000).ok
    wait_for(lambda: Decimal(owner.get(f"tenants/{tenant.slug}/usage/")["cost"]) > Decimal("0.01"), "the ledger")

    # A gateway that ran on after the wipe would refill Redis from its memory, and the ledger would go untested.
    gateways, counter = ("gateway-1", "gateway-2"), f"*tenant:{tenant.slug}"
    with redis.Redis.from_url(stack.secrets["settings.web"]["SALTERN_LIMITS_URL"]) as limits:
        assert limits.keys(counter)
        with stack.paused(*gateways):
            limits.flushdb()
            stack.restart(*gateways)
        wait_for(lambda: limits.keys(counter), "the counter to return without a request")
    assert refusals() == ["budget", "budget"]
