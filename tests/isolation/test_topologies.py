"""Whatever the engines, the routing and the leak: no leaking deployment is served, and no sound one is refused."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from isolation.probes.trial import chance_of_missing
from simulator import ExternalCache, Faults, Leak
from simulator.cache import PrefixCache
from tests.isolation.deployments import Deployment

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
examples = settings(max_examples=30, suppress_health_check=list(HealthCheck))


@st.composite
def pools(draw):
    ranks = draw(st.sampled_from([1, 1, 2, 4]))
    return Faults(
        workers=draw(st.integers(1, 8 // ranks)),
        ranks=ranks,
        routing=draw(st.sampled_from(ROUTINGS)),
        forward_rank=draw(st.booleans()),
        block_size=draw(st.sampled_from([64, 128])),
        cached_tokens=draw(st.sampled_from(["always", "always", "on-hit", "never"])),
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


@settings(examples, max_examples=12)
@given(pools(), st.sampled_from(SHAPES[None][0]), st.none() | tiers(salted=True), st.sampled_from(["on", "on", "off"]))
def test_a_sound_deployment_passes_in_every_shape_that_it_takes(monkeypatch, pool, route, tier, caching):
    faults = replace(pool, external_cache=tier, caching=caching)
    finding = Deployment(monkeypatch, faults, route=route, other_traffic=0.2).check()
    assert finding.outcome in ("passed", "not_applicable"), finding.summary
    assert set(finding.evidence["closed_shapes"].values()) == {"unsupported"}
    assert finding.evidence["miss_chance"] <= 1e-3 / 4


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


@examples
@given(pools(), st.sampled_from(["on", "off"]), st.sampled_from(SHAPES[None][0]), st.data())
def test_an_external_cache_that_ignores_the_salt_is_not_served(monkeypatch, pool, caching, route, data):
    tier = data.draw(tiers(engines=data.draw(st.none() | st.sets(st.integers(0, pool.engines - 1), min_size=1))))
    finding = Deployment(monkeypatch, replace(pool, external_cache=tier, caching=caching), route=route).check()
    assert (finding.outcome, is_open(finding)) == ("failed", False)


@pytest.mark.parametrize("routing", ROUTINGS)
def test_two_light_probes_find_an_engine_that_starts_to_leak(monkeypatch, routing):
    deployment = Deployment(monkeypatch, Faults(workers=8, routing=routing, block_size=64))
    passed = deployment.check()
    sent = deployment.sent
    assert {deployment.probe_lightly(passed, turn).outcome for turn in range(4)} == {"passed"}
    assert deployment.sent - sent < 4 * 150
    deployment.simulator.faults.leaks = [Leak(engines={5})]
    assert "failed" in {deployment.probe_lightly(passed, turn).outcome for turn in range(2)}


def test_only_the_leaking_shape_closes_and_it_reopens_on_stronger_evidence(monkeypatch):
    deployment = Deployment(monkeypatch, Faults(workers=2, leaks=[Leak(engines={1}, shape="tools")], block_size=64))
    failed = deployment.check()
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
