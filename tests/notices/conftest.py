import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from notices.actions import add_webhook


@pytest.fixture
def receiver():
    """Takes webhooks on loopback. It answers with `status`, or keeps the caller waiting while `answering` is clear."""
    state = SimpleNamespace(calls=[], status=200, answering=threading.Event())
    state.answering.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            state.calls.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            if "slow" in self.path:
                state.answering.wait(60)
            self.send_response(state.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        state.answering.set()
        server.shutdown()


@pytest.fixture
def hook(cast, receiver, vault_as):
    """Adds a webhook as the web process does, and leaves this process with the worker's role."""

    def add(path="/services/hidden-path", **options):
        vault_as("web")
        added = add_webhook(actor=cast.operator, name="chat", address=receiver.url + path, **options)
        vault_as("worker")
        return added

    return add
