"""What clients call besides inference: token counts, one model, their own usage, and a browser's preflight."""

import json
from decimal import Decimal

import pytest
import redis
import requests

from gateway.contract import REFUSAL_HEADER, Endpoint, Limits, OpenRoute, Price
from gateway.environment import SettingError
from gateway.policy.errors import Refusal
from gateway.policy.fence import MAX_COUNTED_BYTES
from gateway.settings import Settings
from tests.gateway.configs import SALT, body, fenced, key, model, secret, server, tenant
from tests.gateway.rig import environment_for
from tests.polling import wait_for

COUNTING = ("count_tokens", "tokenize", "detokenize")
ORIGIN = "https://chat.example.org"


def test_counting_tokens_is_a_request_against_the_limits_and_costs_nothing(rig, gateway, sim, stopped_redis_clock):
    rig.publish(tenant(limits=Limits(rpm=4, tpm=100_000)))
    counts = [gateway.post(route) for route in COUNTING]
    assert [reply.status_code for reply in counts] == [200] * 3
    assert all(each.body["model"] == "sim-chat" and SALT not in str(each.body) for each in sim.requests)
    wait_for(lambda: rig.portal.ledger("requests") == 3)
    assert rig.portal.ledger("prompt_tokens") == rig.portal.ledger("estimated_requests") == 0
    assert counts[0].json()["input_tokens"] == gateway.post("messages").json()["usage"]["input_tokens"]
    assert gateway.post("tokenize").headers[REFUSAL_HEADER] == "rpm"
    assert gateway.post("tokenize", "b", model="other").status_code == 403


def test_counting_goes_only_where_the_model_is_open_and_keeps_to_closed_shapes():
    endpoints = [
        Endpoint("http://closed"),
        Endpoint("http://open", routes=[OpenRoute("chat", "chat", {"image": "leaks"})]),
    ]
    on = server(endpoints=endpoints)
    assert fenced("tokenize", on=on).urls == ["http://open"]
    picture = [{"role": "user", "content": [{"image_url": "data:image/png;base64,AAAA"}]}]
    for route, options, status in [
        ("count_tokens", {}, 403),
        ("tokenize", {"model": "embed"}, 403),
        ("tokenize", {"messages": picture}, 403),
        ("tokenize", {"size": MAX_COUNTED_BYTES + 1}, 413),
    ]:
        with pytest.raises(Refusal) as caught:
            fenced(route, on=on, **options)
        assert caught.value.status == status


def test_other_spellings_of_a_route_open_with_it_and_reach_the_path_that_was_probed(rig, gateway, sim, shared):
    def post(path, route):
        return requests.post(gateway.url + path, json=body(route), headers={"x-api-key": secret("a")}, timeout=60)

    spellings = [("/rerank", "rerank"), ("/v2/rerank", "rerank"), ("/score", "score")]
    for path, route in spellings:
        assert post(path, route).json()["model"] == "embed"
        assert (sim.requests[-1].path, sim.requests[-1].body["cache_salt"]) == (f"/v1/{route}", SALT)
    rig.publish(servers=[shared(routes=["embeddings"])])
    assert {post(*each).headers[REFUSAL_HEADER] for each in spellings} == {"route"}


def test_embeddings_as_bytes_keep_their_description_and_are_billed_by_it(rig, gateway):
    reply = gateway.post("embeddings", input=["The tide"] * 200, encoding_format="bytes")
    described = json.loads(reply.headers["metadata"])
    assert (reply.headers["Content-Type"], described["model"]) == ("application/octet-stream", "embed")
    assert described["data"][-1]["end"] == len(reply.content)
    assert gateway.logged(reply)["prompt_tokens"] == described["usage"]["prompt_tokens"]
    bare = gateway.post("embeddings", input=["The tide"] * 200, encoding_format="bytes_only")
    assert (bare.content, gateway.logged(bare)["estimated"]) == (reply.content, True)


@pytest.mark.parametrize("route", ["chat", "messages"])
def test_a_reply_that_the_server_gives_up_on_is_an_error(gateway, sim, route):
    sim.faults.stall = "mid-stream"
    reply = gateway.post(route, stream=True)
    wait_for(lambda: sim.usage.completion_tokens)
    requests.post(f"{sim.url}/abort_requests", timeout=60)
    assert "stopped before its reply was complete" in reply.text
    assert gateway.logged(reply)["outcome"] == "server_error"


def test_one_model_is_described_only_to_a_key_that_may_use_it(rig, gateway):
    rig.publish(tenant(models={"org/chat": "shared"}), servers=[server(models=[model("org/chat"), model("other")])])
    for spelling in ("org/chat", "org%2Fchat"):
        assert gateway.get(f"/v1/models/{spelling}").json() == gateway.get("/v1/models").json()["data"][0]
    replies = [gateway.get(f"/v1/models/{name}") for name in ("other", "made-up", "")]
    assert {(reply.status_code, reply.text) for reply in replies} == {(404, replies[0].text)}
    assert gateway.get("/v1/models/org/chat", "stranger").status_code == 401


def test_usage_gives_a_key_its_limits_and_spend_on_any_replica(rig, gateway, shared, stopped_redis_clock):
    keys = [key("a", limits=Limits(rpm=10, budget=Decimal(1))), key("second")]
    price = Price(completion=Decimal(250_000))
    rig.publish(tenant(keys=keys, limits=Limits(budget=Decimal(50))), servers=[shared(price=price)])
    other = rig.start()
    assert [gateway.post(name=name).status_code for name in ("a", "second", "second", "a")] == [200, 200, 200, 429]
    wait_for(lambda: Decimal(other.get("/v1/usage").json()["tenant"]["remaining"]["budget"]) == 47)
    usage = other.get("/v1/usage").json()
    assert usage["key"] == {
        "id": "key-a",
        "expires_at": None,
        "limits": {"rpm": 10, "tpm": None, "concurrency": None, "budget": "1"},
        "remaining": {"rpm": 9, "tpm": None, "concurrency": None, "budget": "0"},
        "spend": "1",
    }
    assert "spend" not in usage["tenant"]
    assert [other.get("/v1/usage", name).json()["key"]["spend"] for name in ("second", "b")] == ["2", "0"]
    assert other.get("/v1/usage", "stranger").status_code == 401

    rig.portal.spend = {"accounts": {"account-second": Decimal(2)}}
    for each in (gateway, other):
        each.stop()
    with redis.Redis.from_url(rig.redis_url) as store:
        store.flushdb()
    assert rig.start().get("/v1/usage", "second").json()["key"]["spend"] == "2"


def test_paths_that_ordinary_clients_try_are_not_counted_as_probing(gateway):
    for path in ("/", "/api/hello", "/v1/responses", "/v1/files", "/v1/traces/ingest", "/metrics"):
        assert gateway.get(path).headers[REFUSAL_HEADER] == "path"
    counts = [gateway.metric("saltern_refusals_total", tenant="a", reason=why) for why in ("unsupported", "path")]
    assert counts == [5, 1]


def test_only_a_listed_origin_passes_its_preflight_and_may_read_replies(rig, sim):
    gateway = rig.start(cors_origins=frozenset({ORIGIN}))

    def preflight(origin, path="/v1/messages"):
        asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key,x-stainless-os"}
        return requests.options(gateway.url + path, headers={"Origin": origin} | asked, timeout=60)

    assert preflight(ORIGIN).headers["Access-Control-Allow-Headers"] == "x-api-key,x-stainless-os"
    assert [each.status_code for each in (preflight(ORIGIN), preflight(ORIGIN, "/pause"))] == [200, 404]
    for origin, allowed in ((ORIGIN, ORIGIN), (f"{ORIGIN}.other.test", None), ("null", None)):
        sent = [{}, {"stream": True}, {"name": "stranger"}]
        for reply in (preflight(origin), *(gateway.post(headers={"Origin": origin}, **each) for each in sent)):
            with reply:
                assert (reply.headers.get("Access-Control-Allow-Origin"), reply.headers["Vary"]) == (allowed, "Origin")


def test_origins_and_proxies_are_read_as_people_write_them_and_never_allow_everyone(rig, monkeypatch):
    for name, value in environment_for(rig.settings()).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SALTERN_GATEWAY_CORS_ORIGINS", "https://Chat.example.org:443/, http://localhost:3000")
    assert Settings.from_environment().cors_origins == {ORIGIN, "http://localhost:3000"}
    for name, value in [("CORS_ORIGINS", "*"), ("TRUSTED_PROXIES", "0.0.0.0/0"), ("TRUSTED_PROXIES", "edge")]:
        with monkeypatch.context() as patch:
            patch.setenv(f"SALTERN_GATEWAY_{name}", value)
            with pytest.raises(SettingError, match=name):
                Settings.from_environment()
