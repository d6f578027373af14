import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.contract import ROUTES
from gateway.policy.errors import Refusal
from gateway.policy.parsing import MAX_DEPTH, MAX_VALUES, parse
from gateway.routes import IGNORED, REFUSED, ROUTE_TABLE
from tests.gateway.configs import SALT, body, fenced, key, model, server, tenant

PICTURE = "data:image/png;base64,AAAA"
ELSEWHERE = "https://pictures.test/a.png"
FUNCTION = {"type": "function", "name": "note", "parameters": {"type": "object"}}


def refusal(*args, **kwargs):
    with pytest.raises(Refusal) as caught:
        fenced(*args, **kwargs)
    return caught.value


def saying(*parts):
    return [{"role": "user", "content": list(parts)}]


NAMES = st.sampled_from(
    sorted({*REFUSED, *IGNORED, *(name for fields in ROUTE_TABLE.values() for name in fields.allowed)})
    + 10 * ["cache_salt", "model", "extra_body", "Cache_Salt", "content", "type", "uuid", "url", "image_url"]
) | st.text(max_size=4)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    SCALARS | st.sampled_from(["chat", "other", "served", '","cache_salt":"mine', PICTURE]) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


def spelled(name, escaped):
    return '"' + "".join(f"\\u{ord(c):04x}" for c in name) + '"' if escaped and name.isascii() else json.dumps(name)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.sampled_from(list(ROUTES)), st.lists(st.tuples(NAMES, st.booleans(), VALUES), max_size=5))
def test_no_body_changes_the_salt_or_the_model_that_goes_upstream(route, extras):
    # Written by hand, so that a key can come twice and be spelled with escapes.
    pairs = [f"{spelled(name, escaped)}:{json.dumps(value)}" for name, escaped, value in extras]
    raw = json.dumps(body(route, model="chat"))[:-1] + "".join(f",{pair}" for pair in pairs) + "}"
    lenient = server(
        "http://127.0.0.1",
        models=[model("chat"), model("other", upstream_name="forbidden")],
        extra_fields=["cache_salt", "model", *REFUSED, *IGNORED],
    )
    try:
        call = fenced(route, parse(raw.encode()), on=lenient)
    except Refusal as error:
        status = error.status
    else:
        status = 200
        sent = json.loads(msgspec.json.encode(call.body), object_pairs_hook=list)
        assert [value for name, value in sent if name == "cache_salt"] == [SALT]
        assert [value for name, value in sent if name == "model"] == ["served"]
        assert {name for name, value in sent if value is not False} <= ROUTE_TABLE[route].allowed | {
            "model",
            "cache_salt",
        }
    assert status in (200, 400, 403)


def test_dangerous_fields_are_refused_by_name_on_every_route_whatever_the_server_allows():
    for route in ROUTES:
        for name in REFUSED:
            error = refusal(route, on=server("http://127.0.0.1", extra_fields=[name]), **{name: "true"})
            assert (error.status, error.param) == (400, name)
            assert name in error.message


def test_a_dangerous_field_that_asks_for_nothing_is_dropped_quietly():
    call = fenced(store=False, priority=0, use_beam_search=False, previous_response_id=None)
    assert not call.dropped
    assert not call.body.keys() & REFUSED.keys()


@pytest.mark.parametrize("route", ["chat", "completions", "responses", "messages"])
def test_a_field_that_cannot_change_the_answer_is_dropped_and_named_whatever_the_server_allows(route):
    given = {"store": True, "best_of": 1, "session_id": "s", "priority": -5, "request_id": "r"}
    call = fenced(route, on=server("http://127.0.0.1", extra_fields=list(given)), **given)
    assert call.dropped == list(given)
    assert not any(call.body.get(name) for name in given)


def test_a_built_in_tool_beside_the_callers_own_is_dropped_and_named():
    nested = {"type": "namespace", "name": "more", "tools": [FUNCTION, {"type": "code_interpreter"}]}
    call = fenced("responses", tools=[FUNCTION, {"type": "web_search"}, nested, {"type": "a\r\nb"}])
    assert call.body["tools"] == [FUNCTION, nested | {"tools": [FUNCTION]}]
    assert call.dropped == ["tools.web_search", "tools.code_interpreter", "?"]


@pytest.mark.parametrize("name", ["guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag"])
def test_older_spellings_of_structured_output_pass_as_that_shape(name):
    for route in ("chat", "completions"):
        call = fenced(route, **{name: "x"})
        assert (call.body[name], call.dropped, set(call.shapes)) == ("x", [], {"structured"})


def test_no_field_of_a_real_vllm_is_dropped_unless_the_answer_is_the_same_without_it():
    recorded = json.loads((Path(__file__).parents[1] / "simulator/recordings/routes.json").read_text())
    # Whether to watermark is the operator's choice.
    harmless = {"model", "cache_salt", "service_tier", "prompt_cache_key", "stream_interval", "watermarking"}
    for route in ROUTE_TABLE.values():
        fields = set(recorded.get(f"POST {route.path}", {"fields": []})["fields"])
        assert fields - route.allowed - set(route.other_names) <= {*REFUSED, *IGNORED, *harmless}, route.path


@pytest.mark.parametrize("names", [("queries", "documents"), ("queries", "items"), ("data_1", "data_2")])
def test_every_spelling_of_score_goes_out_in_the_one_that_was_probed(names):
    call = fenced("score", {"model": "embed", names[0]: "q" * 400, names[1]: ["a", "b", "c"]}, size=400)
    assert call.body == {"text_1": "q" * 400, "text_2": ["a", "b", "c"], "model": "served", "cache_salt": SALT}
    assert (call.prompt_estimate, set(call.shapes)) == (300, {"list"})


def test_a_response_is_never_stored():
    assert fenced("responses", store=True).body["store"] is False


def test_a_server_may_allow_an_unknown_field():
    call = fenced(on=server("http://127.0.0.1", extra_fields=["novelty"]), novelty=1, oddity=2)
    assert (call.body["novelty"], call.dropped) == (1, ["oddity"])


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        ("chat", {"chat_template_kwargs": {"chat_template": ""}}, "chat_template_kwargs.chat_template"),
        ("chat", {"chat_template_kwargs": {"tokenize": True}}, "chat_template_kwargs.tokenize"),
        ("chat", {"messages": saying({"type": "image_url", "image_url": {"url": ELSEWHERE}})}, "image_url"),
        ("chat", {"messages": saying({"type": "text", "uuid": "1", "video_url": ELSEWHERE})}, "video_url"),
        ("chat", {"messages": saying({"audio_url": {"url": "file:///recording.wav"}})}, "audio_url"),
        ("chat", {"messages": saying({"image_embeds": "AAAA"})}, "image_embeds"),
        ("chat", {"messages": saying({"type": "prompt_embeds", "data": "AAAA"})}, "prompt_embeds"),
        ("responses", {"input": [{"type": "function_call_output", "output": [{"image_url": ELSEWHERE}]}]}, "image_url"),
        ("responses", {"tools": [{"type": "mcp"}]}, "tools"),
        ("responses", {"tools": [{"type": "namespace", "tools": [{"type": "code_interpreter"}]}]}, "tools"),
        ("responses", {"input": [{"role": "developer", "tools": [{"type": "web_search_preview"}]}]}, "tools"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools"),
        ("messages", {"messages": saying({"content": [{"source": {"type": "url", "url": ELSEWHERE}}]})}, "url"),
        ("embeddings", {"messages": saying({"image_url": {"url": ELSEWHERE}})}, "image_url"),
        ("rerank", {"documents": {"content": [{"image_url": {"url": ELSEWHERE}}]}}, "image_url"),
        ("responses", {"tools": [FUNCTION, {"type": "mcp"}]}, "tools"),
        (
            "responses",
            {"tools": [FUNCTION, {"type": "web_search"}], "tool_choice": {"type": "web_search"}},
            "tool_choice",
        ),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ("count_tokens", {"messages": saying({"source": {"type": "url", "url": ELSEWHERE}})}, "url"),
        ("tokenize", {"chat_template": "{{ 1 }}"}, "chat_template"),
        ("score", {"text_2": [{"content": [{"image_url": {"url": ELSEWHERE}}]}]}, "image_url"),
        ("score", {"text_2": ["a"] * 2049}, "text_2"),
        ("chat", {"best_of": 3, "n": 2}, "best_of"),
        ("chat", {"n": 129}, "n"),
        ("chat", {"n": "100"}, "n"),
        ("chat", {"stream": "true"}, "stream"),
        ("chat", {"max_tokens": -1}, "max_tokens"),
        ("completions", {"prompt": ["a"] * 65, "n": 2}, "n"),
        ("completions", {"prompt": [[1]] * 129}, "prompt"),
        ("embeddings", {"input": ["a"] * 2049}, "input"),
        ("embeddings", {"messages": [saying("a")] * 2049}, "messages"),
    ],
)
def test_other_ways_across_tenants_are_refused_by_name(route, fields, param):
    assert refusal(route, **fields).param == param


def test_media_may_come_only_from_a_listed_host_however_the_url_is_spelled():
    listing = server("http://127.0.0.1", media_hosts=["pictures.test"])
    assert fenced(on=listing, messages=saying({"image_url": {"url": ELSEWHERE}}))
    for rest in (".other.test/", "@other.test/", "\\@other.test/", ":8000/", "#@other.test/", "\n.other.test"):
        assert refusal(on=listing, messages=saying({"image_url": f"https://pictures.test{rest}"})).param == "image_url"


def test_a_media_id_is_dropped_and_a_tool_calls_arguments_are_left_alone():
    arguments = {"uuid": "1", "url": ELSEWHERE}
    parts = saying({"image_url": {"url": PICTURE}, "uuid": "1"}, {"type": "tool_use", "input": dict(arguments)})
    sent = fenced("messages", messages=parts).body["messages"][0]["content"]
    assert sent == [{"image_url": {"url": PICTURE}}, {"type": "tool_use", "input": arguments}]


def test_fan_out_counts_in_the_reservation():
    call = fenced("completions", prompt=["a", "b", "c"], n=2, max_tokens=10)
    assert (call.sequences, call.output_estimate) == (6, 60)
    assert fenced("completions", prompt=list(range(500))).sequences == 1


def test_each_conversation_to_embed_is_reserved():
    short_context = server("http://127.0.0.1", models=[model("embed", max_tokens=100)])
    given = {"model": "embed", "messages": [saying("a")] * 50}
    assert fenced("embeddings", given, on=short_context, size=16_000).prompt_estimate == 4000


def test_an_inline_picture_is_not_reserved_as_if_it_were_text():
    picture = PICTURE + "A" * 1_000_000
    assert fenced(messages=saying({"image_url": {"url": picture}}), size=len(picture) + 100).prompt_estimate < 2000


def test_the_key_scope_separates_accounts_and_survives_a_replacement():
    owner = tenant(scope="key", keys=[key("a"), key("new", account="account-a"), key("second")])
    old, new, second = (fenced(owner=owner, name=name).salt for name in ("a", "new", "second"))
    assert old == new
    assert len({old, second, SALT}) == 3


def test_the_user_scope_separates_users_and_gives_the_unnamed_nothing_to_share():
    owner = tenant(scope="user")
    salts = [fenced(owner=owner, user=user).salt for user in ("one", "two", None, None)]
    assert len({*salts, SALT}) == 5
    assert fenced("messages", owner=owner, metadata={"user_id": "one"}).salt == salts[0]
    assert all(len(salt) == 43 and "/" not in salt for salt in salts)


@pytest.mark.parametrize("source", ["safety_identifier", "X-OpenWebUI-User-Id"])
def test_a_tenant_chooses_what_names_its_user_and_nothing_else_does(source):
    owner = tenant(scope="user", user_source=source)

    def naming(who, route="chat", **fields):
        named = {"headers": {source.lower(): who}} if "-" in source else {source: who}
        return fenced(route, owner=owner, **named, **fields)

    assert naming("one").salt == naming("one", "messages").salt == naming("one", user="two").salt
    assert naming("one").dropped == []
    others = [
        naming("two"),
        fenced(owner=tenant(scope="user"), user="one"),
        *[fenced(owner=owner, user="one") for _ in "ab"],
    ]
    assert len({naming("one").salt, *(call.salt for call in others)}) == 5


@pytest.mark.parametrize(
    ("raw", "status"),
    [
        (b"", 400),
        (b"[]", 400),
        (b'{"a":', 400),
        (b'{"a":NaN}', 400),
        (b'{"a":1e999}', 400),
        (b'{"a":"\xff"}', 400),
        (b'{"a":"\\ud800"}', 400),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400),
        (b'{"a":[' + b"[]," * MAX_VALUES + b"0]}", 413),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_malformed_or_costly_body_is_refused(raw, status):
    with pytest.raises(Refusal) as caught:
        parse(raw)
    assert caught.value.status == status


@given(st.integers(MAX_DEPTH - 3, MAX_DEPTH + 3), st.text('[]{}"\\,', max_size=200))
def test_nesting_is_measured_outside_strings(depth, text):
    value = text
    for level in range(depth - 1):
        value = [text, value] if level % 2 else {text: value}
    raw = json.dumps({"a": value}).encode()
    if depth <= MAX_DEPTH:
        assert parse(raw) == {"a": value}
    else:
        with pytest.raises(Refusal, match="nested"):
            parse(raw)
