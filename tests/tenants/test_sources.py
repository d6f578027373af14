"""Servers that follow a DNS name. tests/kubernetes/ has those that follow a Service."""

from contextlib import ExitStack

import pytest
from django.urls import reverse
from hypothesis import given
from hypothesis import strategies as st

from audit.models import ChangeRecord
from portal.overview import waiting_for
from simulator import serve_in_thread
from tenants.actions import servers
from tenants.actions.sources import accept_members
from tenants.models import Server
from tenants.sources import Member, Source, SourceError, _may_be_called, members_of
from tenants.tasks import discover_servers, follow_sources
from tests.cast import SETUP
from tests.dns_server import list_pods

BY_SETUP = {"actor": SETUP, "reason": "test"}
SOURCE = "dns://vllm.test"


@pytest.fixture
def start_pod():
    with ExitStack() as pods:
        yield lambda key=None: pods.enter_context(serve_in_thread(key=key, record=True))


@pytest.fixture
def pod(cast, dns, start_pod):
    """The one pod of the server `fleet`, open for chat."""
    list_pods(dns, pod := start_pod())
    server = servers.register_server(actor=SETUP, name="fleet", source=SOURCE)
    servers.clear_routes(server.served_models.get(name="sim-chat"), routes=["chat"], **BY_SETUP)
    return pod


def follow(cast):
    """Whether config opens anything at each URL."""
    follow_sources()
    discover_servers()
    (server,) = (server for server in cast.config().servers if server.name == "fleet")
    return {endpoint.url: bool(endpoint.routes) for endpoint in server.endpoints}


def test_endpoints_join_closed_and_leave_with_the_source(cast, dns, pod, start_pod):
    list_pods(dns, pod, second := start_pod())
    assert follow(cast) == {pod.url: True, second.url: False}
    assert Server.objects.get().state == "healthy"
    list_pods(dns, second)
    assert follow(cast) == {second.url: False}
    change = ChangeRecord.objects.filter(action="server.endpoints_changed").first()
    assert (change.before["left"][0].split()[1], change.after) == (pod.url, {"joined": []})


def test_an_unchanged_source_writes_nothing(cast, pod):
    newest = ChangeRecord.objects.first()
    follow(cast)
    assert ChangeRecord.objects.first() == newest


def test_only_a_later_process_at_the_same_address_is_a_new_endpoint(cast, pod):
    pod.started_at -= 100
    assert follow(cast) == {pod.url: True}
    pod.started_at += 200
    assert follow(cast) == {pod.url: False}


def test_a_fleet_scales_to_zero_and_back(cast, dns, pod):
    list_pods(dns)
    assert follow(cast) == {}
    Server.objects.update(discovery_due=None)
    follow(cast)
    assert "no endpoint that is ready" in Server.objects.get().discovery_error
    assert Server.objects.get().served_models.get(name="sim-chat").offered
    list_pods(dns, pod)
    assert follow(cast) == {pod.url: False}
    assert Server.objects.get().state == "healthy"


def test_a_source_that_fails_keeps_its_endpoints_and_is_shown(cast, dns, pod):
    dns.failing = True
    assert follow(cast) == {pod.url: True}
    shown = cast.api(cast.auditor).get("/api/v1/servers/fleet/").json()
    assert (shown["state"], shown["source"]) == ("degraded", SOURCE)
    assert "DNS gave no answer" in shown["source_error"]
    assert "DNS gave no answer" in cast.browser(cast.auditor).get(reverse("tenants:server", args=["fleet"])).text
    assert f"fleet is out of step with {SOURCE}" in [item.title for item in waiting_for(cast.operator)]
    dns.failing = False
    follow(cast)
    assert Server.objects.get().state == "healthy"


def test_the_stored_key_goes_to_new_pods_of_its_source_and_to_no_other_source(cast, dns, start_pod, vault_as):
    first, second, stranger = start_pod("key"), start_pod("key"), start_pod()
    vault_as("web")
    list_pods(dns, first)
    operator = cast.api(cast.operator)
    assert operator.post("/api/v1/servers/", {"name": "fleet", "source": SOURCE, "api_key": "key"}).status_code == 201
    vault_as("worker")
    list_pods(dns, first, second)
    follow(cast)
    assert [endpoint.state for endpoint in Server.objects.get().endpoints.all()] == ["healthy"] * 2

    dns.records["other.test"] = {"A": ["127.0.0.1"]}
    moved = {"source": stranger.url.replace("http://127.0.0.1", "dns://other.test"), "reason": "Moved"}
    assert operator.post("/api/v1/servers/fleet/reconnect/", moved).json()["urls"] == [stranger.url]
    Server.objects.update(discovery_due=None)
    follow(cast)
    assert not any("Authorization" in request.headers for request in stranger.requests)
    assert cast.config().servers[0].previous_api_key_path is None


def test_a_list_from_a_source_that_has_been_changed_meanwhile_is_dropped(cast, pod, start_pod):
    server, other = Server.objects.get(), start_pod()
    members = members_of(SOURCE, {})
    servers.reconnect_server(Server.objects.get(), urls=[other.url], **BY_SETUP)
    accept_members(server, SOURCE, members, actor=SETUP)
    assert follow(cast) == {other.url: False}


def test_saving_the_connection_as_it_is_closes_nothing(cast, pod):
    page, url = cast.browser(cast.operator), reverse("tenants:reconnect-server", args=["fleet"])
    assert page.get(url).context["form"].initial == {"source": SOURCE}
    assert page.post(url, {"source": SOURCE, "reason": "No change"}).status_code == 302
    assert follow(cast) == {pod.url: True}


def test_an_address_of_a_dedicated_server_is_left_out(cast, dns, pod, start_pod):
    cast.add_server("own", "dedicated", urls=[(taken := start_pod()).url])
    list_pods(dns, pod, taken)
    assert follow(cast) == {pod.url: True}
    assert "belongs to the dedicated server own" in Server.objects.get(name="fleet").source_error


def test_beyond_200_endpoints_those_that_are_in_keep_their_places(cast, pod):
    server = Server.objects.get()
    crowd = {f"http://127.0.0.1:1/{number}": Member() for number in range(205)} | members_of(SOURCE, {})
    accept_members(server, SOURCE, crowd, actor=SETUP)
    assert (len(server.urls), pod.url in server.urls) == (200, True)
    assert "leaves 6 out" in server.source_error


def test_200_urls_are_taken_and_no_more(cast, start_pod):
    pod = start_pod()
    urls = [pod.url, *(f"{pod.url}/{number}" for number in range(200))]
    operator = cast.api(cast.operator)
    assert "200" in str(operator.post("/api/v1/servers/", {"name": "wide", "urls": urls}).json()["urls"])
    assert len(operator.post("/api/v1/servers/", {"name": "wide", "urls": urls[:200]}).json()["endpoints"]) == 200


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({}, "urls", "or a source"),
        ({"urls": ["http://127.0.0.1:9"], "source": SOURCE}, "urls", "either"),
        ({"source": "http://vllm.test:8000"}, "source", "kubernetes://SERVICE.NAMESPACE"),
        ({"source": "kubernetes://vllm"}, "source", "kubernetes://SERVICE.NAMESPACE"),
        ({"source": "dns://vllm.test:70000"}, "source", "65535"),
        ({"source": "dns://vllm.test:8000"}, "source", "no endpoint that is ready"),
        ({"source": "kubernetes://vllm.models"}, "source", "SALTERN_KUBERNETES_URL"),
    ],
)
def test_a_source_that_cannot_work_is_refused_with_the_cause(cast, dns, body, field, words):
    reply = cast.api(cast.operator).post("/api/v1/servers/", {"name": "fleet", **body})
    assert (reply.status_code, Server.objects.count()) == (400, 0)
    assert words in reply.json()[field][0]


@pytest.mark.parametrize("address", ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "0.0.0.0", "224.0.0.9", "a.test"])
def test_an_address_where_no_server_lives_is_never_listed(address):
    assert not _may_be_called(address)


def test_a_host_with_both_families_is_one_endpoint(dns, monkeypatch):
    monkeypatch.setattr("tenants.sources._start_time", lambda url: 0)
    dns.records = {"four.test": {"A": ["127.0.0.2"], "AAAA": ["::1"]}, "six.test": {"AAAA": ["::1"]}}
    assert list(members_of("dns://four.test:8000", {})) == ["http://127.0.0.2:8000"]
    assert list(members_of("dns+https://six.test:8000", {})) == ["https://[::1]:8000"]


def test_a_source_is_read_as_people_paste_it():
    assert str(Source.parse(" Kubernetes://vllm.models.svc.cluster.local:08000/ ")) == "kubernetes://vllm.models:8000"


@given(st.sampled_from(["dns://", "kubernetes://a.", "dns+https://"]), st.text("a1.-_:/?&%= \n²", max_size=8))
def test_a_source_is_refused_or_reads_back_the_same_and_can_change_no_query(start, rest):
    try:
        source = Source.parse(start + rest)
    except SourceError:
        return
    assert Source.parse(str(source)) == source
    assert not set(source.name + source.port) & set("/?&%= \n²")
