import itertools
import json
import random
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import pytest
from django.apps import apps
from django.core.exceptions import ValidationError

from audit.models import ChangeRecord
from gateway import contract
from gateway.contract import ALL_ROUTES, ROUTES, Closure, Shape
from portal.doctor import portal as doctor
from tenants.actions import servers
from tenants.discovery import Discovery
from tenants.models import Endpoint, Server
from tenants.rollout.endpoints import can_carry, common_routes
from tenants.rollout.models import ConfigEntry
from tenants.tasks import discover_servers
from tests.cast import SETUP

BY_SETUP = {"actor": SETUP, "reason": "test"}


class Pod(BaseHTTPRequestHandler):
    """Answers what discovery asks, from attributes of its server. A number in place of a reply is a status."""

    def do_GET(self):
        pod = self.server
        if self.path == "/version":
            reply = next(pod.versions)
            reply = {"version": reply} if isinstance(reply, str) else reply
        else:
            reply = pod.status or {"data": [{"id": name, "max_model_len": n} for name, n in pod.models.items()]}
        self.send_response(reply if isinstance(reply, int) else 200)
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def start_pod():
    def start(*versions, models=None, status=None):
        pod = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Pod))
        threading.Thread(target=pod.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(pod.shutdown)
        pod.url, pod.status, pod.models = f"http://127.0.0.1:{pod.server_port}", status, models or {"chat": 4096}
        answer(pod, *versions or ["0.32.0"])
        return pod

    with ExitStack() as stack:
        yield start


def answer(pod, *versions):
    pod.versions = itertools.cycle(versions)


def register(*pods):
    server = servers.register_server(actor=SETUP, name="lab", urls=[pod.url for pod in pods])
    for model in server.served_models.all():
        servers.clear_routes(model, routes=["chat"], **BY_SETUP)
    return server


def reconnect(*pods):
    servers.reconnect_server(Server.objects.get(), urls=[pod.url for pod in pods], **BY_SETUP)


def discover():
    Server.objects.update(discovery_due=None)
    discover_servers()
    return Server.objects.get()


def serving(cast, model="chat"):
    """The URLs to which a gateway sends the model's requests, having seen that an older one sends them to no other."""
    (server,) = cast.config().servers
    urls = [endpoint.url for endpoint in server.endpoints if any(route.model == model for route in endpoint.routes)]
    if any(found.routes for found in server.models if found.name == model):
        assert set(server.urls) <= set(urls)
    return urls


def rows():
    return ChangeRecord.objects.count(), ConfigEntry.objects.count()


def test_a_url_that_is_added_gets_no_traffic_in_any_version_of_the_config(cast, start_pod):
    old, new = start_pod(), start_pod()
    register(old)
    reconnect(old, new)
    assert serving(cast) == cast.config().servers[0].urls == [old.url]
    for entry in ConfigEntry.objects.filter(body__contains=new.url):
        body = json.loads(entry.body)
        assert (body["urls"], body["endpoints"][1]["routes"]) == ([old.url], [])


@pytest.mark.slow
def test_a_url_that_leaves_and_returns_is_new(cast, start_pod):
    stays, returns = start_pod(), start_pod()
    register(stays, returns)
    first = Endpoint.objects.get(url=returns.url).pk
    reconnect(stays)
    reconnect(stays, returns)
    assert Endpoint.objects.get(url=returns.url).pk != first
    assert serving(cast) == [stays.url]


@pytest.mark.slow
def test_a_dead_endpoint_does_not_hide_that_another_was_upgraded(cast, start_pod):
    dead, upgraded, sound = start_pod(), start_pod(), start_pod()
    register(dead, upgraded, sound)
    dead.status = 503
    answer(upgraded, "0.33.0")
    server = discover()
    assert (server.state, server.version, server.discovery_error) == ("degraded", "0.32.0, 0.33.0", "")
    assert serving(cast) == [dead.url, sound.url]
    kept = server.endpoints.get(url=dead.url)
    assert (kept.state, kept.version, kept.models) == ("unreachable", "0.32.0", {"chat": 4096})


def test_health_writes_no_change_record_and_no_config(cast, start_pod):
    pods = start_pod(), start_pod()
    register(*pods)
    before, states = rows(), []
    for pods[0].status, pods[1].status in [(503, None), (503, 401), (None, None)]:
        states.append(discover().state)
    assert (states, rows()) == (["degraded", "unreachable", "healthy"], before)


def test_a_url_that_is_still_loading_is_accepted_and_serves_only_once_it_has_passed(cast, start_pod):
    ready, loading = start_pod(), start_pod(status=503)
    model = register(ready, loading).served_models.get()
    assert serving(cast) == [ready.url]
    loading.status = None
    assert (discover().state, serving(cast)) == ("healthy", [ready.url])
    servers.set_clearances(model, clearances={pod.url: {"chat": {}} for pod in (ready, loading)}, **BY_SETUP)
    assert serving(cast) == cast.config().servers[0].urls == [ready.url, loading.url]


def test_a_key_that_any_url_refuses_is_an_error(cast, start_pod):
    with pytest.raises(ValidationError) as refused:
        register(start_pod(), start_pod(status=401))
    assert (list(refused.value.message_dict), Server.objects.exists()) == (["api_key"], False)


def test_a_model_is_served_only_where_it_is_listed_and_with_the_smallest_context(cast, start_pod):
    small, large = start_pod(models={"chat": 2048}), start_pod(models={"chat": 4096, "extra": None})
    server = register(small, large)
    assert dict(server.served_models.values_list("name", "max_tokens")) == {"chat": 2048, "extra": None}
    assert (serving(cast), serving(cast, "extra")) == ([small.url, large.url], [large.url])
    large.models = {"extra": None}
    discover()
    assert serving(cast) == [small.url]


@pytest.mark.parametrize(
    ("replies", "version"),
    [
        ([404], ""),
        ([403], ""),
        ([b"<html>"], ""),
        ([{"build": 7}], ""),
        ([{"version": 1.5}], "1.5"),
        (["0.1.dev7+gabc"], "0.1.dev7+gabc"),
        (["fork, with a comma"], "fork with a comma"),
        (["0.32.0", 404], "0.32.0, unknown"),
        ([f"up for {seconds} s" for seconds in range(500)], ""),
    ],
)
def test_an_absent_or_odd_version_is_registered_and_stays_put(cast, start_pod, replies, version):
    pod = start_pod(*replies)
    register(pod)
    before = rows()
    assert (discover().version, serving(cast), rows()) == (version, [pod.url], before)


def test_a_failing_version_route_keeps_the_known_version(cast, start_pod):
    pod = start_pod()
    register(pod)
    answer(pod, 502)
    assert (discover().version, serving(cast)) == ("0.32.0", [pod.url])


@pytest.mark.slow
def test_pods_of_two_versions_behind_one_url_close_it_once_and_do_not_flap(cast, start_pod):
    pod = start_pod()
    model = register(pod).served_models.get()
    answer(pod, "0.33.0", *["0.32.0"] * 7)
    assert (discover().version, serving(cast)) == ("0.32.0, 0.33.0", [])
    servers.clear_routes(model, routes=["chat"], **BY_SETUP)
    before = rows()
    discover()
    answer(pod, "0.33.0", 503)
    assert (discover().version, rows()) == ("0.32.0, 0.33.0", before)
    answer(pod, "0.33.0")
    assert (discover().version, serving(cast)) == ("0.33.0", [pod.url])


def test_clearances_are_recorded_once_and_clearing_routes_leaves_them_as_they_are(cast, start_pod):
    sound, leaking = start_pod(), start_pod()
    model = register(sound, leaking).served_models.get()
    wanted = {sound.url: {"chat": {Shape.STREAM: Closure.LEAKS}}, leaking.url: {}, "http://gone": {"rerank": {}}}
    records = ChangeRecord.objects.count()
    for _ in range(2):
        servers.set_clearances(model, clearances=wanted, **BY_SETUP)
    assert (ChangeRecord.objects.count(), model.cleared_routes) == (records + 1, ["chat"])
    assert cast.config().servers[0].models[0].routes == []
    servers.clear_routes(model, routes=["chat", "messages"], **BY_SETUP)
    assert model.clearances == {sound.url: {"chat": {"stream": "leaks"}, "messages": {}}, leaking.url: {"messages": {}}}
    servers.clear_routes(model, routes=[], **BY_SETUP)
    assert (model.clearances, cast.config().servers[0].urls) == ({}, [sound.url, leaking.url])


def test_pages_api_and_doctor_name_the_endpoint_that_is_down_and_the_shape_that_is_closed(cast, start_pod):
    sound, dead = start_pod(), start_pod("0.31.0")
    model = register(sound, dead).served_models.get()
    servers.set_clearances(model, clearances={sound.url: {"chat": {"stream": "leaks"}}}, **BY_SETUP)
    dead.status = 503
    server, browser = discover(), cast.browser(cast.auditor)
    shown = cast.api(cast.auditor).get("/api/v1/servers/lab/").json()["endpoints"]
    assert [(found["url"], found["state"], found["version"], found["open_routes"]) for found in shown] == [
        (sound.url, "healthy", "0.32.0", [{"model": "chat", "route": "chat", "closed_shapes": {"stream": "leaks"}}]),
        (dead.url, "unreachable", "0.31.0", []),
    ]
    assert "Closed on chat: stream (leaks)" in browser.get("/servers/lab/").text
    assert "1 open route, closed for stream" in browser.get("/servers/").text
    assert f"{dead.url} of lab is down" in browser.get("/").text
    finding = doctor.vllm_server(server)
    assert finding.verdict == "failed"
    assert f"{sound.url} serves 1 models, version 0.32.0. {dead.url}/v1/models answered 503" in str(finding)


def test_the_number_of_hidden_engines_is_set_at_registration_and_kept_when_left_empty(cast, start_pod):
    browser, fields = cast.browser(cast.operator), {"name": "lab", "urls": start_pod().url, "isolation": "shared"}
    assert browser.post("/register-server/", fields | {"hidden_engines": 65}).status_code == 400
    browser.post("/register-server/", fields | {"hidden_engines": 2})
    assert Server.objects.get().routes == list(ALL_ROUTES)
    browser.post("/servers/lab/settings/", {"monthly_cost": 5, "reason": "Priced"})
    assert Server.objects.values_list("hidden_engines", "monthly_cost").get() == (2, 5)


def test_the_upgrade_leaves_open_what_was_open(cast):
    server = cast.add_server("pool", urls=["http://127.0.0.1:9", "http://127.0.0.1:10"])
    servers.clear_routes(server.served_models.first(), routes=["chat"], **BY_SETUP)
    before = cast.config().servers
    Endpoint.objects.all().delete()
    server.served_models.update(clearances={})
    import_module("tenants.migrations.0003_endpoints_of_stored_servers").add_endpoints(apps, None)
    servers.accept_discovery(server, Discovery("0.32.0", True, {"chat": 8192, "large": 8192}), actor=SETUP)
    servers.change_server(server, monthly_cost=1, **BY_SETUP)
    assert cast.config().servers == before


def test_a_gateway_that_knows_no_endpoints_is_told_all_that_is_safe_and_nothing_else():
    chance = random.Random(1)
    pairs = list(itertools.product("ab", ROUTES))

    def closed_shapes():
        return {shape: chance.choice(list(Closure)) for shape in Shape if chance.random() < 0.03}

    def is_safe(endpoint, pair):
        closed = {(route.model, route.route): route.closed_shapes for route in endpoint.routes}.get(pair)
        return closed is not None and set(closed.values()) <= {"unsupported"} and not can_carry(pair[1], refused)

    for _ in range(400):
        share, refused = chance.choice([0, 0.1, 0.6, 1]), chance.choice([[], [], ["structured"], ["image"]])
        endpoints = [
            contract.Endpoint(
                f"url-{n}", routes=[contract.OpenRoute(*p, closed_shapes()) for p in pairs if chance.random() < share]
            )
            for n in range(chance.randint(1, 4))
        ]
        urls, common = common_routes(endpoints, refused)
        listed = [endpoint for endpoint in endpoints if endpoint.url in urls]
        assert [endpoint.url for endpoint in listed] == urls
        assert all(is_safe(endpoint, pair) for endpoint in listed for pair in common)
        subsets = (chosen for size in range(1, 5) for chosen in itertools.combinations(endpoints, size))
        best = max((sum(all(is_safe(e, pair) for e in chosen) for pair in pairs), len(chosen)) for chosen in subsets)
        assert (len(common), len(urls)) == best
