"""Each way in which a server can differ, and the verdict that it must get. The servers are simulated."""

import threading
from datetime import timedelta

import pytest
import requests
from django.utils import timezone

from audit.errors import Conflict
from gateway.contract import PROBE_PREFIX, ROUTES
from isolation import tasks
from isolation.actions.routes import grant_exception
from isolation.models import CheckRun, ProbeTenants, RouteException, Standing
from isolation.probes.client import fields_for
from notices.models import Notice
from tests.isolation.bench import KEY, open_routes, outcomes

#: What another maker's OpenAI-style server lacks.
PLAIN = {"/metrics", "/openapi.json", *ROUTES.values()} - {ROUTES["chat"]}


def separation(run, route="chat"):
    return run.results.get(kind="cache_separation", route=route)


def test_a_sound_server_passes_and_the_probes_leave_nothing_behind(bench, vault_server):
    simulator = bench.serve(ROUTES, ("sim-chat", "sim-embed"), echo_salt=True)
    run = bench.work()

    assert (run.status, run.simulated, run.vllm_versions) == ("passed", True, {"pool": "0.32.0"})
    assert open_routes() == set(ROUTES)
    judged = {(r.model, r.route): (r.outcome, r.method) for r in run.results.filter(kind="cache_separation")}
    assert judged["sim-chat", "messages"] == ("passed", "cached_tokens")
    assert judged["sim-embed", "rerank"] == ("passed", "counters")
    assert judged["sim-embed", "chat"] == ("not_applicable", "unserved")
    assert "gateway cut it out" in run.results.get(kind="salt_secrecy", route="chat").summary
    assert list(outcomes(run, "rotation").values()) == ["passed"]
    assert len(simulator.requests) < 600
    assert not {request.path for request in simulator.requests} & {"/pause", "/resume", "/invocations"}

    assert [tenant.slug for tenant in bench.cast.config().tenants] == [f"{PROBE_PREFIX}monitor-{bench.cast.server.pk}"]
    assert not ProbeTenants.objects.exists()
    stored = str(list(run.results.values()))
    assert not [r for r in simulator.requests if (r.body or {}).get("cache_salt", "none at all") in stored]
    assert bench.work() == run


def test_a_route_that_ignores_the_salt_closes_alone_and_reopens_on_a_pass(bench):
    simulator = bench.serve(("chat", "messages"))
    bench.work()
    (tenant,) = bench.provision("alpha")
    assert bench.verify(tenant) == ["live"]
    headers = {"Authorization": f"Bearer {bench.key_of(tenant)}"}

    def status(route):
        body = {"model": "sim-chat", **fields_for(route, "Hello")}
        return requests.post(bench.gateway.url + ROUTES[route], json=body, headers=headers, timeout=60).status_code

    simulator.faults.salt_ignored_on = {"/v1/messages"}
    run = bench.check()
    assert (run.status, outcomes(run, "cache_separation")) == ("failed", {"chat": "passed", "messages": "failed"})
    assert (status("chat"), status("messages")) == (200, 403)
    standing = Standing.objects.get(route="messages")
    with pytest.raises(Conflict, match="only a pass"):
        grant_exception(standing, actor=bench.cast.security, reason="Please", expires_at=timezone.now() + timedelta(1))

    simulator.faults.salt_ignored_on = set()
    assert outcomes(bench.retry(), "cache_separation") == {"messages": "passed"}
    assert status("messages") == 200
    (notice,) = Notice.objects.filter(topic="isolation.route_closed")
    assert [delivery.person for delivery in notice.deliveries.all()] == [bench.cast.security]


def test_caching_that_is_confirmed_off_is_no_plain_pass_and_is_watched(bench):
    simulator = bench.serve(caching="off")
    run = bench.work()
    assert (separation(run).outcome, separation(run).method) == ("not_applicable", "caching_off")
    assert "Timing found no other cache" in run.note
    assert open_routes() == {"chat"}

    simulator.faults.caching, simulator.faults.salt_ignored_on = "on", {"/v1/chat/completions"}
    bench.probe_lightly()
    assert separation(CheckRun.objects.first()).outcome == "failed"
    assert open_routes() == set()


def test_caching_that_comes_on_at_one_url_of_two_is_noticed(bench):
    first, second = bench.simulator(caching="off"), bench.simulator(caching="off")
    bench.register(first.url, second.url)
    bench.work()
    second.faults.caching = "on"
    bench.probe_lightly()
    rerun = bench.work()
    assert outcomes(rerun, "cache_separation", by="url") == {second.url: "passed"}
    bench.probe_lightly()
    assert bench.work() == rerun


def test_caching_that_is_silently_off_is_inconclusive_and_needs_an_exception(bench):
    bench.serve(caching="silently-off", prefill_delay=0)
    run = bench.work()
    assert (run.status, separation(run).outcome, open_routes()) == ("inconclusive", "inconclusive", set())
    (tenant,) = bench.provision("alpha")
    assert bench.verify(tenant) == ["verifying"]
    assert "No route of its models has passed" in tenant.verification_note

    tomorrow = timezone.now() + timedelta(days=1)
    grant_exception(Standing.objects.get(), actor=bench.cast.security, reason="Public data", expires_at=tomorrow)
    assert bench.verify(tenant) == ["live"]
    assert "exception" in tenant.check_results.get(kind="tenant_separation").summary

    RouteException.objects.update(expires_at=timezone.now())
    tasks.plan_checks()
    assert open_routes() == set()


def test_without_cached_tokens_the_servers_counters_decide(bench):
    bench.serve(("chat", "completions"), cached_tokens="never", salt_ignored_on={"/v1/completions"})
    run = bench.work()
    assert outcomes(run, "cache_separation") == {"chat": "passed", "completions": "failed"}
    assert {separation(run, route).method for route in ("chat", "completions")} == {"counters"}
    assert bench.verify(*bench.provision("alpha")) == ["live"]


def test_on_a_busy_server_without_cached_tokens_timing_decides(bench):
    """The other tenant hits its own cache all the time, which the server's counters would pass off as a leak."""
    simulator = bench.serve(("chat", "completions"), cached_tokens="never", salt_ignored_on={"/v1/completions"})
    quiet = threading.Event()

    def other_tenant():
        body = {"model": "sim-chat", "cache_salt": "theirs", **fields_for("chat", "word " * 40)}
        with requests.Session() as http:
            while not quiet.wait(0.005):
                http.post(simulator.url + ROUTES["chat"], json=body, headers={"Authorization": f"Bearer {KEY}"})

    traffic = threading.Thread(target=other_tenant)
    traffic.start()
    try:
        run = bench.conclusive(bench.work())
    finally:
        quiet.set()
        traffic.join()
    assert outcomes(run, "cache_separation") == {"chat": "passed", "completions": "failed"}
    assert outcomes(run, "rotation").get("chat") != "failed"


def test_a_plain_server_gets_chat_opened_by_cached_tokens_alone(bench):
    bench.serve(ROUTES, cached_tokens="on-hit", missing_routes=PLAIN)
    run = bench.work()
    assert (run.status, open_routes()) == ("passed", {"chat"})
    assert separation(run).evidence["control"]["cached_tokens"] > 1024
    assert bench.verify(*bench.provision("alpha")) == ["live"]


def test_timing_alone_verifies_a_tenant_and_is_plotted(bench):
    bench.serve(cached_tokens="never", missing_routes=PLAIN)
    run = bench.conclusive(bench.work())
    assert (separation(run).outcome, separation(run).method) == ("passed", "timing")
    page = bench.cast.browser(bench.cast.auditor).get(separation(run).get_absolute_url()).text
    assert "counted as a hit" in page
    assert page.count('<path class="trace"') == 3
    assert bench.verify(*bench.provision("alpha")) == ["live"]


def test_noisy_timing_is_inconclusive_even_where_the_salt_is_ignored(bench):
    leaky = {"/v1/chat/completions"}
    bench.serve(cached_tokens="never", missing_routes=PLAIN, prefill_delay=0, timing_noise=0.01, salt_ignored_on=leaky)
    result = separation(bench.work())
    assert (result.outcome, result.method, open_routes()) == ("inconclusive", "timing", set())
    assert "--enable-prompt-tokens-details" in result.next_step


def test_a_shared_cache_that_the_server_does_not_count_is_found_and_only_timing_clears_it(bench):
    simulator = bench.serve(prefill_delay=0.00008, uncounted_shared_cache=True)
    found = separation(bench.check(deep=True))
    assert (found.outcome, found.method) == ("failed", "timing")
    assert (separation(bench.retry()).outcome, open_routes()) == ("failed", set())

    simulator.faults.uncounted_shared_cache = False
    mended = separation(bench.conclusive(bench.retry()))
    assert (mended.outcome, "timing" in mended.evidence, open_routes()) == ("passed", True, {"chat"})


def test_an_outage_of_the_server_closes_nothing(bench):
    simulator = bench.serve()
    bench.work()
    simulator.faults.fail_with_status = 503
    assert (bench.check().status, open_routes()) == ("inconclusive", {"chat"})


def test_a_new_release_that_rejects_the_probes_does_not_stay_open_on_the_old_ones_evidence(bench):
    simulator = bench.serve()
    bench.work()
    simulator.faults.fail_with_status = 400
    assert (bench.check().status, open_routes()) == ("inconclusive", {"chat"})
    simulator.faults.version = "0.13.0"
    assert (bench.check().status, open_routes()) == ("inconclusive", set())


def test_a_dedicated_server_needs_every_check_but_separation(bench):
    simulator = bench.simulator(version="0.8.5")
    bench.cast.server = bench.register(simulator.url, isolation="dedicated")
    run = bench.work()
    assert {result.kind: result.outcome for result in run.results.filter(route="chat", tenant=None)} == {
        "cache_separation": "not_applicable",
        **dict.fromkeys(("client_salt", "salt_secrecy", "model_allowlist", "limits", "rotation"), "passed"),
    }
    assert bench.verify(*bench.provision("alpha", isolation="dedicated", isolation_reason="Regulated")) == ["live"]
