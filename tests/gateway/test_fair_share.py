import json
import time
from collections import Counter
from unittest.mock import AsyncMock

import pytest
import redis

from gateway import series
from gateway.contract import ENDPOINT_HEADER, REFUSAL_HEADER, Limits, Salt
from tests.gateway.configs import SALTS, key, tenant
from tests.polling import wait_for


@pytest.fixture(autouse=True)
def no_replica_seems_silent(monkeypatch):
    monkeypatch.setattr("gateway.sharing.board.SILENT_SECONDS", 60)


@pytest.fixture
def full(rig, shared, held_server):
    """A server with one place."""
    server = held_server()
    rig.portal.change(servers=[shared(server.url, capacity=1)])
    return server


def wait_until_waiting(gateway, count):
    wait_for(lambda: gateway.replica.places.waiting == count, f"{count} requests to wait", interval=0.002)


def queue_of(gateway):
    return gateway.replica.places.queue(gateway.replica.register.servers["shared"])


def wait_until_known(gateway, slug):
    """Until the gateway has heard that the tenant is waiting at another replica."""
    queue = queue_of(gateway)
    wait_for(lambda: any(line.tenant == slug for report in queue._others for line in report.lines), interval=0.002)


def served_in_turn(server, count, tokens=lambda text: 100):
    for done in range(1, count + 1):
        server.wait_for(done)
        server.release(tokens(server.open[0].text))
    return "".join(held.text for held in server.seen[:count])


def test_a_quiet_tenant_at_one_replica_goes_before_a_flood_at_both(rig, full, send):
    one, two = rig.start(), rig.start()
    flood = send(one, "a", 4)
    full.wait_for(1)
    flood += send(two, "a", 4)
    quiet = send(two, "b")
    wait_until_waiting(one, 3), wait_until_waiting(two, 5), wait_until_known(one, "b")
    assert served_in_turn(full, 9) == "abaaaaaaa"
    assert ({each.reply().status for each in flood + quiet}, full.most_open) == ({200}, 1)


@pytest.mark.parametrize(("weight", "tokens"), [(3, 300), (1, 100)])
def test_shares_follow_weights_and_the_tokens_really_used(rig, full, send, weight, tokens):
    rig.portal.change([tenant("a", weight=weight)])
    one, two = rig.start(), rig.start()
    send(one, "a", 16), send(two, "b", 16)
    full.wait_for(1)
    wait_for(lambda: one.replica.places.waiting + two.replica.places.waiting == 31)
    wait_until_known(one, "b"), wait_until_known(two, "a")
    shares = Counter(served_in_turn(full, 16, lambda text: tokens if text == "a" else 300))
    assert 11 <= shares["a"] <= 13


def test_time_spent_idle_earns_no_credit(rig, full, send):
    gateway = rig.start()
    send(gateway, "a", 10)
    served_in_turn(full, 5)
    full.wait_for(6)
    send(gateway, "b", 5)
    wait_until_waiting(gateway, 9)
    for done in range(6, 12):
        full.wait_for(done)
        full.release()
    assert Counter(held.text for held in full.seen[6:11])["a"] >= 2


def test_each_sequence_takes_a_place_and_every_endpoint_is_filled(rig, shared, held_server, send):
    servers = [held_server(), held_server()]
    rig.portal.change(servers=[shared(*(each.url for each in servers), capacity=4)])
    gateway = rig.start()
    send(gateway, "a", 5, n=2)
    for server in servers:
        server.wait_for(2)
    wait_until_waiting(gateway, 1)
    assert [server.most_open for server in servers] == [2, 2]


def test_batches_to_embed_take_a_place_for_each_input_so_a_quiet_tenant_waits_for_one(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url, capacity=4)])
    gateway = rig.start()
    send(gateway, "a", 3, route="embeddings", model="embed", input=["a"] * 100)
    server.wait_for(1)
    send(gateway, "b", route="embeddings", model="embed", input=["b"])
    wait_until_waiting(gateway, 3)
    server.release(1000)
    server.wait_for(3)
    assert (sorted(each.text for each in server.open), gateway.replica.places.waiting) == (["a", "b"], 1)


def test_a_batch_starts_beside_what_another_replica_holds_and_counts_as_its_places(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url, capacity=24)])
    one, two, began = rig.start(), rig.start(), time.monotonic()
    send(one, "b")
    server.wait_for(1)
    (batch,) = send(two, "a", route="embeddings", model="embed", input=["a"] * 2000)
    server.wait_for(2)
    send(two, "a")
    wait_until_waiting(two, 1)
    server.release(position=1)
    two.logged(batch.reply())
    assert 0 < two.metric(series.SEQUENCE_SECONDS, tenant="a", server="shared") <= 24 * (time.monotonic() - began)


def test_waiting_is_bounded_in_time_and_size_and_is_not_billed(rig, full, send, monkeypatch):
    monkeypatch.setattr("gateway.sharing.queue.MIN_WAITING", 2)
    monkeypatch.setattr("gateway.sharing.queue.MAX_BACKLOG", 2)
    patient, hasty = rig.start(), rig.start(queue_timeout=0.05)
    send(patient, "a")
    full.wait_for(1)
    send(patient, "a", 2)
    wait_until_waiting(patient, 2)
    for reply, cause in [(patient.post(), "already waiting"), (hasty.post(), "no place in 0.05 seconds")]:
        assert (reply.status_code, reply.headers[REFUSAL_HEADER], reply.headers["Retry-After"]) == (
            429,
            "capacity",
            "5",
        )
        assert cause in reply.text
    send(patient, "b")
    wait_until_waiting(patient, 3)
    assert hasty.metric(f"{series.WAIT_SECONDS}_sum", tenant="a", model="chat") >= 0.04
    hasty.stop()
    assert (rig.portal.ledger("requests"), len(full.seen)) == (0, 1)


def test_a_caller_who_leaves_frees_its_place_and_its_limits_and_is_not_billed(rig, full, send):
    rig.portal.change([tenant("b", limits=Limits(concurrency=1))])
    gateway = rig.start()
    (first,) = send(gateway, "a")
    full.wait_for(1)
    (leaver,) = send(gateway, "b", text="left")
    wait_until_waiting(gateway, 1)
    leaver.close()
    wait_until_waiting(gateway, 0)
    (last,) = send(gateway, "b")
    wait_until_waiting(gateway, 1)
    assert (served_in_turn(full, 2), first.reply().status, last.reply().status) == ("ab", 200, 200)
    assert gateway.metric(series.SEQUENCE_SECONDS, tenant="a", server="shared") > 0
    gateway.stop()
    lines = [json.loads(line) for line in gateway.log.getvalue().splitlines()]
    assert [(line["status"], line["endpoint"]) for line in lines] == [(499, None), (200, full.url), (200, full.url)]
    assert (rig.portal.ledger("requests"), gateway.replica.admission.memory.held) == (2, 0)


@pytest.mark.parametrize(
    ("change", "reason"), [({"keys": []}, "key"), ({"state": "suspended"}, "tenant"), ({"models": {}}, "model")]
)
def test_waiting_requests_are_refused_as_soon_as_access_is_taken_away(rig, full, send, change, reason):
    limited = {"limits": Limits(concurrency=1)}
    rig.portal.change([tenant("b", **limited)])
    gateway = rig.start()
    send(gateway, "a")
    full.wait_for(1)
    (waiting,) = send(gateway, "b")
    wait_until_waiting(gateway, 1)
    rig.publish(tenant("b", **change))
    assert (waiting.reply().headers[REFUSAL_HEADER], len(full.seen)) == (reason, 1)
    rig.publish(tenant("b", **limited))
    send(gateway, "b")
    wait_until_waiting(gateway, 1)


def test_a_request_that_waited_through_a_rotation_carries_the_new_salt(rig, full, send):
    gateway = rig.start()
    send(gateway, "a", 2)
    full.wait_for(1), wait_until_waiting(gateway, 1)
    rig.publish(tenant("a", salt=Salt("salts/a/2")))
    served_in_turn(full, 2)
    assert [held.body["cache_salt"] for held in full.seen] == [SALTS["salts/a/1"], SALTS["salts/a/2"]]


@pytest.mark.parametrize("old_stays", [True, False])
def test_a_waiting_request_takes_an_endpoint_that_joins(rig, full, shared, held_server, send, old_stays):
    gateway, joined = rig.start(), held_server()
    send(gateway, "a", 2)
    full.wait_for(1), wait_until_waiting(gateway, 1)
    rig.publish(servers=[shared(joined.url, *[full.url] * old_stays, capacity=1)])
    joined.wait_for(1)
    assert joined.seen[0].body["cache_salt"] == SALTS["salts/a/1"]


def test_a_capacity_counts_what_is_already_open_and_lets_all_go_when_it_is_removed(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url)])
    gateway = rig.start()
    send(gateway, "a", 3)
    server.wait_for(3)
    rig.publish(servers=[shared(server.url, capacity=4)])
    send(gateway, "a", 4)
    server.wait_for(4), wait_until_waiting(gateway, 3)
    rig.publish(servers=[shared(server.url)])
    server.wait_for(7)


def test_a_probe_of_one_endpoint_and_token_counting_do_not_wait(rig, sim, shared, send):
    rig.portal.change([tenant(keys=[key("a"), key("probe", probe=True)])], [shared(capacity=1)])
    gateway = rig.start()
    sim.faults.stall = "mid-stream"
    with (
        gateway.post(stream=True),
        gateway.post(name="probe", headers={ENDPOINT_HEADER: sim.url}, stream=True) as probe,
    ):
        assert (probe.status_code, gateway.post("tokenize").status_code) == (200, 200)


def test_one_tenant_cannot_flood_the_tokenizer(rig, full, send):
    gateway = rig.start()
    leaver, *_ = send(gateway, "a", path="/tokenize")
    full.wait_for(1)
    send(gateway, "a", 4, path="/tokenize")
    full.wait_for(2), wait_for(lambda: gateway.replica.open_requests == 5)
    send(gateway, "b", path="/tokenize")
    full.wait_for(3)
    assert [held.text for held in full.seen] == ["a", "a", "b"]
    leaver.close()
    full.wait_for(4)
    full.release(position=-1)
    full.wait_for(5)


def test_without_redis_a_replica_shares_alone_and_joins_in_again(rig, full, send, private_redis):
    gateway = rig.start(limits_url=private_redis.url(0))
    send(gateway, "a", 3)
    full.wait_for(1)
    private_redis.stop()
    send(gateway, "b")
    wait_until_waiting(gateway, 3)
    assert served_in_turn(full, 3) == "aba"
    full.wait_for(4)
    private_redis.start()
    with redis.Redis.from_url(private_redis.url(0)) as client:
        wait_for(lambda: client.hlen("saltern:{limits}:places:shared") and not gateway.replica.problems)
    other = rig.start(limits_url=private_redis.url(0), queue_timeout=0.2)
    assert (other.post(name="b").status_code, full.most_open) == (429, 1)


def test_the_places_of_a_replica_that_died_are_freed(rig, full, send):
    gateway = rig.start()
    with redis.Redis.from_url(rig.redis_url) as client:
        plant = "redis.call('HSET', KEYS[1], 'dead', cmsgpack.pack(redis.call('TIME')[1] + ARGV[1], ARGV[2]))"
        client.eval(plant, 1, "saltern:{limits}:places:shared", 600, json.dumps({"held": {full.url: 1}}))
        send(gateway, "a")
        wait_for(lambda: client.hlen("saltern:{limits}:places:shared") == 3)
        assert not full.seen
        client.eval(plant, 1, "saltern:{limits}:places:shared", -16, json.dumps({"held": {full.url: 1}}))
    full.wait_for(1)


def test_only_a_fair_router_is_told_the_tenant_and_no_caller_can_name_another(rig, gateway, shared, sim):
    name = "x-gateway-inference-fairness-id"
    gateway.post(headers={name: "b"})
    rig.publish(servers=[shared(fair_router=True)])
    gateway.post(headers={name: "b"})
    assert [received.headers.get(name) for received in sim.requests] == [None, "a"]


def test_what_was_served_while_redis_was_away_still_counts_afterwards(rig, full, send, monkeypatch):
    gateway = rig.start()
    board = gateway.replica.places.board
    send(gateway, "a", 12)
    served_in_turn(full, 1)
    full.wait_for(2)
    with monkeypatch.context() as away:
        away.setattr(board, "_script", AsyncMock(side_effect=redis.ConnectionError))
        away.setattr(board._redis, "ping", AsyncMock(side_effect=redis.ConnectionError))
        wait_for(lambda: board.problem)
        for done in range(3, 7):
            full.release(1000)
            full.wait_for(done)
        send(gateway, "b", 4)
        wait_until_waiting(gateway, 10)
        wait_for(lambda: not queue_of(gateway)._arrived)
    back = time.monotonic()
    wait_for(lambda: queue_of(gateway)._answered_at > back)
    for done in range(7, 11):
        full.release(1000)
        full.wait_for(done)
    assert "".join(each.text for each in full.seen[6:]).count("b") >= 2


def test_other_replicas_never_hear_of_a_newcomers_count_before_it_is_raised(rig, full, send, monkeypatch):
    idle, busy, told = rig.start(), rig.start(), []
    send(busy, "a", 8)
    served_in_turn(full, 3, lambda text: 10_000)
    full.wait_for(4)
    exchange = idle.replica.places.board.exchange

    def noting(server, report, *more):
        told.extend(line.served for line in report.lines)
        return exchange(server, report, *more)

    monkeypatch.setattr(idle.replica.places.board, "exchange", noting)
    monkeypatch.setattr("gateway.sharing.queue._FRESH_SECONDS", 0)
    send(idle, "b")
    assert min(wait_for(lambda: told)) >= 30_000


def test_a_new_capacity_counts_what_another_replica_already_has_open(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url)])
    one, two = rig.start(), rig.start()
    send(one, "a", 4)
    server.wait_for(4)
    rig.publish(servers=[shared(server.url, capacity=4)])
    wait_for(lambda: any(report.held for report in queue_of(two)._others))
    send(two, "a", 4)
    wait_until_waiting(two, 4)
    assert server.most_open == 4
