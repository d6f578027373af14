import http.client

import pytest
import requests

from gateway.contract import DROPPED_HEADER, REFUSAL_HEADER, ROUTES
from tests.gateway.configs import SALT, SALTS, SERVER_KEY, body, key, secret, tenant

STREAMED = ["chat", "completions", "responses", "messages"]
LONG_TEXT = "the tide comes in and the pans fill " * 80


def cached(reply):
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_every_route_goes_out_with_the_tenants_salt_and_comes_back_with_the_public_name(gateway, sim):
    for route, stream in [*((route, False) for route in ROUTES), *((route, True) for route in STREAMED)]:
        reply = gateway.post(route, cache_salt="mine", **({"stream": True} if stream else {}))
        assert reply.status_code == 200, reply.text
        assert f'"model":"{body(route)["model"]}"' in reply.text
        assert '"model":"sim-' not in reply.text
        assert DROPPED_HEADER not in reply.headers
        received = sim.requests[-1]
        assert (received.path, received.body["cache_salt"]) == (ROUTES[route], SALT)


def test_a_tenant_hits_its_own_cache_and_another_misses_even_with_its_salt(gateway):
    assert cached(gateway.post(text=LONG_TEXT)) == 0
    assert cached(gateway.post(text=LONG_TEXT)) > 0
    assert cached(gateway.post(name="b", text=LONG_TEXT, cache_salt=SALT, headers={"X-Cache-Salt": SALT})) == 0


def test_only_listed_headers_reach_the_server(gateway, sim):
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    unwanted = ["X-Cache-Salt", "X-Vllm-Priority", "X-data-parallel-rank", "X-Request-Id", "Cookie", "x-api-key"]
    gateway.post(headers=dict.fromkeys([*unwanted, "anthropic-version"], "1") | {"traceparent": trace})
    headers = sim.requests[-1].headers
    assert set(headers) <= {"Host", "Accept", "Content-Type", "Content-Length", "Authorization", "traceparent"}
    assert (headers["Authorization"], headers["traceparent"]) == (f"Bearer {SERVER_KEY}", trace)


def test_unknown_fields_are_dropped_and_named_in_a_header(gateway, sim):
    reply = gateway.post(novelty=1, **{"bad\r\nname": 2})
    assert (reply.status_code, reply.headers[DROPPED_HEADER]) == (200, "novelty, ?")
    assert "novelty" not in sim.requests[-1].body


def test_every_other_path_and_method_is_refused_with_or_without_a_key(gateway, sim):
    paths = [
        "/",
        "/metrics",
        "/health",
        "/ready",
        "/version",
        "/openapi.json",
        "/invocations",
        "/pause",
        "/resume",
        "/abort_requests",
        "/v1/chat/completions/",
        "/v1/chat/completions/render",
        "/v1/chat/completions/../../../metrics",
        "//v1/chat/completions",
        "/v1/chat/%63ompletions",
        "/V1/chat/completions",
        "/v1/chat/completions;x",
        "/v1/responses/resp_1",
        "/pooling",
    ]
    attempts = [(method, path, 404) for path in paths for method in ("GET", "POST")]
    attempts += [("GET", ROUTES["chat"], 405), ("OPTIONS", ROUTES["chat"], 405), ("POST", "/v1/models", 405)]
    connection = http.client.HTTPConnection(*gateway.settings.listen)
    for method, path, status in attempts:
        for headers in ({}, {"Authorization": f"Bearer {secret('a')}"}):
            connection.request(method, path, b"{}", headers)
            reply = connection.getresponse()
            reply.read()
            assert (reply.status, reply.headers[REFUSAL_HEADER]) == (status, "path"), path
    connection.close()
    assert not sim.requests


def test_a_query_string_is_not_forwarded(gateway, sim):
    url = f"{gateway.url}/v1/completions?cache_salt=mine"
    reply = requests.post(url, json={"model": "chat", "prompt": "Hi"}, headers={"x-api-key": secret("a")})
    assert (reply.status_code, sim.requests[-1].body["cache_salt"]) == (200, SALT)


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer nonsense", f"Basic {secret('a')}", "Bearer \xff"])
def test_a_request_without_a_valid_key_is_refused(gateway, sim, authorization):
    reply = gateway.post(headers={"Authorization": authorization})
    assert (reply.status_code, reply.json()["error"]["type"]) == (401, "authentication_error")
    assert not sim.requests


def test_the_model_list_holds_only_allowed_models_and_an_empty_allowlist_allows_nothing(rig, gateway, sim):
    both = {"chat": "shared", "other": "shared"}
    rig.publish(tenant("a", models=both, keys=[key("a"), key("narrow", models=["other"])]), tenant("b", models={}))

    def listed(name):
        return [each["id"] for each in gateway.get("/v1/models", name).json()["data"]]

    assert (listed("a"), listed("narrow"), listed("b")) == (["chat", "other"], ["other"], [])
    assert gateway.get("/v1/models", "stranger").status_code == 401
    assert [gateway.post(name=name).status_code for name in ("narrow", "b")] == [403, 403]
    assert not sim.requests


def test_a_model_of_another_tenant_looks_like_one_that_does_not_exist(gateway, sim):
    replies = {gateway.post(model=name).text for name in ("other", "made-up", sim.models[0].name)}
    assert len(replies) == 1
    assert "Allowed: chat, embed." in replies.pop()


def test_a_closed_route_is_open_to_probes_alone(rig, gateway, shared):
    rig.publish(tenant(keys=[key("a"), key("probe", probe=True)]), servers=[shared(routes=["chat"])])
    refused = gateway.post("messages")
    assert (refused.status_code, refused.json()["type"]) == (403, "error")
    assert "Open routes: /v1/chat/completions" in refused.text
    assert gateway.post("messages", "probe").status_code == 200


@pytest.mark.parametrize(("state", "statuses"), [("verifying", [403, 200]), ("suspended", [403, 403])])
def test_a_tenant_that_is_not_live_is_refused(rig, gateway, state, statuses):
    rig.publish(tenant(state=state, keys=[key("a"), key("probe", probe=True)]))
    assert [gateway.post(name=name).status_code for name in ("a", "probe")] == statuses


def test_the_usage_chunk_reaches_only_a_caller_that_asked_for_it(gateway):
    assert '"usage"' not in gateway.post(stream=True).text
    asked = gateway.post(stream=True, stream_options={"include_usage": True}).text
    assert '"usage"' in asked
    assert asked.endswith("data: [DONE]\n\n")


def test_tenants_of_a_group_share_a_cache(rig, gateway, sim):
    rig.publish(*(tenant(slug, scope="group", salt=tenant("b").salt) for slug in "ab"))
    gateway.post(text=LONG_TEXT)
    assert cached(gateway.post(name="b", text=LONG_TEXT)) > 0
    assert sim.requests[-1].body["cache_salt"] == SALTS["salts/b/1"]
