import json
import re
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.policy.errors import RequestError
from gateway.policy.replies import MAX_ERROR_BYTES, Reply, scrub, upstream_error
from gateway.policy.tokens import Tokens
from tests.gateway.configs import SALT, SERVER_KEY, fenced, model, server, tenant

#: Replies of a real vLLM 0.32.0.
RECORDINGS = Path(__file__).parents[1] / "simulator" / "recordings"


STREAMS = [
    ("chat", "chat_completions-stream.sse"),
    ("completions", "completions-stream-continuous.sse"),
    ("responses", "responses-stream.sse"),
    ("messages", "messages-stream.sse"),
]
WHOLE = [(route, f"{route.replace('chat', 'chat_completions')}-nonstream.json") for route, _ in STREAMS]


def as_recorded(route):
    return fenced(
        route,
        on=server("http://127.0.0.1", models=[model("smol", upstream_name="smol")]),
        owner=tenant(models={"smol": "shared"}),
        model="smol",
    )


def relayed(reply, stream, cuts=()):
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), len(stream)])]
    return b"".join(reply.feed(piece) for piece in pieces if piece) + reply.rest()


@pytest.mark.parametrize(
    ("route", "recording", "tokens"),
    [
        ("chat", "chat_completions-nonstream.json", Tokens(183, 0, 3)),
        ("completions", "completions-nonstream.json", Tokens(153, 0, 3)),
        ("responses", "responses-nonstream.json", Tokens(183, 0, 3)),
        ("messages", "messages-nonstream.json", Tokens(183, 0, 3)),
        ("messages", "messages-stream.sse", Tokens(183, 128, 3)),
    ],
)
def test_usage_is_read_from_real_replies(route, recording, tokens):
    reply, text = Reply(as_recorded(route)), (RECORDINGS / recording).read_bytes()
    assert (relayed(reply, text) if recording.endswith(".sse") else reply.whole(text)) == text
    assert not reply.failed
    assert reply.tokens == tokens


def test_a_replaced_models_name_reaches_its_successor_and_is_the_one_in_the_reply():
    successor = server("http://127.0.0.1", models=[model("new", upstream_name="smol")])
    call = fenced("chat", on=successor, owner=tenant(models={"new": "shared"}, aliases={"old": "new"}), model="old")
    reply = Reply(call).whole((RECORDINGS / "chat_completions-nonstream.json").read_bytes())
    assert (call.body["model"], call.model.name, json.loads(reply)["model"]) == ("smol", "new", "old")


def test_a_stream_without_usage_is_charged_an_estimate_of_what_passed():
    reply = Reply(fenced(size=400))
    relayed(reply, (RECORDINGS / "chat_completions-stream.sse").read_bytes())
    assert reply.tokens == Tokens(100, 0, 3, estimated=True)


def test_a_running_count_of_one_sequence_is_not_the_cost_of_a_dropped_stream():
    def event(choices, completion):
        usage = {"prompt_tokens": 90, "completion_tokens": completion}
        return f"data: {json.dumps({'choices': choices, 'usage': usage})}\n\n".encode()

    options = {"include_usage": True, "continuous_usage_stats": True}
    reply = Reply(fenced("completions", size=400, n=10, stream=True, stream_options=options))
    for count in (1, 2, 3):
        for index in range(10):
            reply.feed(event([{"index": index, "text": "data: [DONE]"}], count))
    assert (reply.tokens, reply.ended) == (Tokens(100, 0, 30, estimated=True), False)
    reply.feed(event([], 30))
    assert reply.tokens == Tokens(90, 0, 30)


def test_a_count_beside_the_last_text_stands_once_the_stream_ends():
    reply = Reply(fenced(stream=True))
    last = {"choices": [{"delta": {}}], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    relayed(reply, f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
    assert (reply.tokens, reply.ended) == (Tokens(7, 0, 2), True)


@given(st.sets(st.integers(0, 400), max_size=30), st.sampled_from(["\n", "\r\n"]))
def test_however_a_stream_is_cut_up_the_salt_stays_out_and_the_usage_is_read(cuts, newline):
    events = [
        {"model": "served", "choices": [{"delta": {"content": SALT}}]},
        {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 1}},
        {"error": {"message": f"{SERVER_KEY} ...{SALT[-20:]}"}},
    ]
    stream = "".join(f"data: {json.dumps(event, separators=(',', ':'))}{newline * 2}" for event in events)
    reply = Reply(fenced(stream=True), [SERVER_KEY])
    assert relayed(reply, stream.encode(), cuts) == (
        b'data: {"model":"chat","choices":[{"delta":{"content":"[redacted]"}}]}\n\n'
        b'data: {"error":{"message":"[redacted] ...[redacted]"}}\n\n'
    )
    assert (reply.tokens, reply.failed) == (Tokens(7, 0, 1), True)


def test_a_successful_reply_does_not_carry_the_salt():
    assert Reply(fenced()).whole(json.dumps({"cache_salt": SALT}).encode()) == b'{"cache_salt": "[redacted]"}'


def test_generated_text_that_names_the_upstream_model_is_left_alone():
    call = fenced(on=server("http://127.0.0.1", models=[model(upstream_name="org/served")]))
    text = json.dumps({"model": "org/served", "content": '"model":"org/served"'}).encode()
    assert json.loads(Reply(call).whole(text)) == {"model": "chat", "content": '"model":"org/served"'}


@given(st.integers(0, len(SALT) - 8), st.integers(8, len(SALT)))
def test_any_recognisable_part_of_a_secret_is_cut_from_an_error(start, length):
    assert scrub(f"got '{SALT[start : start + length]}...'".encode(), SALT) == b"got '[redacted]...'"


@pytest.mark.parametrize("kept", range(1, 8))
def test_an_echo_that_is_cut_off_inside_the_salt_does_not_show_its_start(kept):
    end = f"', 'cache_salt': '{SALT[:kept]}"
    for padding in (0, MAX_ERROR_BYTES - len(end)):
        assert not upstream_error(fenced(), 400, f"{'x' * padding}{end}".encode(), []).message.endswith(SALT[:kept])
    assert b"cache_salt" not in relayed(Reply(fenced(stream=True)), f'data: {{"error":"{end}'.encode())


def test_an_error_does_not_tell_a_caller_that_its_text_is_part_of_the_servers_api_key():
    text = f"Unknown role {SERVER_KEY[:10]}"
    assert upstream_error(fenced(), 400, text.encode(), [SERVER_KEY]).message == text


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"error": {"message": f"Field required in {SALT}", "param": SALT}}),
        json.dumps({"message": f"Field required in {SALT}"}),
        json.dumps({"detail": [{"msg": "Field required", "input": {"cache_salt": SALT}}]}),
        f"<html>Field required {SALT}</html>",
    ],
)
def test_an_error_of_any_shape_keeps_its_cause_and_loses_the_salt(text):
    error = upstream_error(fenced(), 400, text.encode(), [])
    assert "Field required" in error.message
    assert SALT.encode() not in error.body(anthropic=False)


def test_the_servers_list_of_its_other_models_is_not_relayed():
    assert "aliases" not in upstream_error(fenced(), 404, (RECORDINGS / "error-bad-model.txt").read_bytes(), []).message


def escaped(text, which, backslashes=1):
    return "".join("\\" * backslashes + f"u{ord(c):04X}" if n in which else c for n, c in enumerate(text))


@given(st.sets(st.integers(0, len(SALT)), min_size=1), st.sampled_from([1, 2, 4]))
def test_a_secret_in_escapes_is_cut_from_an_error_of_any_kind(which, backslashes):
    said = f"{escaped(SALT, which, backslashes)} and {escaped(SERVER_KEY, which, backslashes)}"
    for event in ('data: {"error":{"message":"%s"}}', 'event: error\ndata: {"message":"%s"}', "event: error\ndata: %s"):
        reply = Reply(fenced(stream=True), [SERVER_KEY])
        assert relayed(reply, f"{event % said}\n\n".encode()) == f"{event % '[redacted] and [redacted]'}\n\n".encode()
        assert reply.failed
    for text in (f'{{"message":"{said}"}}', f'{{"detail":["{said}"]}}'):
        assert "[redacted] and [redacted]" in upstream_error(fenced(), 400, text.encode(), [SERVER_KEY]).message


@given(st.sets(st.integers(0, len(SALT))), st.text('\\u0041"<é'))
def test_the_salt_in_escapes_is_cut_from_a_success_and_other_text_keeps_its_meaning(which, text):
    given = f'{{"a":"{escaped(SALT, which)}","b":{json.dumps(text)},"c":"\\u0022\\u005c\\u003c"}}'
    assert json.loads(Reply(fenced()).whole(given.encode())) == {"a": "[redacted]", "b": text, "c": '"\\<'}


@pytest.mark.parametrize(("route", "recording"), STREAMS)
def test_a_stream_that_stops_anywhere_short_of_its_last_event_ends_in_an_error(route, recording):
    stream = (RECORDINGS / recording).read_bytes().rstrip()
    for length in [*range(0, len(stream), 97), len(stream) - 1, len(stream)]:
        reply = Reply(as_recorded(route))
        events = [event.partition(b"data: ")[2] for event in relayed(reply, stream[:length]).split(b"\n\n")[:-1]]
        last = [json.loads(data) for data in events if data != b"[DONE]"][-1]
        is_short = length < len(stream)
        assert (reply.failed, reply.ended, "error" in last) == (is_short, not is_short, is_short), length


@pytest.mark.parametrize(("route", "recording"), STREAMS + WHOLE)
def test_a_reply_has_the_public_name_whatever_the_server_calls_the_model(route, recording):
    reply, text = Reply(fenced(route)), (RECORDINGS / recording).read_bytes()
    passed = relayed(reply, text) if recording.endswith(".sse") else reply.whole(text)
    assert set(re.findall(rb'"model": ?"(.*?)"', passed)) == {b"chat"}


def test_a_tools_own_argument_named_model_is_left_alone():
    content = [{"type": "tool_use", "input": {"model": "served"}}]
    message = {"type": "message", "content": content, "model": "served", "stop_reason": "tool_use"}
    assert json.loads(Reply(fenced("messages")).whole(msgspec.json.encode(message))) == message | {"model": "chat"}


@pytest.mark.parametrize(
    ("route", "text", "status"),
    [
        ("chat", "", 502),
        ("chat", '{"choices":[{"message":{"content":"The ti', 502),
        ("chat", "<html>Please sign in</html>", 502),
        ("chat", '{"choices":[{"finish_reason":"abort"}]}', 502),
        ("chat", f'{{"object":"error","message":"Bad {SALT[:20]}","code":400}}', 400),
        ("responses", '{"object":"response","status":"cancelled"}', 502),
        ("messages", '{"type":"message","content":[]}', 502),
    ],
)
def test_a_whole_reply_that_is_no_complete_answer_is_an_error(route, text, status):
    with pytest.raises(RequestError) as caught:
        Reply(fenced(route)).whole(text.encode())
    assert caught.value.status == status
    assert SALT[:20] not in caught.value.message
