"""A restore reopens no endpoint, route or shape, and loses no refusal."""

import pytest
from msgspec.structs import replace

from portal.recovery.actions import reconcile
from portal.recovery.queries import closed_by_restore, current_plan
from portal.recovery.tasks import watch_history
from tenants.actions import servers
from tenants.actions.sources import accept_members
from tenants.discovery import Answer, Discovery
from tenants.models import Server
from tenants.sources import Member
from tenants.tasks import follow_sources
from tests.cast import SETUP
from tests.dns_server import list_pods

BY_SETUP = {"actor": SETUP, "reason": "After the backup"}
FIRST, SECOND = URLS = ["http://127.0.0.1:9", "http://127.0.0.1:10"]
BOTH = {"chat": {}, "rerank": {}}
SAME = Answer({"chat": 8192}, {"0.32.0"}, simulated=True)


@pytest.fixture
def model(cast):
    model = cast.add_server("pool", models=["chat"], urls=URLS).served_models.get()
    clear(model, BOTH)
    return model


def clear(model, at_second):
    servers.set_clearances(model, clearances={FIRST: BOTH, SECOND: at_second}, **BY_SETUP)


def reconciled(cast):
    reconcile(actor=cast.security, reason="Last night's backup")
    (server,) = cast.config().servers
    return {endpoint.url: [route.route for route in endpoint.routes] for endpoint in server.endpoints}


@pytest.mark.parametrize("at_second", [{"rerank": {}}, {"chat": {"stream": "leaks"}, "rerank": {}}])
def test_a_route_or_shape_that_closed_at_one_endpoint_waits_for_a_new_check(cast, model, losing_to_one, at_second):
    with losing_to_one():
        clear(model, at_second)
    assert reconciled(cast) == {FIRST: ["rerank"], SECOND: ["rerank"]}
    assert list(closed_by_restore(model)) == ["chat"]
    assert "chat" in Server.objects.get().routes


def test_an_endpoint_that_was_upgraded_does_not_serve_on_the_old_evidence(cast, model, losing_to_one):
    with losing_to_one():
        found = Discovery("", True, {}, {FIRST: SAME, SECOND: Answer(SAME.models, {"0.33.0"})})
        servers.accept_discovery(model.server, found, actor=SETUP)
    assert reconciled(cast) == {FIRST: [], SECOND: []}


def test_a_url_that_was_removed_goes_again_and_its_sibling_serves_on(cast, model, losing_to_one, monkeypatch):
    monkeypatch.setattr(servers, "ask_endpoints", lambda *_: Discovery("", True, {}, {FIRST: SAME}))
    with losing_to_one():
        servers.reconnect_server(model.server, urls=[FIRST], **BY_SETUP)
    assert reconciled(cast) == {FIRST: ["chat", "rerank"]}


def test_a_refusal_stays_and_closes_no_route(cast, model, losing_to_one):
    servers.set_refusals(model.server, refuse=["structured_output"], **BY_SETUP)
    with losing_to_one():
        servers.set_refusals(model.server, refuse=["media"], **BY_SETUP)
    assert reconciled(cast) == {url: ["chat", "rerank"] for url in URLS}
    assert Server.objects.get().refusals == ["media", "structured_output"]


def test_audio_that_was_no_longer_accepted_stays_so(cast, model, losing):
    servers.set_refusals(model.server, refuse=[], accept_audio=True, **BY_SETUP)
    with losing(["vault"]):
        servers.set_refusals(model.server, refuse=[], accept_audio=False, **BY_SETUP)
    assert Server.objects.get().audio_accepted
    reconciled(cast)
    assert not Server.objects.get().audio_accepted


def test_checks_stay_sized_for_the_engines_that_were_added(cast, model, losing):
    with losing(["vault"]):
        servers.change_server(model.server, hidden_engines=16, **BY_SETUP)
    reconciled(cast)
    assert Server.objects.get().hidden_engines == 16


@pytest.mark.parametrize("witnesses", [[], ["vault"]])
def test_a_replica_that_knows_no_endpoints_cannot_vouch_for_one_that_it_never_held(cast, model, losing, witnesses):
    clear(model, {"chat": {}})
    with losing(witnesses) as lost:
        clear(model, {})
    held = replace(lost.config, servers=[replace(server, endpoints=[]) for server in lost.config.servers])
    cast.report(applied=held.version, held=held)
    watch_history()
    assert reconciled(cast) == {FIRST: ["rerank"], SECOND: []}


def test_a_server_that_follows_a_source_is_not_sent_back_to_the_pods_of_the_lost_history(cast, model, losing_to_one):
    Server.objects.update(source="dns://vllm.test")
    with losing_to_one():
        accept_members(Server.objects.get(), "dns://vllm.test", {"http://127.0.0.1:11": Member()}, actor=SETUP)
    accept_members(Server.objects.get(), "dns://vllm.test", {"http://127.0.0.1:12": Member()}, actor=SETUP)
    assert "Reconnect" not in str(current_plan().losses)
    assert reconciled(cast) == {"http://127.0.0.1:12": []}


def test_a_source_that_was_changed_after_the_backup_is_followed_again(cast, model, losing, dns, simulated_vllm):
    simulated_vllm.key = None
    list_pods(dns, simulated_vllm)
    with losing():
        servers.reconnect_server(Server.objects.get(), source="dns://vllm.test", **BY_SETUP)
    assert reconciled(cast) == {}
    follow_sources()
    assert Server.objects.get().urls == [simulated_vllm.url]
