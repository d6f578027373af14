"""What one tenant can make the process parse and hold."""

import json
import os
import signal
import socket

import pytest
import requests
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gateway import checker
from gateway.contract import DROPPED_HEADER, REFUSAL_HEADER, ROUTES, Limits
from gateway.environment import SettingError
from gateway.limits import waste
from gateway.limits.memory import REQUEST_BYTES, Memory
from gateway.policy.errors import Refusal
from tests.gateway.configs import SALT, key, secret, tenant
from tests.polling import wait_for

MB = 1024 * 1024


@pytest.fixture(autouse=True)
def few_values_are_heavy(monkeypatch):
    monkeypatch.setattr(checker, "INLINE_VALUES", 700)


def tools(values):
    return [{"type": "function", "function": {"name": "f", "parameters": {"anyOf": [{}] * values}}}]


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 600)), max_size=30))
def test_no_tenant_holds_over_half_and_there_is_always_room_for_another(asks):
    memory, held = Memory(1000), dict.fromkeys("abcd", 0)
    for slug, size in asks:
        try:
            memory.hold(slug, size)
            held[slug] += size
        except Refusal:
            assert 2 * (held[slug] + size) + sum(held.values()) - held[slug] > 1000
    assert (memory.held, max(held.values()) <= 500) == (sum(held.values()), True)
    memory.hold("newcomer", 1000 // 2**5)


def test_a_tenant_over_its_limit_is_refused_before_its_body_is_parsed(stopped_redis_clock, rig, gateway, monkeypatch):
    parsed, check = [], checker.check
    monkeypatch.setattr(checker, "check", lambda *given: parsed.append(1) or check(*given))
    rig.publish(tenant(limits=Limits(budget=0)), tenant("b", keys=[key("b", limits=Limits(rpm=1))]))
    reasons = [gateway.post(name=name, tools=tools(270)).headers.get(REFUSAL_HEADER) for name in "abb"]
    assert (reasons, len(parsed)) == (["budget", None, "rpm"], 1)


@pytest.mark.parametrize("limit", ["rpm", "concurrency"])
def test_large_bodies_on_their_way_count_against_the_limits_so_a_burst_is_not_kept(rig, gateway, limit):
    rig.publish(tenant(limits=Limits(**{limit: 1})))
    memory, text = gateway.replica.admission.memory, "x" * 100_000
    head = f"POST {ROUTES['chat']} HTTP/1.1\r\nHost: gateway\r\nx-api-key: {secret('a')}\r\n"
    with socket.create_connection(gateway.settings.listen) as unfinished:
        unfinished.sendall(f"{head}Content-Length: 200000\r\n\r\n{text}".encode())
        wait_for(lambda: memory.held == REQUEST_BYTES + len(text))
        refused = gateway.post(text=text).headers
        assert (refused[REFUSAL_HEADER], refused["Retry-After"]) == (limit, "60" if limit == "rpm" else "1")
        assert gateway.post(name="b", text=text[:100]).status_code == 200
    wait_for(lambda: not memory.held)
    assert gateway.post(text=text, chat_template="x").headers[REFUSAL_HEADER] == "field"
    assert REFUSAL_HEADER not in gateway.post(text=text).headers


def test_a_body_that_is_refused_early_is_still_read_only_up_to_the_largest_size(rig):
    rig.portal.change([tenant(limits=Limits(budget=0))])
    gateway = rig.start(max_body_bytes=MB)
    head = f"POST {ROUTES['chat']} HTTP/1.1\r\nHost: gateway\r\nx-api-key: {secret('a')}\r\n"
    with socket.create_connection(gateway.settings.listen, timeout=60) as endless:
        endless.sendall(f"{head}Transfer-Encoding: chunked\r\n\r\n{MB * 8:x}\r\n{'x' * 40_000}".encode())
        wait_for(lambda: gateway.replica.admission.memory.held == REQUEST_BYTES)
        endless.sendall(b"x" * MB)
        assert endless.recv(12).endswith(b"413")


def test_a_heavy_body_is_checked_in_another_process_by_the_same_rules(gateway, sim, monkeypatch):
    monkeypatch.setattr(checker, "check", None)
    reply = gateway.post(tools=tools(400), cache_salt="mine", novel=1)
    (sent,) = (received.body for received in sim.requests)
    assert reply.status_code == 200
    assert (reply.headers[DROPPED_HEADER], sent["cache_salt"], sent["tools"]) == ("novel", SALT, tools(400))
    refused = gateway.post(tools=tools(400), chat_template="x")
    assert (refused.headers[REFUSAL_HEADER], refused.json()["error"]["param"]) == ("field", "chat_template")


def test_while_a_heavy_body_is_checked_others_are_served_and_a_revocation_stops_it(rig, gateway, sim, send):
    assert gateway.post(tools=tools(400)).status_code == 200
    worker = gateway.replica.admission.checker.child
    child = worker._process.pid
    os.kill(child, signal.SIGSTOP)
    try:
        (leaver,) = send(gateway, "b", tools=tools(401))
        wait_for(lambda: worker._exchange)
        leaver.close()
        (revoked,) = send(gateway, "a", tools=tools(402))
        assert gateway.post(name="b", tools=None).status_code == 200
        rig.publish(tenant(keys=[]))
    finally:
        os.kill(child, signal.SIGCONT)
    assert revoked.reply().status == 401
    assert gateway.post(name="b", tools=tools(403)).status_code == 200
    assert [received.body["tools"] for received in sim.requests] == [tools(400), None, tools(403)]

    os.kill(child, signal.SIGKILL)
    wait_for(lambda: gateway.post(name="b", tools=tools(400)).status_code == 200)


def test_a_large_reply_is_cleaned_and_counted_in_another_process(rig, shared, held_server, monkeypatch):
    monkeypatch.setattr("gateway.visit.Visit.pass_whole", None)
    server = held_server()
    server.mode, server.more = "answer", {"model": "sim-chat", "text": "x" * MB + SALT}
    rig.portal.change(servers=[shared(server.url)])
    gateway = rig.start()
    reply = gateway.post().json()
    assert (reply["model"], reply["text"]) == ("chat", "x" * MB + "[redacted]")
    server.more["choices"] = [{"finish_reason": "abort"}]
    assert gateway.post().status_code == 502
    gateway.stop()
    assert (rig.portal.ledger("requests"), rig.portal.ledger("completion_tokens")) == (1, 100)


def test_an_open_request_holds_its_body_once_and_encoded(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url)])
    gateway = rig.start()
    send(gateway, "a", text="x" * 400_000)
    server.wait_for(1)
    assert 400_000 < gateway.replica.admission.memory.held < 600_000


def test_an_upload_that_outgrows_the_tenants_share_is_refused_and_leaves_nothing_held(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url)])
    gateway = rig.start(max_body_bytes=MB, buffer_bytes=8 * MB)
    memory, text = gateway.replica.admission.memory, "x" * (MB - 1000)
    memory.hold("a", 3 * MB + MB // 4)
    refused = gateway.post(text=text)
    assert (refused.status_code, "memory" in refused.text, memory.held) == (429, True, 3 * MB + MB // 4)
    send(gateway, "b", text=text)
    server.wait_for(1)


@pytest.fixture
def large_replies(rig, shared, mock_server):
    async def answer(request):
        stream = (await request.json()).get("stream")
        text = b'{"text":"%b"}' % (b"x" * 20 * MB)
        return web.Response(
            body=b"data: " + text if stream else text, content_type="text/event-stream" if stream else None
        )

    rig.portal.change(servers=[shared(mock_server(answer))])


@pytest.mark.slow
@pytest.mark.parametrize(("limits", "cause"), [(Limits(concurrency=1), "requests at once"), (Limits(), "memory")])
def test_an_unread_reply_counts_until_it_is_taken(rig, large_replies, send, limits, cause):
    rig.portal.change([tenant(limits=limits)])
    gateway = rig.start(max_body_bytes=MB, buffer_bytes=70 * MB)
    (unread,) = send(gateway, "a")
    wait_for(lambda: gateway.replica.admission.memory.held > 20 * MB)
    refused = gateway.post()
    assert (refused.status_code, cause in refused.text, gateway.post(name="b").status_code) == (429, True, 200)
    assert len(unread.reply().text) > 20 * MB
    wait_for(lambda: not gateway.replica.admission.memory.held)


def test_a_streams_unfinished_event_counts_too(rig, large_replies):
    gateway = rig.start(max_body_bytes=MB, buffer_bytes=20 * MB)
    assert "share of the gateway's memory" in gateway.post(stream=True).text


def test_only_a_run_of_refusals_is_slowed_and_only_for_its_tenant():
    wasted = waste.Waste()
    pauses = [wasted.pause("a", now=0) for _ in range(2 * waste.REFUSALS_A_SECOND)]
    assert (set(pauses[:40]), pauses[-1]) == ({0}, pytest.approx(1.75))
    assert wasted.pause("b", now=0) == wasted.pause("a", now=2) == 0


def test_a_buffer_too_small_for_the_largest_body_is_refused_at_the_start(rig):
    with pytest.raises(SettingError, match="BUFFER_BYTES must be at least 268435456"):
        rig.settings(buffer_bytes=100 * MB)


def test_a_small_reply_is_delivered_though_another_tenant_has_come_meanwhile(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url)])
    gateway = rig.start(max_body_bytes=128 * 1024, buffer_bytes=MB)
    first, *_ = send(gateway, "a")
    server.wait_for(1)
    send(gateway, "a", 2)
    server.wait_for(3)
    send(gateway, "b", 2)
    server.wait_for(5)
    server.release()
    assert first.reply().status == 200


def test_a_request_counts_against_memory_before_its_body_comes(rig):
    gateway = rig.start()
    head = f"POST {ROUTES['chat']} HTTP/1.1\r\nHost: g\r\nx-api-key: {secret('a')}\r\nContent-Length: 99\r\n\r\n"
    with socket.create_connection(gateway.settings.listen) as caller:
        caller.sendall(head.encode())
        wait_for(lambda: gateway.replica.open_requests)
        assert rig.run(held_by(gateway)) == REQUEST_BYTES
    wait_for(lambda: gateway.replica.admission.memory.held == 0)


async def held_by(gateway):
    return gateway.replica.admission.memory.held


def test_even_a_small_form_meets_the_limits_first_and_is_never_parsed_on_the_loop(rig, gateway, monkeypatch):
    parsed = []
    monkeypatch.setattr("gateway.policy.checking.parse_form", lambda *given: parsed.append(given))
    rig.publish(tenant(limits=Limits(budget=0)))
    url, form = gateway.url + "/v1/audio/transcriptions", {"data": {"model": "none"}, "files": {"file": b"x"}}
    replies = [requests.post(url, headers={"x-api-key": secret(name)}, timeout=600, **form) for name in "ab"]
    assert ([reply.headers[REFUSAL_HEADER] for reply in replies], parsed) == (["budget", "model"], [])


def test_a_large_event_is_cleaned_by_the_child_and_its_stream_goes_on(rig, shared, mock_server):
    large = {"choices": [{"delta": {"content": SALT + "x" * 2 * MB}}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 9}}

    async def answer(request):
        events = [f"data: {json.dumps(event)}\n\n" for event in (large, usage)]
        return web.Response(text="".join(events) + "data: [DONE]\n\n", content_type="text/event-stream")

    rig.portal.change(servers=[shared(mock_server(answer))])
    gateway = rig.start()
    reply = gateway.post(stream=True)
    assert (SALT in reply.text, reply.text.count("x"), reply.text.endswith("[DONE]\n\n")) == (False, 2 * MB, True)
    assert gateway.logged(reply)["completion_tokens"] == 9
    assert gateway.replica.admission.checker.child._process
