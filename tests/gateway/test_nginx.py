import http.client
import json
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gateway.contract import ROUTES
from gateway.nginx import command
from portal.stack.state import free_port
from tests.gateway.configs import SALT, SERVER_KEY
from tests.gateway.programs import nginx

USUAL = {"listen": "127.0.0.1:8443", "upstream": "127.0.0.1:8000", "gateway": "127.0.0.1", "portal": "127.0.0.2"}
GATEWAY, PORTAL, PROMETHEUS, OUTSIDER = (f"127.0.0.{n}" for n in range(1, 5))


def generate(*more, **options):
    return CliRunner().invoke(command, [*(f"--{name}={value}" for name, value in (USUAL | options).items()), *more])


@pytest.fixture
def port(nginx_binary, tmp_path, sim):
    port = free_port()
    routes = ["--route=chat", "--route=embeddings"]
    result = generate(*routes, listen=f"127.0.0.1:{port}", upstream=sim.url.split("/")[2], prometheus=PROMETHEUS)
    with nginx(nginx_binary, tmp_path, result.output, port):
        yield port


def ask(port, source, method, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, source_address=(source, 0))) as connection:
        content = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}) if method == "POST" else None
        usual = {"Authorization": f"Bearer {SERVER_KEY}", "Content-Type": "application/json"}
        connection.request(method, path, content, usual | headers)
        return connection.getresponse().status


def test_the_gateway_works_through_it_with_streams_and_large_bodies(rig, gateway, shared, sim, port):
    rig.publish(servers=[shared(f"http://127.0.0.1:{port}")])
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    assert gateway.post(text=[picture]).status_code == 200
    sim.faults.stall = "mid-stream"
    with gateway.post(stream=True) as reply:
        assert next(reply.iter_lines(None)).startswith(b"data: ")
    assert sim.requests[-1].body["cache_salt"] == SALT


def test_each_caller_reaches_only_its_own_routes(sim, port):
    control = ["/invocations", "/tokenize", "/pause", "/resume", "/abort_requests", ROUTES["messages"]]
    tricks = [f"{ROUTES['chat']}/render", f"{ROUTES['chat']}/../../../invocations"]
    status = ["/metrics", "/health", "/version", "/openapi.json", "/v1/models"]
    attempts = [(method, path) for path in [ROUTES["chat"], *control, *tricks, *status] for method in ("GET", "POST")]
    expected = {
        GATEWAY: {("POST", ROUTES["chat"])},
        PORTAL: {("GET", path) for path in status},
        PROMETHEUS: {("GET", "/metrics")},
        OUTSIDER: set(),
    }
    for source, allowed in expected.items():
        sim.requests.clear()
        assert {attempt for attempt in attempts if ask(port, source, *attempt) == 200} == allowed
        assert {(received.method, received.path) for received in sim.requests} == allowed


def test_the_server_sees_the_matched_path_and_no_stray_header(sim, port):
    assert ask(port, GATEWAY, "POST", f"/invocations/..{ROUTES['chat']}", **{"X-Cache-Salt": "mine"}) == 200
    assert sim.requests[-1].path == ROUTES["chat"]
    assert "X-Cache-Salt" not in sim.requests[-1].headers


def test_the_engine_and_the_tenant_that_the_gateway_names_reach_the_server(sim, port):
    named = {"X-data-parallel-rank": "0", "x-gateway-inference-fairness-id": "alpha"}
    assert ask(port, GATEWAY, "POST", ROUTES["chat"], **named) == 200
    assert {name: sim.requests[-1].headers.get(name) for name in named} == named


def self_signed(folder):
    private = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=vllm.test"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, private.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(private, hashes.SHA256())
    )
    (folder / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return str(folder / "cert.pem"), str(folder / "key.pem")


def test_over_tls_the_gateway_sends_a_salt_only_to_a_certificate_it_trusts(nginx_binary, tmp_path, rig, sim, shared):
    port, files = free_port(), self_signed(tmp_path)
    result = generate("--tls", *files, listen=f"127.0.0.1:{port}", upstream=sim.url.split("/")[2])
    rig.portal.change(servers=[shared(f"https://127.0.0.1:{port}")])
    with nginx(nginx_binary, tmp_path, result.output, port):
        assert (rig.start().post().status_code, sim.requests) == (502, [])
        assert rig.start(upstream_tls=ssl.create_default_context(cafile=files[0])).post().status_code == 200


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("listen", "80; include x"),
        ("upstream", "vllm:8000/"),
        ("gateway", "all"),
        ("gateway", "0.0.0.0/0"),
        ("portal", "::1%x; allow all"),
        ("route", "invocations"),
    ],
)
def test_a_bad_value_is_refused_by_name(option, value):
    result = generate(**{option: value})
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"--{option}" in result.stderr
