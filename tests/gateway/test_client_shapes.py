"""Replays what real clients send by default. tests/benchmarks/clients records it, without their prompts."""

import json
from pathlib import Path

import requests

from gateway.contract import DROPPED_HEADER, ROUTES
from tests.gateway.configs import SALT, model, secret, server

RECORDED = sorted(Path(__file__).with_name("client_shapes").glob("*.jsonl"))


def test_each_client_is_served_with_the_salt_and_shows_no_sign_of_probing(rig, sim):
    models = [model(upstream_name="sim-large"), model("embed", upstream_name="sim-embed")]
    rig.portal.change(servers=[server(sim.url, models=models)])
    gateway = rig.start()
    assert [path.stem for path in RECORDED] == ["agents-sdk", "claude-code", "codex", "langchain"]
    for shape in (json.loads(line) for path in RECORDED for line in path.read_text().splitlines()):
        headers = shape["headers"] | {"x-api-key": secret("a")}
        reply = requests.request(shape["method"], gateway.url + shape["path"], json=shape["body"], headers=headers)
        assert (reply.status_code, reply.headers.get(DROPPED_HEADER)) == (shape["status"], shape["dropped"]), shape
        assert gateway.logged(reply)["outcome"] == ("ok" if shape["body"] else "refused")
    assert {each.body["cache_salt"] for each in sim.requests if each.path in ROUTES.values()} == {SALT}
    assert "web_search" not in str([each.body for each in sim.requests])
    signs = [gateway.metric(f"saltern_{sign}_total", tenant="a") for sign in ("one_token_requests", "client_salts")]
    assert [*signs, gateway.metric("saltern_refusals_total", tenant="a", reason="path")] == [0, 0, 0]
