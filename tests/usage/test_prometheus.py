"""How the portal reaches Prometheus, and what it says when it cannot."""

import socket
import ssl
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.direct import direct_session
from usage.prometheus import PrometheusUnavailable, targets, values_at


def ask():
    return values_at(datetime.now(UTC), {"answer": "vector(42)", "undefined": "vector(0) / 0"})


@pytest.fixture
def in_front(settings):
    """Puts a server at the portal's Prometheus URL that answers as `respond(handler)` does."""
    with ExitStack() as servers:

        def serve(respond, tls=None):
            methods = {"do_GET": respond, "do_POST": respond, "log_message": lambda *_: None}
            server = servers.enter_context(
                ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods))
            )
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            servers.callback(server.shutdown)
            settings.PROMETHEUS_URL = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

        yield serve


def reply(handler, status, body=b""):
    handler.send_response(status)
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)


def form_of(handler):
    return handler.rfile.read(int(handler.headers.get("Content-Length", 0)))


def guard(url, authorization):
    """An authenticating proxy before the real Prometheus."""

    def respond(handler):
        form = form_of(handler)
        if handler.headers["Authorization"] != authorization:
            return reply(handler, 401)
        answer = direct_session().request(
            handler.command, url + handler.path, data=form, headers={"Content-Type": handler.headers["Content-Type"]}
        )
        reply(handler, answer.status_code, answer.content)

    return respond


def private_certificate(path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    path.write_bytes(certificate + key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize(
    ("credentials", "header"),
    [
        ({"TOKEN": "sesame"}, "Bearer sesame"),
        ({"USER": "portal", "PASSWORD": "sésame:€"}, f"Basic {b64encode('portal:sésame:€'.encode()).decode()}"),
    ],
)
def test_portal_signs_in_with_a_token_or_a_password(recorded, in_front, settings, credentials, header):
    in_front(guard(recorded[0], header))
    with pytest.raises(PrometheusUnavailable, match="refused the portal"):
        ask()
    with pytest.raises(PrometheusUnavailable, match="refused the portal"):
        targets()
    for name, value in credentials.items():
        setattr(settings, f"PROMETHEUS_{name}", value)
    assert ask() == {"": {"answer": 42}}
    assert targets() == []


def test_private_certificate_is_trusted_only_when_named(recorded, in_front, settings, tmp_path):
    in_front(guard(recorded[0], None), tls=private_certificate(tmp_path / "ca.pem"))
    with pytest.raises(PrometheusUnavailable, match="SALTERN_PROMETHEUS_CA"):
        ask()
    settings.PROMETHEUS_CA = str(tmp_path / "ca.pem")
    assert ask() == {"": {"answer": 42}}


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, b"<html>", "is not Prometheus"),
        (200, b'{"data": 1}', "is not Prometheus"),
        (422, b"tenant=other", "status 422"),
    ],
)
def test_what_is_no_answer_is_named_and_not_repeated(in_front, status, body, message):
    in_front(lambda handler: form_of(handler) and reply(handler, status, body))
    with pytest.raises(PrometheusUnavailable, match=message) as raised:
        ask()
    assert body.decode() not in str(raised.value)


def test_reply_that_trickles_is_given_up(in_front, settings):
    def trickle(handler):
        with suppress(OSError):
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while True:
                handler.wfile.write(b" ")
                time.sleep(0.01)

    in_front(trickle)
    settings.PROMETHEUS_TIMEOUT = 0.2
    with pytest.raises(PrometheusUnavailable, match="did not answer in"):
        ask()


@pytest.mark.slow
def test_hung_prometheus_holds_three_threads_and_no_page(cast, in_front, settings):
    asked, released = threading.Semaphore(0), threading.Event()
    in_front(lambda handler: asked.release() or released.wait(60))
    settings.PROMETHEUS_TIMEOUT = 60
    cast.tenant()
    browser = cast.browser(cast.operator)
    with ThreadPoolExecutor(3) as pool:
        try:
            for path in ("/", "/tenants/alpha/", "/tenants/alpha/traffic/", "/fleet/", "/statement/", "/alerts/"):
                assert browser.get(path).status_code == 200
            assert not asked.acquire(blocking=False)
            for _ in range(3):
                pool.submit(ask)
                assert asked.acquire(timeout=60)
            assert "Prometheus is slow" in browser.get("/tenants/alpha/traffic/?wait=1").text
        finally:
            released.set()


def test_absent_prometheus_is_said_on_the_page_and_over_rest(cast, settings):
    cast.tenant()
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        settings.PROMETHEUS_URL = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        page = cast.browser(cast.owner).get("/tenants/alpha/traffic/summary/")
        rest = cast.api(cast.owner).get("/api/v1/tenants/alpha/metrics/")
    assert (page.status_code, rest.status_code) == (200, 503)
    assert "cannot be reached" in rest.json()["detail"]
    assert rest.json()["detail"] in page.text
