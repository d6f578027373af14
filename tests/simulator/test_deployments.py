"""Pools, shapes and the simulator's own routes, over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest
import requests
from click.testing import CliRunner

from simulator import ExternalCache, Faults, Leak, Model, Outage, Shape, serve_in_thread
from simulator.__main__ import main
from tests.polling import wait_for
from tests.simulator.calls import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    KEY,
    LONG,
    MESSAGES,
    RESPONSES,
    bodies,
    events,
    metric,
    samples,
)

AUTH = {"Authorization": f"Bearer {KEY}"}
TOOLS = [{"type": "function", "function": {"name": "plan"}}]
FORMAT = {"type": "json_schema", "schema": {"type": "object"}}
PICTURE = [
    {
        "role": "user",
        "content": [{"type": "text", "text": LONG}, {"type": "image_url", "image_url": {"url": "data:image/png,AA"}}],
    }
]
# Each request, and the shapes that it has apart from "not-streamed".
SHAPED = [
    (CHAT, {"response_format": {"type": "text"}}, {"plain"}),
    (CHAT, {"stream": True}, {"plain", "streamed"}),
    (MESSAGES, {"tools": [{"name": "plan"}], "stream": True}, {"tools", "streamed"}),
    (CHAT, {"n": 2}, {"several-sequences"}),
    (CHAT, {"use_beam_search": True}, {"beam-search"}),
    (CHAT, {"response_format": {"type": "json_object"}}, {"structured-output"}),
    (COMPLETIONS, {"structured_outputs": {"regex": "a"}}, {"structured-output"}),
    (RESPONSES, {"text": {"format": FORMAT}}, {"structured-output"}),
    (MESSAGES, {"output_config": {"format": FORMAT}}, {"structured-output"}),
    (COMPLETIONS, {"prompt": [LONG]}, {"prompt-list"}),
    (COMPLETIONS, {"prompt": list(range(40))}, {"token-ids"}),
    (EMBEDDINGS, {"input": [[1], list(range(40))]}, {"token-ids", "prompt-list", "later-prompts"}),
    (CHAT, {"messages": PICTURE}, {"media"}),
    (EMBEDDINGS, {"input": LONG * 2}, {"chunked"}),
    (EMBEDDINGS, {"messages": [{"role": "user", "content": LONG}]}, {"chat-embedding"}),
]


def send(sim, path=CHAT, rank=None, client=requests, **fields):
    headers = AUTH | ({} if rank is None else {"X-data-parallel-rank": str(rank)})
    return client.post(sim.url + path, json=bodies(LONG)[path] | fields, headers=headers, timeout=30)


def change(sim, changes, headers=AUTH):
    return requests.post(f"{sim.url}/simulator/faults", json=changes, headers=headers, timeout=30)


@pytest.mark.parametrize("shape", get_args(Shape))
def test_a_leak_in_one_shape_touches_only_requests_of_that_shape(sim, shape):
    sim.faults = Faults(leaks=[Leak(shape=shape)], prefill_delay=0)
    sim.models[2] = Model("sim-embed", "embed", 64, max_embed_len=100)
    leaked, expected = [], []
    with requests.Session() as client:
        for path, fields, shapes in SHAPED:
            for model in sim.models:
                model.clear_caches()
            before = sim.cross_salt_hits
            for salt in "ab":
                assert send(sim, path, client=client, cache_salt=salt, **fields).ok
            leaked.append(sim.cross_salt_hits > before)
            expected.append("streamed" not in shapes if shape == "not-streamed" else shape in shapes)
    assert leaked == expected
    assert any(leaked)


def test_ranks_are_pinned_by_the_header_and_labelled_in_metrics(sim):
    assert "process_start_time_seconds" in requests.get(f"{sim.url}/metrics").text
    sim.faults.ranks = 2
    cached = [send(sim, rank=rank).json()["usage"]["prompt_tokens_details"]["cached_tokens"] for rank in (1, 1, "x")]
    assert cached == [0, 32, 0]
    hits = [each for each in samples(sim, "prefix_cache_hits_total") if each.labels["model_name"] == "sim-chat"]
    assert {each.labels["engine"]: each.value for each in hits} == {"0": 0, "1": 32}
    assert [each.labels["engine"] for each in samples(sim, "cache_config_info")] == ["0", "1"]
    assert [each.completion_tokens for each in sim.engine_counts] == [3, 6]
    assert "process_start_time_seconds" not in requests.get(f"{sim.url}/metrics").text


def test_a_rank_out_of_range_is_a_400_or_an_error_event(sim):
    sim.faults.ranks = 2
    whole, stream = send(sim, rank=2), send(sim, rank=2, stream=True)
    assert (whole.status_code, stream.status_code, sim.usage.requests) == (400, 200, 0)
    assert events(stream.text) == [whole.json()]
    assert whole.json()["error"]["message"] == "data_parallel_rank 2 is out of range [0, 2)."


def test_a_router_looks_like_one_engine(sim):
    sim.faults.workers = 2
    assert all(send(sim, rank=7).ok for _ in range(4))
    assert {each.labels["engine"] for each in samples(sim, "prompt_tokens_total")} == {"0"}
    assert metric(sim, "prompt_tokens_total") == sim.usage.prompt_tokens / 2


def test_routing_by_connection_follows_the_tcp_connection(sim):
    sim.faults = Faults(workers=16, routing="connection")
    with requests.Session() as client:
        for _ in range(5):
            send(sim, client=client)
    assert max(each.requests for each in sim.engine_counts) == 5
    for _ in range(12):
        send(sim)
    assert sum(each.requests > 0 for each in sim.engine_counts) > 1


def test_an_outside_hit_shows_in_usage_and_in_its_own_counter(sim):
    sim.faults.external_cache = ExternalCache(chunk_tokens=40)
    usages = [send(sim, cache_salt=salt).json()["usage"] for salt in "ab"]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 40]
    assert (metric(sim, "prefix_cache_hits_total"), metric(sim, "external_prefix_cache_hits_total")) == (0, 40)


def test_a_beam_search_reports_no_cached_tokens(sim):
    replies = [send(sim, use_beam_search=True, n=2).json() for _ in range(2)]
    assert (len(replies[1]["choices"]), replies[1]["usage"]["prompt_tokens_details"]) == (2, None)
    assert metric(sim, "prefix_cache_hits_total") == 32


@pytest.mark.parametrize(
    ("path", "choice", "refusal"),
    [
        (CHAT, None, '"auto" tool choice requires --enable-auto-tool-choice'),
        (CHAT, "required", 'tool_choice="required" requires --tool-call-parser'),
        (CHAT, TOOLS[0], 'tool_choice=function "plan" requires --tool-call-parser'),
        (MESSAGES, {"type": "auto"}, '"auto" tool choice requires'),
        (CHAT, "none", None),
        (MESSAGES, {"type": "none"}, None),
        (RESPONSES, None, None),
    ],
)
def test_without_a_tool_parser_tools_are_refused_as_vllm_refuses_them(sim, path, choice, refusal):
    sim.faults.no_tool_parser = True
    reply = send(sim, path, tools=TOOLS, tool_choice=choice)
    assert reply.status_code == (400 if refusal else 200)
    assert not refusal or reply.json()["error"]["message"].startswith(refusal)


def test_a_text_only_model_refuses_an_image(sim):
    sim.models[0].takes_images = False
    assert send(sim, messages=PICTURE).json()["error"]["message"] == "sim-chat is not a multimodal model"
    assert send(sim, messages=PICTURE, model="sim-large").ok


@pytest.mark.parametrize("path", ["/version", "/metrics", "/openapi.json"])
def test_a_status_route_can_be_absent(sim, path):
    sim.faults.missing_routes = {path}
    assert (requests.get(sim.url + path).status_code, send(sim).status_code) == (404, 200)


def test_a_hung_request_waits_while_others_are_served(sim):
    sim.faults.outages = [Outage(routes={COMPLETIONS})]
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(send, sim, COMPLETIONS)
        wait_for(lambda: sim.jobs, "the request to arrive")
        assert (send(sim).ok, hung.done()) == (True, False)
        sim.faults.outages = []
        assert hung.result().ok


@pytest.mark.parametrize(("revived", "status"), [(True, 200), (False, 503)])
def test_an_unresponsive_server_answers_nothing_until_it_is_revived_or_stopped(revived, status):
    with ThreadPoolExecutor() as pool, serve_in_thread(faults=Faults(unresponsive=True), record=True) as sim:
        health = pool.submit(requests.get, f"{sim.url}/health", timeout=30)
        wait_for(lambda: sim.requests, "the request to arrive")
        assert not health.done()
        if revived:
            assert change(sim, {"unresponsive": False}).ok
            health.result()
    assert health.result().status_code == status


def test_a_leak_starts_and_stops_through_the_control_route(sim):
    def cross_salt_hits(salts):
        for salt in salts:
            send(sim, cache_salt=salt)
        return requests.get(f"{sim.url}/simulator/counts", headers=AUTH).json()["cross_salt_hits"]

    assert change(sim, {"workers": 2}).ok
    assert cross_salt_hits("abcd") == 0
    assert change(sim, {"leaks": [{"engines": [1]}]}).json()["workers"] == 2
    assert cross_salt_hits("efgh") == 1
    assert change(sim, {"leaks": []}).ok
    assert cross_salt_hits("ijkl") == 1
    assert requests.get(f"{sim.url}/version").json()["version"] == "0.32.0"
    assert "/simulator/" not in requests.get(f"{sim.url}/openapi.json").text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"workers": 2, "leeks": []}, "Unknown field 'leeks'"),
        ({"workers": 8, "ranks": 3}, "from 1 to 16"),
        ({"workers": 2, "leaks": [{"engines": [2]}]}, "no engine 2"),
        ({"leaks": [{"shape": "round"}]}, "round"),
        ({"leaks": [{"engine": 0}]}, "engine"),
        ({"block_size": 0}, "block_size"),
        ([], "JSON object"),
    ],
)
def test_a_bad_change_is_refused_whole(sim, changes, cause):
    reply = change(sim, changes)
    assert (reply.status_code, sim.faults) == (400, Faults())
    assert cause in reply.json()["error"]["message"]


def test_the_control_routes_need_the_key(sim):
    assert change(sim, {"leaks": [{}]}, headers={}).status_code == 401
    assert (requests.get(f"{sim.url}/simulator/counts").status_code, sim.faults.leaks) == (401, [])


@pytest.fixture
def run(monkeypatch):
    """Run the command up to the point where it would listen."""
    built = []

    async def keep(simulator, port):
        built.append(simulator)

    monkeypatch.setattr("simulator.__main__._serve", keep)
    return lambda command: (CliRunner().invoke(main, command), *built)


def test_without_flags_the_command_has_no_faults(run):
    assert run("")[1].faults == Faults()


def test_the_flags_describe_a_deployment(run):
    _, sim = run(
        "--workers 4 --ranks 2 --routing prefix --route-metrics --leak 'engines=1,3 shape=streamed' --leak '' "
        "--outage 'share=0.5 status=503' --external-cache 'chunk_tokens=1024 counted=false' "
        "--model one generate --model two embed --max-model-len 512 --max-embed-len 900 --text-only --cache-blocks 9"
    )
    assert sim.faults == Faults(
        workers=4,
        ranks=2,
        routing="prefix",
        metrics_worker=None,
        leaks=[Leak(engines={1, 3}, shape="streamed"), Leak()],
        outages=[Outage(share=0.5, status=503)],
        external_cache=ExternalCache(chunk_tokens=1024, counted=False),
    )
    assert [(model.name, model.task) for model in sim.models] == [("one", "generate"), ("two", "embed")]
    model = sim.models[1]
    assert (model.max_len, model.max_embed_len, model.takes_images) == (512, 900, False)
    assert model.engine(7).cache.capacity == 9


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("--workers 17", "from 1 to 16"),
        ("--leak engines=1", "no engine 1"),
        ("--leak routes=chat", "as a path"),
        ("--leak streamed", "It takes engines"),
        ("--outage share=2", "share"),
    ],
)
def test_a_bad_flag_names_its_cause(run, command, cause):
    [result] = run(command)
    assert result.exit_code == 2
    assert cause in result.output
