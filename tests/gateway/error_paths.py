"""Each thing that can go wrong with a request, for tests of what an error leaves behind."""

import socket
from urllib.parse import urlsplit

from gateway.contract import ROUTES
from tests.e2e.api import send
from tests.gateway.configs import POOLING, body

#: This many of the replies come from an error in which the simulated vLLM repeats the salt.
ECHOES = 11


def provoke_errors(url, sim, *, key, salt, chat="chat", embed="embed"):
    """The text of each reply. The tenant must be allowed 99 requests a minute, and `sim` is left failing."""
    replies = [f"{reply.headers} {reply.text}" for reply in _failing_requests(url, sim, key, salt, chat, embed)]
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {key}\r\n\r\n".encode())
        return [*replies, connection.recv(4096).decode()]


def _failing_requests(url, sim, key, salt, chat, embed):
    def post(route="chat", **fields):
        model = embed if route in POOLING else chat
        return send("POST", url + ROUTES[route], key, json=body(route, **{"model": model} | fields))

    sim.faults.echo_salt = True
    for route in ROUTES:
        yield post(route, messages=1, prompt={}, input=1, query=1, text_1=1)
    yield post(stream_options={"include_usage": True})
    yield post(model=key)
    yield post(best_of=key, cache_salt=salt)
    yield send("GET", f"{url}/{key}?key={key}", key)
    yield send("POST", url + ROUTES["chat"], key, data=f'{{"{key}')
    yield send("POST", url + ROUTES["chat"], f"{key}x", json=body("chat"))
    sim.faults.fail_mid_stream = True
    for route in ("chat", "completions", "responses", "messages"):
        yield post(route)
        yield post(route, stream=True)
    sim.faults.fail_mid_stream = False
    for status in (401, 404, 429, 500, 503):
        sim.faults.fail_with_status = status
        yield post()
    yield post(n=100)
