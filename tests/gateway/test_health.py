"""Which endpoint and engine gets a request, and what happens when one fails."""

import asyncio

import pytest
from msgspec.structs import replace

from gateway.contract import ENDPOINT_HEADER, ENGINE_HEADER, Salt
from gateway.sharing.targets import SPILL_MARGIN, affinity
from tests.gateway.configs import SALT, key, opened, tenant
from tests.polling import wait_for

RANK = "X-data-parallel-rank"


@pytest.fixture(autouse=True)
def patient_checks(monkeypatch):
    monkeypatch.setattr("gateway.proxy.health.CHECK_TIMEOUT", 60)
    monkeypatch.setattr("gateway.proxy.health.SILENCE_SECONDS", 60)


@pytest.fixture
def pair(rig, shared, held_server):
    """The endpoint that tenant `a` prefers, and the other."""
    servers = sorted([held_server(), held_server()], key=lambda each: affinity(SALT, each.url))
    rig.portal.change([tenant(keys=[key("a"), key("probe", probe=True)])], [shared(*(each.url for each in servers))])
    servers[1].mode = "answer"
    return servers


def test_a_burst_spills_over_and_the_salt_then_returns_to_its_endpoint(pair, gateway, send):
    own, other = pair
    other.mode = "hold"
    burst = send(gateway, "a", 30)
    wait_for(lambda: len(own.seen) + len(other.seen) == 30)
    assert 0 < len(own.seen) - len(other.seen) <= SPILL_MARGIN
    for server in pair:
        server.mode = "answer"
        while server.open:
            server.release()
    assert {each.reply().status for each in burst} == {200}
    spilled = len(other.seen)
    assert ({gateway.post().status_code for _ in range(5)}, len(other.seen)) == ({200}, spilled)


def test_a_salt_stays_on_one_engine_at_every_replica_and_probes_choose_their_own(rig, sim, shared):
    sim.faults.ranks = 4
    prober = tenant(scope="user", keys=[key("a"), key("probe", probe=True)])
    rig.portal.change([prober], [shared(endpoints=[replace(opened(sim.url), engines=4)])])
    for gateway in (rig.start(), rig.start()):
        for user in range(12):
            gateway.post(user=str(user))
    ranks = [received.headers[RANK] for received in sim.requests]
    assert (ranks[:12] == ranks[12:], len(set(ranks)) > 1) == (True, True)
    for pins in [{}, *({ENGINE_HEADER: rank} for rank in "0123")]:
        gateway.post(name="probe", user="0", headers={ENDPOINT_HEADER: sim.url} | pins)
    assert [received.headers.get(RANK) for received in sim.requests[24:]] == [None, *"0123"]


def test_a_capacity_is_split_between_engines(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(endpoints=[replace(opened(server.url), engines=2)], capacity=4)])
    send(rig.start(), "a", 5)
    server.wait_for(4)
    assert sorted(held.headers[RANK] for held in server.seen) == list("0011")


def test_a_server_that_has_lost_engines_still_serves(rig, sim, shared):
    rig.portal.change([tenant(scope="user")], [shared(endpoints=[replace(opened(sim.url), engines=3)])])
    gateway = rig.start()
    assert {gateway.post(user=str(user)).status_code for user in range(12)} == {200}
    assert len(sim.requests) <= 14


@pytest.mark.parametrize(("mode", "status"), [(500, 500), (502, 502), ("close", 502)])
def test_a_request_that_may_have_started_is_not_repeated_and_its_endpoint_is_out_until_it_passes(
    rig, pair, gateway, mode, status
):
    own, other = pair
    own.mode = mode
    assert (gateway.post().status_code, len(own.seen), other.seen) == (status, 1, [])
    assert {gateway.post().status_code for _ in range(3)} == {200}
    wait_for(lambda: gateway.status.ejected == [own.url] and len(own.checks) > 1)
    assert gateway.post(name="probe", headers={ENDPOINT_HEADER: own.url}).status_code == status
    assert (len(own.seen), len(other.seen)) == (2, 3)
    own.mode = "answer"
    wait_for(lambda: not gateway.status.ejected)
    assert (gateway.post().status_code, len(own.seen)) == (200, 3)
    assert {len(check.body["cache_salt"]) for check in own.checks} == {43}
    assert SALT not in {check.body["cache_salt"] for check in own.checks}
    gateway.stop()
    assert rig.portal.ledger("requests") == 4


@pytest.mark.parametrize(("stale_seconds", "times_sent"), [(60, 2), (-1, 1)])
def test_a_kept_connection_is_tried_again_only_if_it_closed_as_it_was_taken(
    pair, gateway, monkeypatch, stale_seconds, times_sent
):
    monkeypatch.setattr("gateway.proxy.pool._STALE_SECONDS", stale_seconds)
    monkeypatch.setattr("gateway.proxy.pool._KEEPALIVE", 600)
    own, other = pair
    own.mode = "answer"
    gateway.post()
    own.mode = "close"
    assert (gateway.post().status_code, len(own.seen) - 1, other.seen) == (502, times_sent, [])


@pytest.mark.parametrize("caller_leaves", [True, False])
def test_an_endpoint_that_hangs_is_passed_over_and_nobody_pays_for_it(
    rig, pair, gateway, send, monkeypatch, caller_leaves
):
    monkeypatch.setattr("gateway.proxy.health.CHECK_TIMEOUT", 0.1)
    own, other = pair
    own.mode = "hang"
    (stuck,) = send(gateway, "a")
    own.wait_for(1)
    if caller_leaves:
        stuck.close()
    else:
        monkeypatch.setattr("gateway.proxy.health.SILENCE_SECONDS", 0)
    wait_for(lambda: gateway.status.ejected == [own.url])
    monkeypatch.setattr("gateway.proxy.health.SILENCE_SECONDS", 60)
    assert (gateway.post().status_code, len(own.seen), len(other.seen)) == (200, 1, 1)
    stuck.close()
    gateway.stop()
    assert (rig.portal.ledger("requests"), rig.portal.ledger("estimated_requests")) == (1, 0)


@pytest.mark.parametrize("capacity", [None, 1])
@pytest.mark.parametrize(("change", "status"), [("pod left", 200), ("revoked", 401), ("rotated", 503)])
def test_a_repeat_follows_the_config_of_its_own_time(rig, pair, shared, send, capacity, change, status):
    first, second = pair
    rig.portal.change(servers=[shared(first.url, second.url, capacity=capacity)])
    (pending,) = send(rig.start(), "a")
    first.wait_for(1)
    if change == "pod left":
        rig.publish(servers=[shared(second.url, capacity=capacity)])
    else:
        rig.publish(tenant(keys=[]) if change == "revoked" else tenant(salt=Salt("salts/a/2")))
    first.open[0].status = 503
    first.release()
    assert (pending.reply().status, len(second.seen)) == (status, status == 200)


def test_a_slow_request_ejects_nothing_and_leaving_it_is_still_charged(rig, pair, gateway, send):
    own, _ = pair
    (slow,) = send(gateway, "a")
    own.wait_for(1)
    slow.close()
    wait_for(lambda: own.checks and not gateway.replica.open_requests)
    own.mode = "answer"
    assert (gateway.post().status_code, len(own.seen)) == (200, 2)
    gateway.stop()
    assert rig.portal.ledger("estimated_requests") == 1


def test_when_every_endpoint_is_out_they_are_still_tried(pair, gateway):
    for server in pair:
        server.mode = 500
    wait_for(lambda: gateway.post().status_code == 500 and len(gateway.status.ejected) == 2)
    before = sum(len(server.seen) for server in pair)
    assert (gateway.post().status_code, sum(len(server.seen) for server in pair)) == (500, before + 1)


def test_an_endpoint_that_answers_others_is_not_ejected_for_a_check_that_is_queued(pair, gateway, send, monkeypatch):
    own, _ = pair
    own.mode = "hang"
    (earlier,) = send(gateway, "a")
    own.wait_for(1)
    (leaver,) = send(gateway, "a")
    own.wait_for(2)
    timeouts, timeout = [], asyncio.timeout
    monkeypatch.setattr("gateway.proxy.health.CHECK_TIMEOUT", 3601)
    monkeypatch.setattr(asyncio, "timeout", lambda delay: timeouts.append((delay, made := timeout(delay))) or made)
    leaver.close()
    wait_for(lambda: own.checks)
    own.release()
    gateway.logged(earlier.reply())
    check = dict(timeouts)[3601]
    check._task.get_loop().call_soon_threadsafe(check.reschedule, 0)
    wait_for(lambda: gateway.replica.open_requests == 0)
    assert gateway.replica.places.ejected_urls == []
