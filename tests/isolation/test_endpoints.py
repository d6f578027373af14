"""Evidence belongs to the endpoint, and to the shape of request. The servers are simulated."""

from datetime import timedelta

import pytest
from django.utils import timezone

from audit.errors import Conflict
from audit.models import ChangeRecord
from isolation import tasks
from isolation.actions.runs import make_baseline
from isolation.models import CheckRun, Standing
from isolation.suite.session import Session
from notices.models import Notice
from simulator import ExternalCache, Leak
from tenants.actions.servers import reconnect_server
from tenants.models import Key, Tenant
from tenants.rollout.models import ConfigEntry
from tests.cast import SETUP
from tests.isolation.bench import KEY, open_routes, outcomes


def reconnect(bench, *simulators):
    bench.vault_as("web")
    reconnect_server(bench.cast.server, actor=SETUP, urls=[s.url for s in simulators], api_key=KEY, reason="Scaling")
    bench.vault_as("worker")
    bench.catch_up()


def served_by(simulator, bench, keys):
    """How many of these tenants' requests, which must all succeed, reach the simulator."""
    before = len(simulator.requests)
    assert {bench.call(key) for key in keys} == {200}
    return len(simulator.requests) - before


def test_data_parallel_ranks_pass_and_serve(bench):
    simulator = bench.serve(("chat", "responses"), ranks=2, prefill_delay=0)
    run = bench.work()
    assert (run.status, open_routes()) == ("passed", {"chat", "responses"})
    assert {request.headers.get("X-data-parallel-rank") for request in simulator.requests} == {None, "0", "1"}
    assert bench.call(bench.live_key()) == 200
    shown = bench.cast.api(bench.cast.auditor).get(f"/api/v1/checks/{run.pk}/").json()
    assert 0 < shown["miss_chance"] <= 1e-3
    result = run.results.get(kind="cache_separation", route="chat")
    assert "missed a leak on one of 2 engines is 1 in" in result.summary
    assert "Chance of a miss" in bench.cast.browser(bench.cast.auditor).get(result.get_absolute_url()).text


@pytest.mark.parametrize("routing", ["in-turn", "connection"])
def test_one_leaking_pod_behind_a_url_closes_it_and_it_stays_closed(bench, routing):
    bench.serve(workers=2, routing=routing, leaks=[Leak(engines={1})], prefill_delay=0)
    for _ in range(3):
        assert (bench.check().status, open_routes()) == ("failed", set())
    assert Notice.objects.filter(topic="isolation.route_closed").count() == 1


@pytest.mark.parametrize("caching", ["on", "off"])
def test_an_external_cache_that_ignores_the_salt_is_closed_by_an_ordinary_run(bench, caching):
    bench.serve(caching=caching, external_cache=ExternalCache(chunk_tokens=1024, counted=caching == "on"))
    assert (bench.work().status, open_routes()) == ("failed", set())


def test_a_decoding_engine_that_counts_every_prompt_as_cached_is_judged_by_timing(bench):
    bench.serve(cached_tokens="transferred")
    run = bench.conclusive(bench.work())
    assert (run.status, open_routes(), Standing.objects.get().method) == ("passed", {"chat"}, "timing")
    bench.probe_lightly()
    assert open_routes() == {"chat"}


def test_a_leak_in_one_shape_closes_that_shape_alone_until_it_is_mended(bench):
    simulator = bench.serve(leaks=[Leak(shape="tools")], no_tool_parser=True)
    simulator.models[0].takes_images = False
    assert bench.work().status == "failed"
    key = bench.live_key()
    forms = [(), ("stream",), ("tools:none",), ("image",)]
    assert [bench.call(key, form=form) for form in forms] == [200, 200, 403, 403]
    assert "Not for tools" in bench.cast.browser(bench.cast.owner).get("/tenants/alpha/isolation/").text

    bench.probe_lightly()
    assert bench.retry().status == "failed"
    simulator.faults.leaks = []
    bench.probe_lightly()
    assert Standing.objects.get().clean_probes == 1
    assert bench.work().status == "passed"
    assert [bench.call(key, form=form) for form in forms] == [200, 200, 200, 403]


def test_a_slow_server_opens_for_short_prompts_before_its_longest_have_been_tried(bench, monkeypatch):
    monkeypatch.setattr("isolation.probes.survey.SLOW_SECONDS", 0)
    monkeypatch.setattr("isolation.probes.survey.LONGEST_TOKENS", 2000)
    bench.serve(leaks=[Leak(over_tokens=1500)], prefill_delay=0)
    assert (bench.work().status, open_routes()) == ("failed", set())
    opened = ChangeRecord.objects.filter(action="model.routes_changed").order_by("number")[0]
    assert [routes["chat"]["long"] for routes in opened.after["clearances"].values()] == ["pending"]


def test_an_embedding_beyond_the_context_is_probed_once_the_server_takes_it(bench):
    simulator = bench.serve(("embeddings",), ("sim-embed",), leaks=[Leak(shape="chunked")], prefill_delay=0)
    simulator.models[0].max_len = 1200
    assert (bench.work().status, open_routes()) == ("passed", {"embeddings"})
    simulator.models[0].max_embed_len = 20_000
    bench.probe_lightly()
    assert (bench.work().status, open_routes()) == ("failed", set())


def test_a_leaking_url_that_is_added_gets_no_tenant_traffic_while_its_sibling_serves_on(bench):
    sound, leaky = bench.serve(), bench.simulator(leaks=[Leak()])
    bench.work()
    keys = [bench.live_key("alpha", cache_scope="user")] * 12  # Each request has a salt, and so a choice, of its own.
    reconnect(bench, sound, leaky)
    assert served_by(leaky, bench, keys) == 0
    assert outcomes(bench.work(), "cache_separation", by="url") == {sound.url: "passed", leaky.url: "failed"}
    assert served_by(leaky, bench, keys) == 0

    leaky.faults.leaks = []
    assert outcomes(bench.retry(), "cache_separation", by="url") == {leaky.url: "passed"}
    assert served_by(leaky, bench, keys * 3) > 0

    reconnect(bench, sound)
    reconnect(bench, sound, leaky)
    tasks.plan_checks()
    assert open_routes(url=leaky.url) == set()


def test_a_dead_url_hides_nothing_about_its_sibling(bench):
    dead, upgraded = bench.simulator(), bench.simulator()
    bench.register(dead.url, upgraded.url)
    bench.work()
    dead.faults.missing_routes = {"/v1/models"}
    upgraded.faults.version, upgraded.faults.leaks = "0.33.0", [Leak()]
    bench.discover()
    assert open_routes(url=upgraded.url) == set()
    run = bench.work()
    assert outcomes(run, "cache_separation", by="url") == {dead.url: "inconclusive", upgraded.url: "failed"}
    assert (run.status, open_routes(url=upgraded.url)) == ("failed", set())


@pytest.mark.parametrize("faults", [{"version": "0.1.dev7+gabc"}, {"missing_routes": {"/version"}}])
def test_an_odd_or_missing_version_is_judged_by_the_probes(bench, faults):
    bench.serve(("chat", "completions"), leaks=[Leak(routes={"/v1/completions"})], **faults)
    bench.work()
    assert open_routes() == {"chat"}
    assert "1 route closed" in bench.cast.browser(bench.cast.operator).get("/").text


def test_a_tenants_finding_rechecks_every_model_names_one_cause_and_clears_when_mended(bench):
    simulator = bench.serve(models=("sim-chat", "sim-large"))
    bench.work()
    bench.live_key()
    tenant, simulator.faults.leaks = Tenant.objects.get(), [Leak()]
    run = bench.check(tenant=tenant)
    assert outcomes(run, "cache_separation", by="model") == {"sim-chat": "failed", "sim-large": "failed"}
    assert (run.status, open_routes()) == ("failed", set())
    assert {result.kind for result in bench.work().results.filter(outcome="failed")} == {"cache_separation"}
    waiting = bench.cast.api(bench.cast.security).get("/api/v1/overview/").json()["waiting"]
    assert [item["title"] for item in waiting if "failed" in item["title"]] == [
        f"The route chat of sim-chat@pool and 1 more failed at {simulator.url}"
    ]
    assert Notice.objects.filter(topic__startswith="isolation.").count() == 1
    assert "suspend" not in str(list(tenant.check_results.values()))

    simulator.faults.leaks = []
    bench.probe_lightly()
    assert (bench.work().status, open_routes()) == ("passed", {"chat"})
    assert tenant.check_results.filter(kind="tenant_separation").last().outcome == "passed"
    assert Tenant.objects.get().verification_note == ""


def test_a_run_writes_as_much_for_many_tenants_as_for_one(bench):
    def written():
        before = ChangeRecord.objects.count(), ConfigEntry.objects.count()
        assert bench.check().status == "passed"
        return ChangeRecord.objects.count() - before[0], ConfigEntry.objects.count() - before[1]

    bench.serve()
    bench.work()
    bench.verify(*bench.provision("first"))
    for_one = written()
    bench.verify(*bench.provision(*(f"team-{number}" for number in range(4)), cache_scope="key"))
    assert (written(), Key.objects.count()) == (for_one, 0)


def test_gateways_that_cannot_impersonate_a_tenant_get_probe_keys(bench, monkeypatch):
    monkeypatch.setattr(Session, "_can_impersonate", False)
    bench.serve()
    bench.work()
    assert bench.verify(*bench.provision("alpha", cache_scope="key")) == ["live"]
    assert [(key.probe, bool(key.revoked_at)) for key in Key.objects.all()] == [(True, True)] * 2


def test_a_failed_run_cannot_be_the_baseline(bench):
    bench.serve(leaks=[Leak()])
    with pytest.raises(Conflict, match="A failed run cannot be a baseline"):
        make_baseline(bench.work(), actor=bench.cast.security, reason="As it is")


def test_old_results_are_pruned_except_what_something_rests_on(bench):
    simulator = bench.serve()
    baseline = bench.work()
    bench.live_key()
    forgettable = bench.check()
    simulator.faults.leaks = [Leak()]
    failed = bench.check()
    simulator.faults.leaks = []
    latest = bench.check()
    counts = {run: run.results.count() for run in (baseline, forgettable, latest)}

    tasks.prune_results()
    assert {run: run.results.count() for run in counts} == counts
    CheckRun.objects.update(finished_at=timezone.now() - timedelta(days=91))
    tasks.prune_results()
    assert {run: run.results.count() for run in counts} == counts | {forgettable: 0}
    assert set(failed.results.values_list("outcome", flat=True)) == {"failed"}
    assert Standing.objects.get().is_open
    assert "past their retention" in bench.cast.browser(bench.cast.auditor).get(forgettable.get_absolute_url()).text
