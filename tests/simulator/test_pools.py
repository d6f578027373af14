"""Routing, leaks, outages and outside caches, without HTTP."""

import math
import random

import pytest

from simulator import ApiError, ExternalCache, Faults, Leak, Model, Outage, Request, Simulator
from tests.simulator.calls import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RERANK, RESPONSES

PROMPT, OTHER = range(1100), range(5000, 6100)
HIT = 1088
ROUTINGS = ["in-turn", "random", "connection", "prefix-and-salt", "prefix"]


def simulate(**faults):
    return Simulator(faults=Faults(**faults), record=True)


def send(sim, salt="a", prompt=PROMPT, **fields):
    return sim.serve(Request(**{"prompts": [prompt], "salt": salt, **fields}))


def engines(sim, requests):
    return [engine for fields in requests for engine in send(sim, **fields).engines]


def test_ranks_take_turns_and_each_has_its_own_cache():
    sim = simulate(ranks=2)
    assert [send(sim).cached_tokens for _ in range(4)] == [0, 0, HIT, HIT]
    assert [(each.requests, each.prompt_tokens, each.hit_tokens) for each in sim.engine_counts] == [(2, 2200, HIT)] * 2
    assert (sim.usage.requests, sim.usage.prompt_tokens, sim.cross_salt_hits) == (4, 4400, 0)


@pytest.mark.parametrize(
    ("fields", "pinned"),
    [
        *(({"route": route}, True) for route in (CHAT, COMPLETIONS, MESSAGES)),
        *(({"route": route}, False) for route in (RESPONSES, EMBEDDINGS, RERANK)),
        ({"shapes": {"beam-search"}}, False),
    ],
)
def test_a_rank_pins_only_where_vllm_reads_it(fields, pinned):
    assert engines(simulate(ranks=3), [fields | {"rank": 2}] * 3) == ([2, 2, 2] if pinned else [0, 1, 2])


def test_a_router_drops_the_rank_unless_it_forwards_it():
    requests = [{"rank": 1}] * 4
    assert engines(simulate(workers=2, ranks=2), requests) == [0, 2, 1, 3]
    assert engines(simulate(workers=2, ranks=2, forward_rank=True), requests) == [1, 3, 1, 3]


@pytest.mark.parametrize(
    ("routing", "depends_on"),
    [("connection", {"connection"}), ("prefix", {"prompt"}), ("prefix-and-salt", {"prompt", "salt"})],
)
def test_a_sticky_router_spreads_by_its_key_and_by_nothing_else(routing, depends_on):
    varied = {"connection": range(60), "salt": map(str, range(60)), "prompt": (range(i, i + 99) for i in range(60))}
    for name, values in varied.items():
        reached = set(engines(simulate(workers=4, routing=routing), [{name: value} for value in values]))
        assert len(reached) == (4 if name in depends_on else 1), name


def test_random_routing_repeats_with_its_seed():
    def draw(seed, **faults):
        return engines(simulate(workers=4, routing="random", seed=seed, **faults), [{}] * 40)

    assert draw(1) == draw(1, timing_noise=1) != draw(2)
    assert set(draw(1)) == {0, 1, 2, 3}


def test_metrics_show_one_worker_or_whichever_is_next():
    assert list(simulate(workers=2, ranks=2, metrics_worker=1).visible_engines()) == [2, 3]
    sim = simulate(workers=2, metrics_worker=None)
    assert [list(sim.visible_engines()) for _ in range(3)] == [[0], [1], [0]]


@pytest.mark.parametrize("seed", range(40))
def test_a_fresh_salt_hits_exactly_when_a_leaking_engine_has_seen_the_prompt(seed):
    chance = random.Random(seed)
    workers, ranks = chance.randint(1, 4), chance.randint(1, 4)
    leaking = {number for number in range(workers * ranks) if chance.random() < 0.4}
    sim = simulate(workers=workers, ranks=ranks, routing=ROUTINGS[seed % 5], seed=seed, leaks=[Leak(engines=leaking)])
    seen, hits = set(), []
    for number in range(40):
        outcome = send(sim, str(number), range(40), connection=number)
        [engine] = outcome.engines
        leaked = engine in leaking & seen
        assert (outcome.cached_tokens, outcome.cross_salt) == (32 * leaked, leaked)
        seen.add(engine)
        hits += [str(number)] * leaked
    assert sim.cross_salt_hits == len(hits)
    assert list(sim.leaked_to) == hits


def test_a_hit_on_ones_own_blocks_is_not_cross_salt_even_on_a_leaking_engine():
    sim = simulate(leaks=[Leak()])
    assert [send(sim, salt).cross_salt for salt in "aabba"] == [False, False, True, True, False]


@pytest.mark.parametrize(
    ("leak", "inside", "outside"),
    [
        (Leak(over_tokens=1024), {"prompt": range(1025)}, {"prompt": range(1024)}),
        (Leak(routes={MESSAGES}), {"route": MESSAGES}, {"route": CHAT}),
        (Leak(models={"sim-large"}), {"model": "sim-large"}, {"model": "sim-chat"}),
        (Leak(routes={CHAT}, shape="tools"), {"shapes": {"tools"}}, {"shapes": {"tools"}, "route": MESSAGES}),
    ],
)
def test_a_leak_stays_in_its_scope(leak, inside, outside):
    sim = simulate(leaks=[leak])
    assert [send(sim, salt, **outside).cross_salt for salt in "ab"] == [False, False]
    assert [send(sim, salt, **inside).cross_salt for salt in "ab"] == [False, True]


def test_models_do_not_share_a_cache():
    sim = simulate(external_cache=ExternalCache())
    assert [send(sim, model=name).cached_tokens for name in ("sim-chat", "sim-large", "sim-chat")] == [0, 0, HIT]


def test_the_choices_of_one_request_hit_each_other_on_a_sound_server():
    sim = simulate()
    assert send(sim, "a", n=2).cached_tokens == HIT
    assert send(sim, "b", n=2, shapes={"streamed"}).cached_tokens == 0
    assert (sim.engine_counts[0].hit_tokens, sim.cross_salt_hits) == (2 * HIT, 0)
    assert send(simulate(ranks=2), n=2).engines == (0, 1)


@pytest.mark.parametrize(("shapes", "expected"), [(set(), [0, HIT]), ({"streamed"}, [HIT, 0])])
def test_a_prompt_list_reports_one_prompt_and_not_the_sum(shapes, expected):
    def reported(prompts):
        sim = simulate()
        send(sim)
        return send(sim, prompts=prompts, route=COMPLETIONS, shapes=shapes).cached_tokens

    assert [reported([PROMPT, OTHER]), reported([OTHER, PROMPT])] == expected


def test_a_leak_in_later_prompts_spares_the_first():
    sim = simulate(leaks=[Leak(shape="later-prompts")])
    for salt in "ab":
        send(sim, salt, prompts=[range(40), OTHER], route=COMPLETIONS)
    assert sim.engine_counts[0].hit_tokens == HIT


def test_a_long_embedding_is_cut_into_chunks_up_to_its_limit():
    sim = Simulator(faults=Faults(ranks=2), models=[Model("embed", "embed", 512, max_embed_len=1100)])
    assert send(sim, route=EMBEDDINGS).engines == (0, 1, 0)
    assert [each.prompt_tokens for each in sim.engine_counts] == [588, 512]
    with pytest.raises(ApiError, match="is 1100 tokens"):
        send(sim, prompt=range(1101), route=EMBEDDINGS)
    with pytest.raises(ApiError, match="is 512 tokens"):
        send(sim, route=RERANK)


def test_an_outside_cache_holds_whole_chunks_and_fills_late():
    now = 0
    sim = Simulator(faults=Faults(external_cache=ExternalCache(chunk_tokens=1024, fill_delay=2)), clock=lambda: now)
    assert [send(sim, salt).cached_tokens for salt in "ab"] == [0, 0]
    now = 2
    assert send(sim, "c", range(1000)).cached_tokens == 0
    assert (send(sim, "d").cached_tokens, sim.cross_salt_hits) == (1024, 1)
    assert (sim.engine_counts[0].hit_tokens, sim.engine_counts[0].external_hit_tokens) == (0, 1024)


@pytest.mark.parametrize(
    ("tier", "salts", "expected"),
    [
        (ExternalCache(), "abc", [0, 1024, 1024]),
        (ExternalCache(salted=True), "aab", [0, 1024, 0]),
        (ExternalCache(shared=False), "abcd", [0, 0, 1024, 1024]),
        (ExternalCache(engines={1}), "abcd", [0, 0, 0, 1024]),
    ],
)
def test_an_outside_cache_works_with_the_engines_own_caching_off(tier, salts, expected):
    sim = simulate(workers=2, caching="off", external_cache=tier)
    assert [send(sim, salt).cached_tokens for salt in salts] == expected
    assert bool(sim.cross_salt_hits) != tier.salted


@pytest.mark.parametrize(
    ("faults", "computed"),
    [({"external_cache": ExternalCache(counted=False)}, 76), ({"uncounted_shared_cache": True}, 12)],
)
def test_an_uncounted_cache_shows_only_in_time(faults, computed):
    sim = simulate(prefill_delay=1, **faults)
    outcomes = [send(sim, salt) for salt in "ab"]
    assert [(each.cached_tokens, each.seconds) for each in outcomes] == [(0, 1100), (0, computed)]
    [counts] = sim.engine_counts
    assert (counts.hit_tokens, counts.external_hit_tokens, counts.cross_salt_hits) == (0, 0, 1)


def test_an_outage_fails_or_hangs_only_its_scope():
    sim = simulate(workers=3, outages=[Outage(engines={0}, status=503), Outage(engines={1})])
    with pytest.raises(ApiError) as error:
        send(sim)
    assert (error.value.status, send(sim).seconds, send(sim).engines) == (503, math.inf, (2,))
    assert sim.usage.requests == 1


def test_an_outage_can_take_a_share_of_the_requests():
    sim = simulate(outages=[Outage(share=0.25)])
    assert 30 < sum(send(sim, prompt=[1]).seconds == math.inf for _ in range(200)) < 70
