"""Which shapes a request has, and where each may go. No I/O."""

import random

import pytest

from gateway.contract import Closure, Endpoint, OpenRoute, Shape
from gateway.policy.errors import Refusal
from gateway.policy.routing import Routing
from tests.gateway.configs import body, fenced, key, model, server, tenant

DATA = "data:image/png;base64,AAAA"
TOOL = {"type": "function", "function": {"name": "f"}}
CLAUDE_TOOL = {"name": "f", "input_schema": {"type": "object"}}
CLAUDE_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CHAT = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
GRAMMAR = "tools tool_grammar"


def saying(*parts):
    return [{"role": "user", "content": list(parts)}]


SPELLINGS = [
    ("chat", {"stream": False, "n": 1, "tools": [], "tool_choice": "auto", "structured_outputs": None}, ""),
    ("chat", {"response_format": {"type": "text"}, "messages": saying({"text": "x", "image_url": None})}, ""),
    ("chat", {"stream": True, "n": 2.0}, "stream sequences"),
    ("chat", {"tools": [TOOL], "parallel_tool_calls": True}, "tools"),
    ("chat", {"tools": [TOOL], "tool_choice": "none", "parallel_tool_calls": False}, "tools"),
    ("chat", {"messages": [{"role": "developer", "content": "x", "tools": [TOOL]}]}, "tools"),
    ("chat", {"tools": [TOOL], "tool_choice": "required"}, GRAMMAR),
    ("chat", {"tools": [TOOL], "tool_choice": {"function": {"name": "f"}}}, GRAMMAR),
    ("chat", {"tools": [{"function": {"name": "f", "strict": "true"}}]}, GRAMMAR),
    ("chat", {"tools": [TOOL], "parallel_tool_calls": "false"}, GRAMMAR),
    ("chat", {"response_format": {"type": "json_object"}}, "structured"),
    ("chat", {"response_format": {"type": "structural_tag"}}, "structured"),
    ("chat", {"structured_outputs": {"choice": ["a"]}}, "structured"),
    ("chat", {"guided_regex": "a+"}, "structured"),
    ("chat", {"messages": saying({"image_url": DATA})}, "image"),
    ("chat", {"messages": saying({"input_audio": {"data": "AAAA"}}, {"video_url": {"url": DATA}})}, "audio video"),
    ("chat", {"messages": saying({"type": "audio_url", "audio_url": {"url": DATA}})}, "audio"),
    ("chat", {"messages": [{"role": "assistant", "tool_calls": [{"arguments": {"type": "image"}}]}]}, ""),
    ("completions", {"prompt": ["One"]}, ""),
    ("completions", {"prompt": "word " * 900}, "long"),
    ("completions", {"prompt": ["1", "2"]}, "list"),
    ("completions", {"prompt": [1, 2]}, "tokenized"),
    ("completions", {"prompt": [1.0, "2", True]}, "tokenized"),
    ("completions", {"prompt": [["1", "2"]]}, "tokenized"),
    ("completions", {"prompt": [[], [2]], "n": 2}, "tokenized list sequences"),
    ("completions", {"response_format": {"type": "json_schema"}}, "structured"),
    ("responses", {"text": {"format": {"type": "text"}, "verbosity": "low"}, "input": CHAT}, ""),
    ("responses", {"text": {"format": {"type": "json_schema"}}}, "structured"),
    ("responses", {"tools": [{"type": "function", "name": "f", "strict": False}]}, "tools"),
    ("responses", {"tools": [{"type": "namespace", "tools": [{"name": "f", "strict": True}]}]}, GRAMMAR),
    ("responses", {"tools": [{"type": "custom", "name": "f", "format": {"type": "grammar"}}]}, GRAMMAR),
    ("responses", {"input": [{"output": [{"type": "input_image", "image_url": DATA}]}]}, "image"),
    ("messages", {"messages": saying({"type": "redacted_thinking", "data": "AAAA"})}, ""),
    ("messages", {"messages": saying({"type": "tool_use", "input": CLAUDE_IMAGE})}, ""),
    ("messages", {"messages": saying({"type": "tool_result", "content": [CLAUDE_IMAGE]})}, "image"),
    ("messages", {"messages": saying({"type": "tool_addition", "tool": {"definition": CLAUDE_TOOL}})}, "tools"),
    (
        "messages",
        {"tools": [CLAUDE_TOOL], "tool_choice": {"type": "auto"}, "output_config": {"effort": "low"}},
        "tools",
    ),
    ("messages", {"tools": [CLAUDE_TOOL], "tool_choice": {"type": "any"}}, GRAMMAR),
    ("messages", {"tools": [CLAUDE_TOOL], "tool_choice": {"type": "auto", "disable_parallel_tool_use": 1}}, GRAMMAR),
    ("messages", {"output_config": {"format": {"schema": {"type": "object"}}}}, "structured"),
    ("embeddings", {}, ""),
    ("embeddings", {"input": ["One", "Two"]}, "list"),
    ("embeddings", {"input": [[1], [2]]}, "tokenized list"),
    ("embeddings", {"input": None, "messages": CHAT}, "chat_input"),
    ("embeddings", {"input": CHAT}, "chat_input"),
    ("embeddings", {"input": [CHAT, saying({"image_url": DATA})]}, "chat_input list image"),
    ("rerank", {"documents": ["One"]}, ""),
    ("rerank", {}, "list"),
    ("rerank", {"documents": {"content": [{"text": "One"}, {"image_url": DATA}]}}, "list image"),
]


@pytest.mark.parametrize(("route", "fields", "shapes"), SPELLINGS)
def test_every_spelling_of_a_shape_is_recognised(route, fields, shapes):
    on = server("http://127.0.0.1", extra_fields=["guided_regex"])
    assert fenced(route, body(route) | fields, on=on, size=len(str(fields))).shapes == set(shapes.split())


def test_no_value_in_a_field_that_decides_a_shape_causes_a_fault():
    chance = random.Random(11)
    words = ["type", "format", "function", "tools", "strict", "content", "definition", "image_url", "auto", "image"]

    def value(depth):
        kind = chance.randrange(3 if depth else 1)
        if kind == 0:
            return chance.choice([None, True, 0, 2, 1.5, "", *words])
        items = [value(depth - 1) for _ in range(chance.randrange(3))]
        return items if kind == 1 else {chance.choice(words): item for item in items}

    statuses = []
    for _ in range(3000):
        route, fields, _ = chance.choice(SPELLINGS)
        try:
            fenced(route, body(route) | {name: chance.choice([usual, value(4)]) for name, usual in fields.items()})
            statuses.append(200)
        except Refusal as refusal:
            statuses.append(refusal.status)
    assert set(statuses) == {200, 400}


def pool(refused=(), **closed_by_url):
    """A URL with None has no open route."""
    endpoints = [
        Endpoint(url, routes=[] if closed is None else [OpenRoute("chat", "chat", closed)])
        for url, closed in closed_by_url.items()
    ]
    return server("released", endpoints=endpoints, refused_shapes=list(refused))


def refusal(on, route="chat", **fields):
    with pytest.raises(Refusal) as raised:
        fenced(route, on=on, **fields)
    assert raised.value.status == 403
    return raised.value.message


def test_a_request_goes_exactly_where_its_route_is_open_and_none_of_its_shapes_is_closed():
    chance = random.Random(5)

    def some_shapes(most):
        return chance.sample(list(Shape), chance.randrange(most + 1))

    for _ in range(500):
        closed = {url: chance.choice([None, dict.fromkeys(some_shapes(3), Closure.LEAKS)]) for url in "wxyz"}
        refused, shapes = some_shapes(1), set(some_shapes(3))
        expected = [url for url, at in closed.items() if at is not None and not shapes & {*at, *refused}]
        assert Routing(pool(refused, **closed), model()).urls("chat", shapes) == expected


def test_endpoints_replace_the_urls_and_routes_that_are_there_for_older_gateways():
    assert fenced(on=pool(one={}, new=None)).urls == ["one"]
    assert "Open routes: /v1/chat/completions." in refusal(pool(one={}), "completions")
    assert "Open routes: none." in refusal(pool(one={}), model="embed")


@pytest.mark.parametrize(
    ("closure", "cause"),
    [("leaks", "leaks"), ("inconclusive", "inconclusive"), ("unsupported", "did not accept"), ("new", "not passed")],
)
def test_a_refusal_names_the_shape_its_cause_and_a_way_out_but_no_url(closure, cause):
    on = pool(first={"stream": closure, "sequences": "leaks"}, second={"stream": closure})
    message = refusal(on, stream=True, n=2)
    assert [words in message for words in ("shape `stream`", cause, "Leave out `stream`")] == [True] * 3
    assert not [words for words in ("sequences", "first", "second") if words in message]


def test_a_tool_grammar_needs_the_evidence_of_tools_and_falls_under_a_refusal_of_structured_output():
    forced = {"tools": [TOOL], "tool_choice": "required"}
    assert fenced(on=pool(one={"structured": "unsupported"}), **forced).urls == ["one"]
    assert "shape `tools`" in refusal(pool(one={"tools": "leaks"}), **forced)
    assert "(shape `structured`): a security owner refuses" in refusal(pool(["structured"], one={}), **forced)
    assert fenced(on=pool(["structured"], one={}), tools=[TOOL]).urls == ["one"]


def test_a_security_owners_refusal_holds_without_endpoints():
    assert "security owner" in refusal(server("one", refused_shapes=["image"]), messages=saying({"image_url": DATA}))


def test_a_shape_from_a_newer_portal_closes_all_that_it_is_named_for():
    assert fenced(on=pool(one={"hologram": "leaks"}, two={})).urls == ["two"]
    assert "is closed" in refusal(pool(one={"hologram": "leaks"}))
    assert "`hologram`, which only a newer gateway" in refusal(pool(["hologram"], one={}))


def test_a_probe_goes_where_a_tenant_would_and_is_never_refused():
    prober = tenant(keys=[key("a", probe=True)])
    on = pool(["tools"], one={"stream": "leaks"}, two={}, new=None)
    assert fenced(on=on, owner=prober, stream=True).urls == ["two"]
    assert fenced(on=on, owner=prober, tools=[TOOL]).urls == ["one", "two"]
    assert fenced("completions", on=on, owner=prober).urls == ["one", "two", "new"]
