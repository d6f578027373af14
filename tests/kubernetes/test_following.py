"""The worker, with its service account's token, follows EndpointSlices and the gateways' pods.

The API server refuses a loopback address in an EndpointSlice. So slices hold addresses that are reserved for examples,
and the one place that makes a URL of an address gives a simulator's on loopback.
"""

import uuid
from contextlib import ExitStack
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from gateway.contract import POD_HEADER, REPLICA_HEADER
from simulator import serve_in_thread
from tenants.actions import servers
from tenants.models import Server
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet
from tenants.rollout.tasks import retire_replicas
from tenants.sources import Source, SourceError, members_of
from tenants.tasks import discover_servers, follow_sources
from tests.cast import SETUP
from tests.kubernetes.release import MODELS, NAME, NAMESPACE, list_pods

FIRST, SECOND, THIRD, SIXTH = "192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1"
READY = {"ready": True}


@pytest.fixture(autouse=True)
def token(cluster, release, settings, monkeypatch, tmp_path):
    settings.KUBERNETES_URL, settings.KUBERNETES_CA = cluster.url, str(cluster.ca)
    (file := tmp_path / "token").write_text(cluster.token(NAMESPACE, f"{NAME}-worker"))
    monkeypatch.setenv("SALTERN_KUBERNETES_TOKEN_FILE", str(file))
    return file


@pytest.fixture(autouse=True)
def urls(monkeypatch):
    """By address. Only port 8000 leads to the simulator itself."""
    with ExitStack() as pods:
        urls = {address: pods.enter_context(serve_in_thread()).url for address in (FIRST, SECOND, THIRD, SIXTH)}
        monkeypatch.setattr(Source, "url", lambda _, address, port: urls[address] + f"/{port}" * (port != 8000))
        yield urls


@pytest.fixture
def service():
    return f"vllm-{uuid.uuid4().hex[:6]}"


@pytest.fixture
def follow(cast, cluster, service, urls):
    """Lists pods for a server whose first pod is open, and gives whether config opens anything at each address."""
    list_pods(cluster, service, [(FIRST, "a", READY)])
    server = servers.register_server(actor=SETUP, name="fleet", source=f"kubernetes://{service}.{MODELS}")
    servers.clear_routes(server.served_models.get(name="sim-chat"), routes=["chat"], actor=SETUP, reason="test")

    def follow(*pods):
        list_pods(cluster, service, pods)
        follow_sources()
        discover_servers()
        is_open = {endpoint.url: bool(endpoint.routes) for endpoint in cast.config().servers[0].endpoints}
        return {address: is_open[url] for address, url in urls.items() if url in is_open}

    return follow


def test_a_pod_joins_closed_once_it_is_ready_and_leaves_when_it_terminates(cast, follow):
    first = (FIRST, "a", READY)
    assert follow(first, (SECOND, "b", {"ready": False})) == {FIRST: True}
    assert follow(first, (SECOND, "b", READY), (THIRD, "c", {})) == {FIRST: True, SECOND: False, THIRD: False}
    assert follow((FIRST, "a", READY | {"terminating": True}), (SECOND, "b", READY)) == {SECOND: False}
    (shown,) = cast.api(cast.auditor).get("/api/v1/servers/fleet/").json()["endpoints"]
    assert (shown["name"], shown["state"]) == ("vllm-b", "healthy")


def test_a_new_pod_at_an_old_address_inherits_nothing(follow):
    assert follow((FIRST, "a", READY)) == {FIRST: True}
    assert follow((FIRST, "b", READY)) == {FIRST: False}


def test_endpoints_stay_while_kubernetes_refuses_and_follow_again_with_a_new_token(follow, token):
    working = token.read_text()
    token.write_text("expired")
    assert follow((SECOND, "b", READY)) == {FIRST: True}
    assert "refuses the token" in Server.objects.get().source_error
    token.write_text(working)
    assert follow((SECOND, "b", READY)) == {SECOND: False}
    assert Server.objects.get().source_error == ""


def test_all_of_a_services_slices_count_and_no_others_and_each_pod_once(cluster, service, urls):
    list_pods(cluster, service, [(SIXTH, "a", READY)], name=f"{service}-6", family="IPv6")
    assert list(members_of(f"kubernetes://{service}.{MODELS}", {})) == [urls[SIXTH]]
    list_pods(cluster, service, [(FIRST, "a", READY)])
    list_pods(cluster, service, [(FIRST, "a", READY), (SECOND, "b", READY)], name=f"{service}-more")
    list_pods(cluster, f"{service}-other", [(THIRD, "c", READY)])
    assert set(members_of(f"kubernetes://{service}.{MODELS}", {})) == {urls[FIRST], urls[SECOND]}


def test_of_several_ports_one_is_named_by_its_name_or_number(cluster, service, urls):
    list_pods(cluster, service, [(FIRST, "a", READY)], [{"name": "http", "port": 8000}, {"name": "kv", "port": 5557}])
    for port in "http", "8000":
        assert list(members_of(f"kubernetes://{service}.{MODELS}:{port}", {})) == [urls[FIRST]]
    for port in "", ":80":
        with pytest.raises(SourceError, match=r"http \(8000\), kv \(5557\)"):
            members_of(f"kubernetes://{service}.{MODELS}{port}", {})


def test_a_namespace_that_the_chart_does_not_list_is_refused_with_the_cause(db):
    with pytest.raises(ValidationError, match="may not list EndpointSlices in default"):
        servers.register_server(actor=SETUP, name="fleet", source="kubernetes://vllm.default")


def test_a_silent_replica_retires_only_once_its_pod_is_known_to_have_ended(cast, cluster, release, settings):
    template = release.get("deployments", "gateway")["spec"]["template"]["spec"]
    for name in "deleted", "evicted", "recreated", "reporting", "silent":
        uid = cluster.create("pods", name, NAMESPACE, {"test": "replica"}, spec=template)["metadata"]["uid"]
        headers = {REPLICA_HEADER: name, POD_HEADER: f"{NAMESPACE}/{name}/{uid}"}
        cast.api("gateway").get("/api/v1/gateway/config/", headers=headers)
    for name in "deleted", "recreated", "reporting":
        cluster.delete("pods", name, NAMESPACE)
    cluster.create("pods", "recreated", NAMESPACE, {"test": "replica"}, spec=template)
    cluster.patch("pods", "evicted/status", NAMESPACE, status={"phase": "Failed"})
    Replica.objects.update(last_seen=timezone.now() - timedelta(minutes=1))
    Replica.objects.filter(name="reporting").update(last_seen=timezone.now() + timedelta(hours=1))

    def counted(url):
        settings.KUBERNETES_URL = url
        retire_replicas()
        return [replica.name for replica in Fleet.now().replicas]

    assert len(counted(release.vault.url)) == 5  # It answers 404 to everything.
    assert counted(cluster.url) == ["reporting", "silent"]
