"""The plug-in, inside a real LiteLLM proxy."""

from types import SimpleNamespace

import pytest
import requests

from gateway.contract import ENDPOINT_HEADER, ENGINE_HEADER, REFUSAL_HEADER, ROUTES, Limits, Salt
from simulator import Faults, serve_in_thread
from tests.gateway.configs import (
    ALLOWED,
    SALT,
    SALTS,
    SERVER_KEY,
    body,
    closed,
    key,
    model,
    opened,
    secret,
    server,
    tenant,
)
from tests.gateway.programs import litellm, litellm_program
from tests.gateway.rig import Endpoint, environment_for, rigged
from tests.polling import wait_for

COUNTS = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")
NAMES = {"chat": "sim-chat", "embed": "sim-embed", "other": "sim-large"}


@pytest.fixture(scope="module")
def litellm_installed():
    litellm_program()


@pytest.fixture(scope="module")
def running(litellm_installed, tmp_path_factory, redis_url, vault_access):
    folder = tmp_path_factory.mktemp("litellm")
    with (
        serve_in_thread(key=SERVER_KEY, record=True) as sim,
        serve_in_thread(record=True) as elsewhere,
        rigged(folder, redis_url, vault_access) as rig,
    ):
        models = [model(name, upstream_name=served) for name, served in NAMES.items()]
        rig.portal.change([tenant("a"), tenant("b")], [server(sim.url, models=models)])
        deployments = [("chat", sim), ("chat", elsewhere), ("embed", sim), ("other", elsewhere)]
        proxy = Endpoint(rig.settings(replica="litellm"))
        config = {
            "model_list": [
                {
                    "model_name": name,
                    "litellm_params": {
                        "model": f"hosted_vllm/{NAMES[name]}",
                        "api_base": f"{at.url}/v1",
                        "api_key": SERVER_KEY,
                    },
                }
                for name, at in deployments
            ],
            "general_settings": {"custom_auth": "gateway.litellm.plugin.authenticate", "master_key": "sk-master"},
            "litellm_settings": {"cache": True, "cache_params": {"type": "local"}},
            "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        }
        environment = environment_for(proxy.settings) | {
            "LITELLM_WORKER_STARTUP_HOOKS": "gateway.litellm.plugin:install"
        }
        with litellm(folder, config, proxy.settings.listen.port, environment, "--detailed_debug") as process:
            log = folder / "litellm.log"
            yield SimpleNamespace(
                rig=rig, sim=sim, elsewhere=elsewhere, proxy=proxy, log=log, process=process, models=models
            )


@pytest.fixture
def lite(running):
    def publish(*tenants, **fields):
        running.rig.publish(*tenants, servers=[server(running.sim.url, models=running.models, **fields)])
        running.rig.wait_until_confirmed("litellm")

    running.publish = publish
    publish(tenant("a"), tenant("b"))
    running.sim.faults = Faults()
    running.sim.requests.clear()
    running.elsewhere.requests.clear()
    return running


def test_every_open_route_carries_the_tenants_salt_and_is_metered_to_the_token(lite):
    portal, sim = lite.rig.portal, lite.sim
    for route in ROUTES.keys() - {"rerank", "score"}:
        for fields in [{}] if route == "embeddings" else [{}, {}, {"stream": True}]:
            sim.requests.clear()
            reply = lite.proxy.post(route, text=f"{route} " * 60, cache_salt="mine", **fields)
            assert (reply.status_code, "error" in reply.text.replace('"error":null', "")) == (200, False), reply.text
            assert [received.body.get("cache_salt") for received in sim.requests] == [SALT], (route, fields)
    wait_for(lambda: portal.ledger("requests") == sim.usage.requests)
    assert {name: portal.ledger(name) for name in COUNTS} == {name: getattr(sim.usage, name) for name in COUNTS}


def test_litellms_own_ways_to_redirect_a_call_do_not_work(lite):
    given = body("chat") | {
        "extra_body": {"model": "sim-large", "cache_salt": "mine"},
        "extra_headers": {"X-Cache-Salt": "mine"},
        "api_base": lite.elsewhere.url,
        "fallbacks": ["other"],
    }
    reply = requests.post(
        f"{lite.proxy.url}{ROUTES['chat']}?model=other", json=given, headers={"x-api-key": secret("a")}
    )
    (received,) = lite.sim.requests
    assert (reply.status_code, received.body["model"], received.body["cache_salt"]) == (200, "sim-chat", SALT)
    assert "X-Cache-Salt" not in received.headers
    assert not [name for name in reply.headers if "litellm" in name]


def test_a_model_that_litellm_routes_to_another_server_is_not_sent(lite):
    lite.publish(tenant(models=ALLOWED | {"other": "shared"}))
    for route in ROUTES.keys() - {"rerank", "score"}:
        assert "model_list" in lite.proxy.post(route, model="other").text
    assert not [received for received in lite.elsewhere.requests if received.method == "POST"]


def test_tenants_reach_only_open_endpoints_and_a_probe_the_one_that_it_names(lite):
    def posts(simulator):
        return [received for received in simulator.requests if received.method == "POST"]

    endpoints = [opened(lite.sim.url, stream="leaks"), closed(lite.elsewhere.url)]
    lite.publish(tenant(keys=[key("a"), key("probe", probe=True)]), endpoints=endpoints)
    routes = ["chat", "completions", "responses", "messages"]
    pins = {ENDPOINT_HEADER: lite.elsewhere.url, ENGINE_HEADER: "0"}
    assert {lite.proxy.post(route, headers=pins).status_code for route in routes * 3} == {200}
    assert (lite.proxy.post(stream=True).status_code, len(posts(lite.sim)), posts(lite.elsewhere)) == (403, 12, [])
    for route in routes:
        reply = lite.proxy.post(route, "probe", headers=pins)
        assert (reply.status_code, reply.headers[ENDPOINT_HEADER]) == (200, lite.elsewhere.url), reply.text
    sent = [
        (each.headers.get("X-data-parallel-rank"), each.headers.get("Connection")) for each in posts(lite.elsewhere)
    ]
    assert (sent, len(posts(lite.sim))) == ([("0", "close")] * 4, 12)
    assert not [name for each in posts(lite.elsewhere) for name in each.body if "retries" in name or "extra" in name]


def test_rerank_other_paths_other_models_and_the_master_key_are_refused(lite):
    proxy = lite.proxy
    replies = [proxy.post("rerank"), proxy.get("/health"), proxy.get("/vllm/metrics"), proxy.post(model="other")]
    replies.append(proxy.post(headers={"Authorization": "Bearer sk-master"}))
    assert [reply.headers[REFUSAL_HEADER] for reply in replies] == ["route", "path", "path", "model", "key"]
    assert [each["id"] for each in proxy.get("/v1/models").json()["data"]] == ["chat", "embed"]
    assert not lite.sim.requests


def test_a_rotation_a_revocation_and_a_limit_are_acknowledged_and_hold(lite):
    lite.publish(tenant("a", salt=Salt("salts/a/2"), limits=Limits(rpm=1)), tenant("b", keys=[]))
    assert [lite.proxy.post(name=name).status_code for name in "aab"] == [200, 429, 401]
    assert lite.sim.requests[-1].body["cache_salt"] == SALTS["salts/a/2"]
    assert "litellm" in lite.rig.portal.status_of("litellm").policy


def test_a_dropped_stream_cancels_the_call_and_is_charged_an_estimate(lite):
    lite.sim.faults.stall = "mid-stream"
    with lite.proxy.post(stream=True) as reply:
        next(reply.iter_lines(None))
    wait_for(lambda: lite.sim.requests[-1].disconnected)
    wait_for(lambda: lite.rig.portal.ledger("estimated_requests") == 1)


def test_an_echoed_salt_reaches_neither_the_caller_nor_the_debug_log(lite):
    lite.sim.faults = Faults(echo_salt=True, fail_mid_stream=True)
    replies = [lite.proxy.post().text, lite.proxy.post(stream=True).text]
    assert all("[redacted]" in reply and SALT not in reply for reply in replies), replies
    log = lite.log.read_text()
    assert "[redacted]" in log
    assert not [line[:200] for line in log.splitlines() if SALT in line or secret("a") in line]


def test_usage_still_in_memory_is_sent_when_litellm_stops(lite):
    lite.proxy.post(name="b")
    lite.process.terminate()
    lite.process.wait(60)
    assert {row.completion_tokens for batch in lite.rig.portal.batches for row in batch.usage if row.tenant == "b"} == {
        4
    }
