"""Compares the simulator with recordings of a real vLLM 0.32.0, each a reply of three tokens."""

import json
from pathlib import Path

import pytest
import requests

from tests.simulator.calls import CHAT, COMPLETIONS, KEY, LONG, MESSAGES, RESPONSES, events

RECORDINGS = Path(__file__).parent / "recordings"
CONTINUOUS = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}


def shape(value):
    """Keep the keys, the types, and the values that clients branch on."""
    if isinstance(value, dict):
        kept = {"type", "object", "role", "status", "finish_reason", "stop_reason", "param", "code"}
        return {key: item if key in kept else shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


def framing(stream):
    return [line.partition("{")[0] for line in stream.splitlines()]


@pytest.mark.parametrize(
    ("path", "name"),
    [(CHAT, "chat_completions"), (COMPLETIONS, "completions"), (RESPONSES, "responses"), (MESSAGES, "messages")],
)
def test_a_reply_has_the_recorded_shape(post, path, name):
    recorded = json.loads((RECORDINGS / f"{name}-nonstream.json").read_text())
    assert shape(post(path, LONG).json()) == shape(recorded)


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        (CHAT, {}, "chat_completions-stream"),
        (CHAT, CONTINUOUS, "chat_completions-stream-continuous"),
        (COMPLETIONS, CONTINUOUS, "completions-stream-continuous"),
        (RESPONSES, {}, "responses-stream"),
        (MESSAGES, {}, "messages-stream"),
    ],
)
def test_a_stream_has_the_recorded_events(post, path, fields, name):
    recorded = (RECORDINGS / f"{name}.sse").read_text()
    stream = post(path, LONG, stream=True, **fields).text
    assert shape(events(stream)) == shape(events(recorded))
    assert framing(stream) == framing(recorded)


@pytest.mark.parametrize(
    ("name", "fields", "same_words"),
    [
        ("bad-model", {"model": "nope"}, False),
        ("salt-empty", {"cache_salt": ""}, True),
        ("stream-options", CONTINUOUS, True),
        ("temp-neg", {"temperature": -1}, True),
        ("too-long", {"text": " word" * 9000}, False),
    ],
)
def test_an_error_has_the_recorded_status_and_shape(post, name, fields, same_words):
    status, body = (RECORDINGS / f"error-{name}.txt").read_text().split("\n", 1)
    reply = post(CHAT, **fields)
    assert f"HTTP {reply.status_code}" == status
    assert shape(reply.json()) == shape(json.loads(body))
    assert (reply.json() == json.loads(body)) == same_words


def test_a_missing_field_is_reported_as_recorded(sim):
    body = {"model": "sim-chat", "max_tokens": 1, "cache_salt": "canary"}
    reply = requests.post(sim.url + CHAT, json=body, headers={"Authorization": f"Bearer {KEY}"})
    assert f"HTTP {reply.status_code}\n{reply.text}\n" == (RECORDINGS / "error-missing-field.txt").read_text()


def published_fields(sim):
    document = requests.get(f"{sim.url}/openapi.json").json()

    def fields(schema):
        if "$ref" in schema:
            return set(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"])
        return {name for option in schema.get("anyOf", []) for name in fields(option)}

    return {
        f"{method.upper()} {path}": (
            fields(operation["requestBody"]["content"]["application/json"]["schema"])
            if "requestBody" in operation
            else set()
        )
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def test_each_route_publishes_the_recorded_fields(sim):
    recorded = json.loads((RECORDINGS / "routes.json").read_text())
    published = published_fields(sim)
    assert {f"POST {CHAT}", "POST /invocations", "GET /metrics"} <= published.keys()
    assert published == {route: set(recorded[route]["fields"]) for route in published}


def test_an_upgrade_can_add_routes_and_fields_and_be_rolled_back(sim):
    before = published_fields(sim)
    sim.faults.version = "0.33.0"
    sim.faults.extra_routes = {"POST /v1/novel"}
    sim.faults.extra_fields = {CHAT: ["novelty"]}
    chat = f"POST {CHAT}"
    assert published_fields(sim) == before | {"POST /v1/novel": set(), chat: before[chat] | {"novelty"}}
    assert requests.get(f"{sim.url}/version").json() == {"version": "0.33.0", "simulated": True}
    sim.faults.extra_routes, sim.faults.extra_fields = set(), {}
    assert published_fields(sim) == before
