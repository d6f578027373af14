"""Whatever the engines, the routing and the leak: no leaking deployment is served, and no sound one is refused."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from isolation.probes import light
from isolation.probes.client import NoGateway
from isolation.probes.trial import chance_of_missing
from simulator import ExternalCache, Faults, Leak
from simulator.cache import PrefixCache
from tests.isolation.deployments import SENDER, Deployment

ROUTINGS = ["in-turn", "random", "connection", "prefix-and-salt", "prefix"]
#: The simulator's name for what leaks, the routes that can carry it, and the shape that may close instead.
SHAPES = {
    None: (["chat", "completions", "responses", "messages", "embeddings", "rerank", "score"], None),
    "not-streamed": (["chat", "completions"], None),
    "chunked": (["embeddings"], None),
    "streamed": (["chat", "completions", "responses", "messages"], "stream"),
    "tools": (["chat", "responses", "messages"], "tools"),
    "several-sequences": (["chat", "completions"], "sequences"),
    "structured-output": (["chat", "completions", "responses", "messages"], "structured"),
    "later-prompts": (["completions", "embeddings", "rerank", "score"], "list"),
    "token-ids": (["completions", "embeddings"], "tokenized"),
    "media": (["chat", "messages", "embeddings"], "image"),
    "chat-embedding": (["embeddings"], "chat_input"),
}
# Shrinking a failing example would take many minutes.
examples = settings(max_examples=30, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


@st.composite
def pools(draw):
    ranks = draw(st.sampled_from([1, 1, 2, 4]))
    return Faults(
        workers=draw(st.integers(1, 8 // ranks)),
        ranks=ranks,
        routing=draw(st.sampled_from(ROUTINGS)),
        forward_rank=draw(st.booleans()),
        block_size=draw(st.sampled_from([64, 128])),
        cached_tokens=draw(st.sampled_from(["always", "always", "on-hit", "never", "transferred"])),
        timing_noise=draw(st.sampled_from([0, 0.01])),
        seed=draw(st.integers(0, 10**6)),
    )


@st.composite
def tiers(draw, **fixed):
    return ExternalCache(
        chunk_tokens=draw(st.sampled_from([256, 1024])),
        fill_delay=draw(st.sampled_from([0, 2])),
        shared=draw(st.booleans()),
        counted=draw(st.booleans()),
        **fixed,
    )


def is_open(finding, shape=None):
    closed = finding.evidence.get("closed_shapes")
    return closed is not None and shape not in closed


@pytest.mark.slow
@settings(examples, max_examples=12)
@given(pools(), st.sampled_from(SHAPES[None][0]), st.none() | tiers(salted=True), st.sampled_from(["on", "on", "off"]))
def test_a_sound_deployment_passes_in_every_shape_that_it_takes(monkeypatch, pool, route, tier, caching):
    faults = replace(pool, external_cache=tier, caching=caching)
    finding = Deployment(monkeypatch, faults, route=route, other_traffic=0.2).check()
    assert finding.outcome in ("passed", "not_applicable"), finding.summary
    assert set(finding.evidence["closed_shapes"].values()) == {"unsupported"}
    assert finding.evidence["miss_chance"] <= 1e-3 / 4


@pytest.mark.slow
@examples
@given(pools(), st.sampled_from(list(SHAPES)), st.data())
def test_a_leak_on_one_engine_in_one_shape_is_not_served(monkeypatch, pool, shape, data):
    routes, closed_shape = SHAPES[shape]
    engine, over = data.draw(st.integers(0, pool.engines - 1)), data.draw(st.sampled_from([0, 1000, 1300]))
    faults = replace(pool, leaks=[Leak(engines={engine}, shape=shape, over_tokens=0 if shape else over)])
    route = data.draw(st.sampled_from(routes))
    finding = Deployment(monkeypatch, faults, route=route, other_traffic=0.2, max_embed_len=20_000).check()
    assert not is_open(finding, closed_shape)
    assert finding.outcome == "failed"


@pytest.mark.slow
@examples
@given(pools(), st.sampled_from(["on", "off"]), st.sampled_from(SHAPES[None][0]), st.data())
def test_an_external_cache_that_ignores_the_salt_is_not_served(monkeypatch, pool, caching, route, data):
    tier = data.draw(tiers(engines=data.draw(st.none() | st.sets(st.integers(0, pool.engines - 1), min_size=1))))
    finding = Deployment(monkeypatch, replace(pool, external_cache=tier, caching=caching), route=route).check()
    assert (finding.outcome, is_open(finding)) == ("failed", False)


@pytest.mark.slow
def test_a_list_spread_over_ranks_does_not_hide_a_leak_in_its_later_prompts_from_timing(monkeypatch):
    faults = Faults(ranks=4, block_size=128, leaks=[Leak(engines={1}, shape="later-prompts")])
    finding = Deployment(monkeypatch, faults, route="rerank", other_traffic=0.2).check()
    assert (finding.outcome, finding.evidence["closed_shapes"]["list"]) == ("failed", "leaks")


@pytest.mark.parametrize("routing", ROUTINGS)
def test_two_light_probes_find_an_engine_that_starts_to_leak(monkeypatch, routing):
    deployment = Deployment(monkeypatch, Faults(workers=8, routing=routing, block_size=64))
    passed = deployment.check()
    sent = deployment.sent
    assert {deployment.probe_lightly(passed, turn).outcome for turn in range(4)} == {"passed"}
    assert deployment.sent - sent < 4 * 190
    deployment.simulator.faults.leaks = [Leak(engines={5})]
    assert "failed" in {deployment.probe_lightly(passed, turn).outcome for turn in range(2)}


def test_light_probes_find_an_external_cache_in_each_engine_behind_a_router_that_mixes_in_the_salt(monkeypatch):
    deployment = Deployment(monkeypatch, Faults(workers=8, routing="prefix-and-salt", block_size=64))
    passed = deployment.check()
    deployment.simulator.faults.external_cache = ExternalCache(chunk_tokens=1024, fill_delay=2, shared=False)
    assert [deployment.probe_lightly(passed, turn).outcome for turn in range(10)].count("failed") >= 8


def test_a_light_probe_finds_a_leak_whose_hits_save_little_time_and_show_in_no_count(monkeypatch):
    deployment = Deployment(monkeypatch, Faults(cached_tokens="never", block_size=64), other_traffic=0.9, latency=0.08)
    passed = deployment.check(engines=1)
    assert (passed.outcome, deployment.probe_lightly(passed).outcome) == ("passed", "passed")
    deployment.simulator.faults.leaks = [Leak()]
    assert deployment.probe_lightly(passed).outcome == "failed"


def test_a_leak_that_a_light_probe_has_seen_stands_if_the_gateway_then_goes_away(monkeypatch):
    deployment = Deployment(monkeypatch, Faults(block_size=64))
    passed, request = deployment.check(engines=1), deployment.request
    deployment.simulator.faults.leaks = [Leak()]

    def failing(method, url, **arguments):
        if url.endswith("/v1/completions"):
            raise NoGateway
        return request(method, url, **arguments)

    deployment.request = failing
    watches = [deployment.watch(passed, route) for route in ("chat", "completions")]
    assert [finding and finding.outcome for finding in light.probe(watches, SENDER, 0)] == ["failed", None]


@pytest.mark.parametrize("streamed", [True, False])
def test_a_shape_that_leaks_only_with_or_only_without_streaming_is_not_served(monkeypatch, streamed):
    deployment = Deployment(monkeypatch, Faults(block_size=64))
    passed = deployment.check(engines=1)
    deployment.simulator.faults.leaks = [Leak(shape="tools", streamed=streamed)]
    assert deployment.probe_lightly(passed).outcome == "failed"
    failed = deployment.check(engines=1)
    assert (failed.outcome, is_open(failed), is_open(failed, "tools")) == ("failed", True, False)
    assert deployment.probe_lightly(failed).outcome == "passed"
    deployment.simulator.faults.leaks = []
    assert is_open(deployment.check(engines=1, earlier=failed), "tools")


@pytest.mark.slow
@pytest.mark.parametrize("cached_tokens", ["always", "never"])
def test_several_sequences_spread_over_ranks_do_not_hide_a_leak_in_the_shape_beside_them(monkeypatch, cached_tokens):
    pool = Faults(workers=2, ranks=4, routing="prefix-and-salt", block_size=64, timing_noise=0.01, seed=18726)
    faults = replace(pool, cached_tokens=cached_tokens, leaks=[Leak(engines={7}, shape="streamed")])
    assert not is_open(Deployment(monkeypatch, faults, other_traffic=0.2).check(), "stream")


def test_a_server_that_counts_only_its_longest_new_prompts_as_cached_passes(monkeypatch):
    deployment = Deployment(monkeypatch, Faults(block_size=64))
    serve = deployment.simulator.serve

    def transferring(request):
        outcome, tokens = serve(request), len(request.prompts[0])
        return replace(outcome, cached_tokens=tokens) if tokens > 1300 else outcome

    deployment.simulator.serve = transferring
    finding = deployment.check(engines=1)
    assert finding.outcome == "passed"
    assert [trial["method"] for trial in finding.evidence["trials"][:2]] == ["cached_tokens", "timing"]


@pytest.mark.slow
def test_only_the_leaking_shape_closes_and_it_reopens_on_stronger_evidence(monkeypatch):
    deployment = Deployment(monkeypatch, Faults(workers=2, leaks=[Leak(engines={1}, shape="tools")], block_size=64))
    failed = deployment.check()
    assert {trial["method"] for trial in failed.evidence["trials"]} == {"cached_tokens"}
    assert [shape for shape, why in failed.evidence["closed_shapes"].items() if why != "unsupported"] == ["tools"]
    assert not is_open(deployment.check(earlier=failed), "tools")
    deployment.simulator.faults.leaks = []
    mended = deployment.check(earlier=failed)
    assert is_open(mended, "tools")
    assert max(trial["miss_chance"] for trial in mended.evidence["trials"]) <= 1e-6


@pytest.mark.parametrize("routing", ["random", "prefix-and-salt"])
def test_a_leaking_engine_that_reports_no_cached_tokens_is_found_by_timing(monkeypatch, routing):
    deployment = Deployment(monkeypatch, Faults(workers=8, routing=routing, leaks=[Leak(engines={5})], block_size=64))
    serve = deployment.simulator.serve

    def silent(request):
        outcome = serve(request)
        return replace(outcome, cached_tokens=None) if 5 in outcome.engines else outcome

    deployment.simulator.serve = silent
    finding = deployment.check()
    assert (finding.outcome, finding.method) == ("failed", "timing")


@pytest.mark.parametrize(("workers", "engines"), [(1, 1), (4, 8)])
def test_a_slow_server_is_spared_requests_only_if_it_is_seen_to_hide_no_engine(monkeypatch, workers, engines):
    faults = Faults(workers=workers, routing="prefix-and-salt", prefill_delay=0.001, block_size=128)
    deployment = Deployment(monkeypatch, faults)
    finding = deployment.check()
    assert (finding.outcome, finding.evidence["profile"]["engines"]) == ("passed", engines)
    assert (deployment.prompt_tokens < 20_000) == (workers == 1)


def test_a_cache_that_evicts_the_prompts_at_once_proves_nothing(monkeypatch):
    faults = Faults(leaks=[Leak(shape="streamed")], block_size=64)
    assert Deployment(monkeypatch, faults, cache=PrefixCache(2)).check().outcome == "inconclusive"


def test_the_stated_chance_is_that_of_a_crowd_that_meets_the_engine_in_at_most_one_round():
    # Two engines, and two rounds of two requests: 7 of the 16 ways reach the second engine in at most one round.
    assert chance_of_missing(2, rounds=1, crowd=2, pairs=None) == 7 / 16
    assert chance_of_missing(8, rounds=50, crowd=15, pairs=1) == 7 / 8
