from concurrent.futures import ThreadPoolExecutor

import pytest

from simulator import Faults, Simulator
from tests.polling import wait_for
from tests.simulator.calls import (
    CHAT,
    EMBEDDINGS,
    GENERATION,
    LONG,
    MESSAGES,
    RERANK,
    events,
    metric,
    samples,
)


@pytest.mark.parametrize("path", [*GENERATION, EMBEDDINGS, RERANK])
def test_the_salt_holds_until_its_route_ignores_it(sim, post, path):
    def hit(salt):
        before = metric(sim, "prefix_cache_hits_total")
        assert post(path, LONG, cache_salt=salt).ok
        return metric(sim, "prefix_cache_hits_total") - before

    sim.faults.salt_ignored_on = {"/invocations"}
    assert [hit("a"), hit("a"), hit("b")] == [0, 32, 0]
    sim.faults.salt_ignored_on = {path}
    assert [hit("c"), hit("d")] == [0, 32]


@pytest.mark.parametrize(("caching", "reported"), [("off", "False"), ("silently-off", "True")])
def test_nothing_hits_with_caching_off(sim, post, caching, reported):
    post(CHAT, LONG)
    sim.faults.caching = caching
    assert post(CHAT, LONG).json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert [sample.labels["enable_prefix_caching"] for sample in samples(sim, "cache_config_info")] == [reported]
    sim.faults.hide_cache_config = True
    assert samples(sim, "cache_config_info") == []


@pytest.mark.parametrize(("mode", "expected"), [("always", [0, 32]), ("on-hit", [None, 32]), ("never", [None, None])])
def test_cached_tokens_can_go_unreported(sim, post, mode, expected):
    sim.faults.cached_tokens = mode
    details = [post(CHAT, LONG).json()["usage"]["prompt_tokens_details"] for _ in range(2)]
    assert [each and each["cached_tokens"] for each in details] == expected
    usages = [post(MESSAGES, LONG, cache_salt="other").json()["usage"] for _ in range(2)]
    assert [usage.get("cache_read_input_tokens") for usage in usages] == expected


@pytest.mark.parametrize("echo", [False, True])
@pytest.mark.parametrize("path", GENERATION)
def test_errors_show_the_salt_only_when_told_to(sim, post, caplog, path, echo):
    sim.faults = Faults(echo_salt=echo, fail_mid_stream=True)
    refusal = post(path, cache_salt="canary", stream_options={"include_usage": True})
    stream = post(path, cache_salt="canary", stream=True)
    assert (refusal.status_code, stream.status_code) == (400, 200)
    assert "Simulated" in str(events(stream.text)[-2])
    assert ("canary" in refusal.text, "canary" in events(stream.text)[-1]["error"]["message"]) == (echo, echo)
    assert "canary" not in caplog.text


def test_a_failing_server_does_no_work(sim, post):
    sim.faults.fail_with_status = 503
    assert (post(CHAT).status_code, sim.usage.requests) == (503, 0)


def test_only_uncached_tokens_take_time(sim, post):
    post(CHAT, LONG)
    asked = []
    sim.prefill_time = lambda tokens: asked.append(tokens) or 0
    post(CHAT, LONG)
    post(CHAT, LONG, cache_salt="other")
    assert asked == [11, 43]


def test_a_miss_waits_for_its_prefill(sim, post):
    sim.faults.prefill_delay = 0.002
    assert post(CHAT, LONG).elapsed.total_seconds() >= 43 * 0.002


def test_timing_noise_repeats_with_its_seed():
    def times(seed):
        simulator = Simulator(faults=Faults(prefill_delay=1, timing_noise=0.5, seed=seed))
        return [simulator.prefill_time(10) for _ in range(5)]

    assert times(1) == times(1) != times(2)
    assert len(set(times(1))) == 5
    assert all(10 <= time <= 10.5 for time in times(1))


@pytest.mark.parametrize(("stall", "tokens"), [("before-reply", 0), ("mid-stream", 1)])
def test_a_stalled_request_goes_on_once_released(sim, post, stall, tokens):
    sim.faults.stall = stall
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, CHAT)
        wait_for(lambda: sim.jobs, "the request to arrive")
        assert (metric(sim, "generation_tokens_total"), reply.done()) == (tokens, False)
        sim.faults.stall = None
        assert reply.result().json()["usage"]["completion_tokens"] == 3


def test_a_reply_can_be_made_longer(sim, post):
    assert post(CHAT, max_tokens=50, ignore_eos=True).json()["usage"]["completion_tokens"] == 50
    sim.faults.reply_tokens = 30
    assert post(CHAT, max_tokens=50).json()["usage"]["completion_tokens"] == 30
