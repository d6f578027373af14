"""The real server on loopback, before a stand-in for Django."""

import socket
import threading
from contextlib import ExitStack, suppress

import pytest
from django.core.cache import cache
from django.urls import resolve

from gateway.direct import direct_session
from portal import server
from tests.polling import wait_for
from web.urgency import is_urgent

UUID = "00000000-0000-0000-0000-000000000000"
REVOKE = f"/api/v1/keys/{UUID}/revoke/"
STALLS = {
    "idle": b"",
    "in the headers": b"POST / HTTP/1.1\r\nHost: a\r\nX-Slow: ",
    "in the body": f"POST {REVOKE} HTTP/1.1\r\nHost: a\r\nContent-Length: 900000\r\n\r\n{{".encode(),
    "in the reply": b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n",
}


class Site:
    def __init__(self, stack):
        self.stack, self.downloads, self.released = stack, [], threading.Event()
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.server = server.Server(self.application, [self.listener], threads=2)

    def application(self, environ, start_response):
        if environ["PATH_INFO"] == "/download":
            self.downloads.append(environ)
            self.released.wait(60)
        start_response("200 OK", [])
        return [bytes(2**20)] * 6 if environ["PATH_INFO"] == "/large" else [b"answered"]

    def stall(self, sent):
        client = self.stack.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.settimeout(60)
        client.connect(self.listener.getsockname())
        client.sendall(sent)
        return client

    def answers(self, method, path):
        with direct_session() as session:
            url = f"http://127.0.0.1:{self.listener.getsockname()[1]}{path}"
            return session.request(method, url, timeout=30).text == "answered"


@pytest.fixture
def site():
    with ExitStack() as stack:
        site, stopped = Site(stack), threading.Event()

        def serve():
            while not stopped.is_set():
                site.server.poll()

        loop = threading.Thread(target=serve)
        loop.start()
        yield site
        site.released.set()
        stopped.set()
        site.stall(b"")
        loop.join()
        for each in list(site.server._map.values()):
            getattr(each, "handle_close", each.close)()


def is_closed(client):
    with suppress(ConnectionResetError):
        return client.recv(1) == b""
    return True


@pytest.mark.parametrize("stall", STALLS)
def test_stalled_clients_hold_no_thread(site, stall):
    for _ in range(8):
        site.stall(STALLS[stall])
    assert site.answers("GET", "/")
    assert site.answers("POST", REVOKE)


def test_polls_and_urgent_actions_do_not_queue_behind_downloads(site):
    for _ in range(8):
        site.stall(b"GET /download HTTP/1.1\r\nHost: a\r\n\r\n")
    wait_for(lambda: len(site.downloads) == 2)
    assert site.answers("GET", "/api/v1/gateway/config/")
    assert site.answers("POST", REVOKE)
    assert len(site.downloads) == 2


def test_the_idlest_connection_makes_way_for_a_new_one(site, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    first, *_ = [site.stall(b"") for _ in range(4)]
    assert site.answers("GET", "/")
    assert is_closed(first)


@pytest.mark.parametrize(("limit", "value"), [("MAX_BUFFERED_BYTES", 1000), ("IDLE_SECONDS", 0)])
def test_a_client_that_holds_too_much_or_too_long_is_closed(site, monkeypatch, limit, value):
    client = site.stall(STALLS["in the body"] + bytes(2000))
    monkeypatch.setattr(server, limit, value)
    assert is_closed(client)


def test_a_malformed_request_is_refused(site):
    assert b" 400 " in site.stall(b"\0 nonsense\r\n\r\n").recv(100)
    assert b" 414 " in site.stall(b"GET /" + b"a" * 5000 + b" HTTP/1.1\r\n\r\n").recv(100)


@pytest.mark.parametrize(
    "path",
    [
        REVOKE,
        f"/api/v1/tokens/{UUID}/revoke/",
        f"/api/v1/gateway-credentials/{UUID}/revoke/",
        "/api/v1/tenants/alpha/suspend/",
        "/api/v1/tenants/alpha/offboard/",
        "/api/v1/tenants/alpha/rotations/",
        "/api/v1/people/1/deactivate/",
        "/api/v1/people/1/roles/",
        "/api/v1/people/1/unlink/",
        "/api/v1/emergencies/",
        "/tenants/alpha/suspend/",
    ],
)
def test_routes_that_take_access_away_are_urgent(path):
    assert is_urgent(resolve(path).func, "POST")


def test_the_rate_limit_refuses_one_account_and_no_urgent_action_or_gateway(cast, settings):
    cast.tenant()
    security, operator, gateway = (cast.api(who) for who in (cast.security, cast.operator, "gateway"))
    cache.clear()
    settings.API_REQUESTS_PER_MINUTE = 2
    replies = [security.get("/api/v1/emergencies/") for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert 0 < int(replies[-1]["Retry-After"]) <= 60
    assert security.post("/api/v1/tenants/alpha/suspend/", {"reason": "A leak"}).status_code == 200
    assert operator.get("/api/v1/emergencies/").status_code == 200
    assert {gateway.get("/api/v1/gateway/config/").status_code for _ in range(3)} == {200}
