import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from notices.actions import add_webhook
from portal.install import certificates


@pytest.fixture
def server_tls(settings, tmp_path, monkeypatch):
    """Makes a server's TLS context. The system trusts the authority `public`, and NOTICES_CA names `private`."""
    authorities = {name: certificates.new_authority() for name in ("public", "private", "unknown")}
    for name, authority in authorities.items():
        (tmp_path / f"{name}.pem").write_text(certificates.public_part(authority))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "public.pem"))
    settings.NOTICES_CA = str(tmp_path / "private.pem")

    def context(authority="private", host="127.0.0.1"):
        (tmp_path / "server.pem").write_text(certificates.issue(authorities[authority], host))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(tmp_path / "server.pem")
        return tls

    return context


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

        def use_tls(context):
            accept = server.socket.accept
            server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
            state.url = state.url.replace("http:", "https:")

        state.use_tls = use_tls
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
