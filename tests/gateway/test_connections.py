import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

import msgspec
import pytest
import requests
from aiohttp import web

from gateway.contract import REFUSAL_HEADER, ROUTES, UPSTREAM_HEADER
from gateway.limits import waste
from gateway.limits.memory import REQUEST_BYTES
from gateway.policy.errors import Refusal
from portal.stack.state import free_port
from simulator import serve_in_thread
from tests.gateway.configs import SERVER_KEY, body, key, secret, tenant
from tests.polling import wait_for

CHAT = msgspec.json.encode(body("chat"))


def head(length, *more):
    lines = [f"POST {ROUTES['chat']} HTTP/1.1", "Host: gateway", f"Authorization: Bearer {secret('a')}"]
    return "\r\n".join([*lines, f"Content-Length: {length}", *more, "", ""]).encode()


def connect(gateway, sending):
    connection = socket.create_connection(gateway.settings.listen, timeout=60)
    connection.sendall(sending)
    return connection


@pytest.fixture
def second():
    with serve_in_thread(key=SERVER_KEY, record=True) as simulator:
        yield simulator


def test_a_salt_stays_on_one_url_at_every_replica_and_salts_are_spread(rig, sim, second, shared):
    rig.portal.change([tenant(scope="user")], [shared(sim.url, second.url)])
    for gateway in (rig.start(), rig.start()):
        for user in range(30):
            gateway.post(user=str(user))
    here, there = ({received.body["user"] for received in each.requests} for each in (sim, second))
    assert (len(here | there), here & there) == (30, set())
    assert min(len(here), len(there)) > 0


def test_a_call_fails_over_before_the_first_byte(rig, gateway, sim, second, shared):
    second.faults.fail_with_status = 503
    rig.publish(tenant(scope="user"), servers=[shared(f"http://127.0.0.1:{free_port()}", second.url, sim.url)])
    assert {gateway.post(user=str(user)).status_code for user in range(30)} == {200}
    assert 0 < sum("user" in received.body for received in second.requests) < 10


def test_only_a_probe_may_choose_the_url_and_it_does_not_fail_over(rig, gateway, sim, shared):
    dead = f"http://127.0.0.1:{free_port()}"
    rig.publish(tenant(keys=[key("a"), key("probe", probe=True)]), servers=[shared(dead, sim.url)])
    tries = [("probe", "0"), ("probe", "1"), ("probe", "2"), ("a", "0")]
    statuses = [gateway.post(name=name, headers={UPSTREAM_HEADER: index}).status_code for name, index in tries]
    assert statuses == [502, 200, 400, 200]


def test_a_model_goes_to_the_tenants_own_server(rig, gateway, sim, second, shared):
    rig.publish(tenant("b", models={"chat": "dedicated"}), servers=[shared(second.url, name="dedicated")])
    gateway.post(name="b")
    assert (len(sim.requests), len(second.requests)) == (0, 1)


@pytest.mark.slow
def test_a_stalled_server_times_out_before_or_during_its_reply(rig, sim):
    gateway = rig.start(upstream_timeout=0.5)
    sim.faults.stall = "before-reply"
    assert gateway.post().status_code == 504
    sim.faults.stall = "mid-stream"
    begun = wait_for(lambda: gateway.post("messages", stream=True), "a reply to begin within the timeout")
    last = begun.text.split("\n\n")[-2]
    assert last.startswith("event: error\n")
    assert "stopped answering" in last
    wait_for(lambda: not sim.jobs)


def test_a_caller_that_leaves_before_any_reply_cancels_the_call(gateway, sim):
    sim.faults.stall = "before-reply"
    with connect(gateway, head(len(CHAT)) + CHAT):
        wait_for(lambda: sim.jobs)
    wait_for(lambda: sim.requests[-1].disconnected)


def test_an_oversized_body_is_refused_whether_or_not_it_declares_its_length(rig, sim):
    gateway = rig.start(max_body_bytes=1000)
    with connect(gateway, head(10**9)) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    reply = requests.post(gateway.url + ROUTES["chat"], iter([b" " * 600] * 3), headers={"x-api-key": secret("a")})
    assert (reply.status_code, sim.requests) == (413, [])
    assert gateway.post(headers={"Content-Encoding": "gzip"}).status_code == 415


def test_one_tenants_unfinished_uploads_cannot_fill_the_memory_that_all_share(rig):
    gateway = rig.start(max_body_bytes=1000, buffer_bytes=9 * REQUEST_BYTES)
    with ExitStack() as uploads:
        for _ in range(16):
            uploads.enter_context(connect(gateway, head(1000) + b" " * 999))
        wait_for(lambda: gateway.post().status_code == 429)
        assert gateway.post(name="b").status_code == 200
    wait_for(lambda: gateway.post().status_code == 200)


def test_large_bodies_that_keep_being_refused_stop_being_parsed(rig, gateway, monkeypatch):
    monkeypatch.setattr(waste, "BURST", 0)
    monkeypatch.setattr(waste, "SHARE", 1e-9)
    picture = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * waste.LARGE_BODY_BYTES}}]
    tries = [("a", picture, 1), ("a", picture, 0), ("a", picture, 1), ("a", "Small", 1), ("b", picture, 1)]
    reasons = [gateway.post(name=name, text=text, n=n).headers.get(REFUSAL_HEADER) for name, text, n in tries]
    assert reasons == [None, "field", "body", None, None]


def test_wasted_time_is_forgiven_when_retry_after_says():
    wasted = waste.Waste()
    wasted.add("a", waste.BURST, now=0)
    wasted.require_room("a", now=0)
    wasted.add("a", 0.5, now=0)
    with pytest.raises(Refusal) as caught:
        wasted.require_room("a", now=0)
    wasted.require_room("a", now=int(caught.value.headers["Retry-After"]))


def test_a_large_body_within_the_limit_passes_whole(gateway, sim):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5_000_000}}
    assert gateway.post(text=[picture]).status_code == 200
    assert sim.requests[-1].body["messages"][0]["content"] == [picture]


def test_slow_headers_and_slow_bodies_time_out(rig):
    gateway = rig.start(client_timeout=0.3)

    def answer_to(start):
        with connect(gateway, start) as connection:
            return [connection.recv(4096)]

    # On a busy machine the timeout can pass before anything is read. The connection is then cut, and tried again.
    assert wait_for(lambda: answer_to(b"POST /v1/chat"), ignoring=(ConnectionError,)) == [b""]
    answer = wait_for(lambda: answer_to(head(100) + b"{")[0], ignoring=(ConnectionError,))
    assert answer.startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(("count", "ending", "status"), [(3, "\r\n", 200), (5, "\r\n", 431), (5, "", 431)])
def test_headers_are_bounded_in_all_and_not_only_one_by_one(gateway, count, ending, status):
    padding = [f"X-Pad-{n}: {'x' * 8000}" for n in range(count)]
    request = head(len(CHAT), *padding)[:-2] + ending.encode() + CHAT
    with connect(gateway, request) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 %d" % status)
        if status == 200:  # What one request's headers took is not counted against the next.
            connection.sendall(request.replace(b"Host:", b"Connection: close\r\nHost:"))
            assert b"HTTP/1.1 200" in connection.makefile("rb").read()


@pytest.mark.parametrize(("padding", "replies"), [(0, 4), (20_000, 1)])
def test_requests_pipelined_behind_an_open_one_are_bounded(gateway, sim, padding, replies):
    sim.faults.stall = "before-reply"
    padded = CHAT + b" " * padding
    with connect(gateway, head(len(CHAT)) + CHAT) as connection:
        wait_for(lambda: sim.jobs)
        connection.sendall((head(len(padded)) + padded) * 2 + head(len(CHAT), "Connection: close") + CHAT)
        gateway.get("/v1/models")
        sim.faults.stall = None
        assert connection.makefile("rb").read().count(b"HTTP/1.1 200") == replies


def test_idle_connections_give_way_to_new_ones_and_open_requests_do_not(gateway, sim, monkeypatch):
    monkeypatch.setattr("gateway.proxy.listener.MAX_IDLE_CONNECTIONS", 3)
    sim.faults.stall = "mid-stream"
    with gateway.post(stream=True) as stream, ExitStack() as stack:
        oldest, *_ = (stack.enter_context(connect(gateway, b"P")) for _ in range(4))
        assert oldest.recv(1) == b""
        sim.faults.stall = None
        assert gateway.post().status_code == 200
        assert stream.text.endswith("data: [DONE]\n\n")


def test_a_key_revoked_during_the_upload_is_refused(rig, gateway):
    with connect(gateway, head(len(CHAT), "Expect: 100-continue")) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        rig.publish(tenant(keys=[]))
        connection.sendall(CHAT)
        assert connection.recv(4096).startswith(b"HTTP/1.1 401")


def test_a_caller_that_stops_reading_holds_the_server_back_and_is_then_dropped(rig, shared, mock_server):
    written, ended = [], []

    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            while len(written) < 2000:
                await response.write(b"data: " + b"x" * 100_000 + b"\n\n")
                written.append(100_000)
        finally:
            ended.append(True)
        return response

    rig.portal.change(servers=[shared(mock_server(endless))])
    gateway = rig.start(client_timeout=0.5)
    with ExitStack() as callers:

        def first_byte():
            return callers.enter_context(connect(gateway, head(len(CHAT)) + CHAT)).recv(1)

        wait_for(first_byte, "a request to be read within the timeout", ignoring=(ConnectionError,))
        wait_for(lambda: ended)
    assert sum(written) < 50_000_000  # What the sockets in between can hold, out of 200 MB.


def test_shutdown_lets_an_open_stream_finish_and_takes_no_new_connection(rig, sim):
    gateway = rig.start(drain_timeout=60)
    sim.faults.stall = "mid-stream"
    reply = gateway.post(stream=True)
    with ThreadPoolExecutor() as threads:
        threads.submit(gateway.stop)
        wait_for(lambda: gateway.internal("/ready").status_code == 503)
        with pytest.raises(requests.ConnectionError):
            gateway.post()
        sim.faults.stall = None
        assert reply.text.endswith("data: [DONE]\n\n")
    assert (rig.portal.ledger("completion_tokens"), rig.portal.ledger("estimated_requests")) == (4, 0)


def test_a_stream_that_outlasts_the_drain_is_cut_and_still_charged(rig, sim):
    gateway = rig.start(drain_timeout=0.1)
    sim.faults.stall = "mid-stream"
    with gateway.post(stream=True):
        gateway.stop()
    assert rig.portal.ledger("estimated_requests") == 1


def test_a_kept_connection_takes_a_large_request_straight_after_a_large_reply(rig, shared, held_server):
    server = held_server()
    server.mode, server.more = "answer", {"data": "x" * 100_000}
    rig.portal.change(servers=[shared(server.url)])
    gateway, content = rig.start(), msgspec.json.encode(body("chat", "y" * 40_000))

    async def other_tenants_work():
        while True:
            time.sleep(0.003)  # noqa: ASYNC251
            await asyncio.sleep(0)

    async def start():
        return asyncio.create_task(other_tenants_work())

    busy = rig.run(start())
    try:
        with connect(gateway, b"") as caller:
            for _ in range(10):
                caller.sendall(head(len(content)) + content)
                with HTTPResponse(caller) as reply:
                    reply.begin()
                    assert (reply.status, reply.will_close, len(reply.read()) > 100_000) == (200, False, True)
    finally:
        busy.get_loop().call_soon_threadsafe(busy.cancel)
