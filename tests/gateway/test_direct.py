import gzip
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
import requests

from gateway.direct import FetchError, TimedOut, TooLarge, direct_session, fetch

OK = b"HTTP/1.1 200 OK\r\n"
#: How a reply starts, and what then drips. Each drip comes well within the timeout of a single read.
DRIPS = {
    "status line": (b"HTTP/1.1 200 ", b"O"),
    "header": (OK + b"X-Slow: ", b"a"),
    "interim replies": (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "body": (OK + b"Content-Length: 9000\r\n\r\n", b"a"),
    "body until close": (OK + b"Connection: close\r\n\r\n", b"a"),
    "chunks": (OK + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\na\r\n"),
    "trailers": (OK + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX-Slow: ", b"a"),
    "compressed nothing": (OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"")[:10], b"\0\0\0\xff\xff"),
}


@contextmanager
def serving(start, drip=b""):
    """A drip ends after 30 s, so a client without a deadline fails and does not hang."""
    stop, connections = threading.Event(), []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(self.client_address)
            with suppress(OSError):
                while self.request.recv(65_536):
                    self.request.sendall(start)
                    if drip:
                        for _ in range(3000):
                            if not stop.wait(0.01):
                                self.request.sendall(drip)
                        return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with direct_session() as session:
                yield session, f"http://127.0.0.1:{server.server_address[1]}/", connections
        finally:
            stop.set()
            server.shutdown()


def reply(body, head=OK):
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


@pytest.mark.parametrize("part", DRIPS)
def test_server_that_drips_is_cut_off_at_the_deadline(part):
    with serving(*DRIPS[part]) as (session, url, _), pytest.raises(TimedOut):
        fetch(session, "GET", url, timeout=0.2, max_bytes=10_000)


def test_plain_calls_on_a_session_have_the_deadline_too():
    with serving(*DRIPS["header"]) as (session, url, _), pytest.raises(requests.ReadTimeout):
        session.get(url, timeout=0.2)


def test_body_at_the_limit_is_read_and_the_connection_is_used_again():
    with serving(reply(b"a" * 100)) as (session, url, connections):
        bodies = [fetch(session, "GET", url, timeout=60, max_bytes=100).body for _ in range(2)]
    assert (bodies, len(connections)) == ([b"a" * 100] * 2, 1)


@pytest.mark.parametrize(
    "sent",
    [
        reply(b"a" * 1001),
        reply(gzip.compress(b"a" * 100_000), OK + b"Content-Encoding: gzip\r\n"),
        reply(b"a" * 1001, b"HTTP/1.1 302 Found\r\nLocation: /next\r\n"),
    ],
    ids=["plain", "compressed", "redirect"],
)
def test_body_over_the_limit_is_refused(sent):
    with serving(sent) as (session, url, _), pytest.raises(TooLarge):
        fetch(session, "GET", url, timeout=60, max_bytes=1000)


def test_redirect_is_returned_and_not_followed():
    with serving(reply(b"", b"HTTP/1.1 302 Found\r\nLocation: /next\r\n")) as (session, url, _):
        answer = fetch(session, "GET", url, timeout=60, max_bytes=100)
    assert (answer.status, answer.headers["location"]) == (302, "/next")


def test_reply_that_is_not_http_is_an_error():
    with serving(b"SSH-2.0\r\n") as (session, url, _), pytest.raises(FetchError) as raised:
        fetch(session, "GET", url, timeout=60, max_bytes=100)
    assert raised.type is FetchError
