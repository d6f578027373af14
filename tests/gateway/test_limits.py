import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from decimal import Decimal
from itertools import islice
from unittest.mock import Mock
from uuid import uuid4

import pytest
import redis
import uvloop
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.contract import REFUSAL_HEADER, ROUTES, Limits, Price
from gateway.limits.limiter import Limiter
from gateway.limits.meter import Demand, Meter
from gateway.policy.errors import Refusal
from gateway.policy.register import Caller
from gateway.policy.tokens import Tokens
from tests.gateway.configs import fenced, key, model, server, tenant
from tests.polling import wait_for

pytestmark = pytest.mark.usefixtures("stopped_redis_clock")

#: The usual request generates four tokens, so at this price it costs exactly 1.
PRICE = Price(completion=Decimal(250_000))


def verdicts(gateway, count, name="a", **fields):
    return [gateway.post(name=name, **fields).headers.get(REFUSAL_HEADER, "ok") for _ in range(count)]


def test_requests_a_minute_are_shared_by_replicas_and_survive_a_restart(rig):
    rig.portal.change([tenant(limits=Limits(rpm=3))])
    one, two = rig.start(), rig.start()
    assert one.post().headers["X-RateLimit-Remaining-Requests"] == "2"
    assert verdicts(two, 3) == ["ok", "ok", "rpm"]
    one.restart()
    refused = one.post()
    assert (refused.status_code, refused.json()["error"]["type"]) == (429, "rate_limit_error")
    assert 1 <= int(refused.headers["Retry-After"]) <= 20
    assert [refused.headers[f"X-RateLimit-{name}-Requests"] for name in ("Limit", "Remaining")] == ["3", "0"]
    assert verdicts(one, 1, "b") == ["ok"]


@pytest.mark.slow
def test_waiting_as_long_as_retry_after_says_is_enough(rig, gateway, monkeypatch):
    monkeypatch.undo()  # This one needs the clock to run.
    rig.publish(tenant(limits=Limits(rpm=60)))
    assert verdicts(gateway, 1, n=60) == ["ok"]
    refused = wait_for(lambda: [reply for reply in [gateway.post(n=1)] if reply.status_code == 429], interval=0)[0]
    time.sleep(int(refused.headers["Retry-After"]))
    assert verdicts(gateway, 1) == ["ok"]


@pytest.mark.parametrize("spender", ["embeddings", "completions", "responses"])
def test_tokens_spent_on_one_route_throttle_every_route(rig, gateway, spender):
    rig.publish(tenant(limits=Limits(tpm=100)))
    assert gateway.post(spender, text="salt " * 300).status_code == 200
    assert {gateway.post(route).headers.get(REFUSAL_HEADER) for route in ROUTES} == {"tpm"}


def test_a_reservation_is_settled_on_what_was_really_used(rig, gateway):
    rig.publish(tenant(limits=Limits(tpm=1000)))
    assert verdicts(gateway, 5, max_tokens=700) == ["ok"] * 5


def test_fifty_requests_at_once_with_budget_for_five_get_five(rig, sim, shared):
    rig.portal.change([tenant(limits=Limits(budget=Decimal(5)))], [shared(price=PRICE)])
    gateways = [rig.start(), rig.start()]
    sim.faults.stall = "before-reply"
    with ThreadPoolExecutor(50) as threads:
        replies = [threads.submit(gateways[n % 2].post) for n in range(50)]
        list(islice(as_completed(replies, timeout=60), 45))
        sim.faults.stall = None
    assert Counter(reply.result().status_code for reply in replies) == {200: 5, 429: 45}
    wait_for(lambda: gateways[0].post().headers.get("X-Should-Retry") == "false")


def test_a_slot_is_held_across_replicas_and_freed_when_the_caller_leaves(rig, sim):
    rig.portal.change([tenant(limits=Limits(concurrency=1))])
    one, two = rig.start(), rig.start()
    sim.faults.stall = "mid-stream"
    with one.post(stream=True):
        assert verdicts(two, 1) == ["concurrency"]
    wait_for(lambda: not sim.jobs)
    sim.faults.stall = None
    wait_for(lambda: verdicts(two, 1) == ["ok"])


def test_the_slots_of_a_replica_that_died_are_freed(rig, sim):
    rig.portal.change([tenant(limits=Limits(concurrency=1))])
    silent, other = rig.start(interval=600), rig.start()
    sim.faults.stall = "mid-stream"
    with silent.post(stream=True), redis.Redis.from_url(rig.redis_url) as client:
        for process in client.zrange("saltern:{limits}:replicas", 0, -1):
            client.zincrby("saltern:{limits}:replicas", -60, process)
        assert other.post(stream=True).status_code == 200


def test_fan_out_counts_as_several_requests(rig, gateway):
    rig.publish(tenant(limits=Limits(rpm=4)))
    assert "counts as 5" in gateway.post(n=5).text
    assert verdicts(gateway, 2, n=3) == ["ok", "rpm"]


def test_a_keys_limit_leaves_other_keys_alone_and_a_refusal_costs_nothing(rig, gateway):
    rig.publish(tenant(limits=Limits(rpm=3), keys=[key("a", limits=Limits(rpm=1)), key("second")]))
    assert verdicts(gateway, 3) == ["ok", "rpm", "rpm"]
    assert verdicts(gateway, 3, "second") == ["ok", "ok", "rpm"]


def test_a_probe_is_held_to_its_own_limits_and_not_the_tenants(rig, gateway):
    rig.publish(tenant(limits=Limits(rpm=1), keys=[key("a"), key("probe", probe=True, limits=Limits(rpm=2))]))
    assert verdicts(gateway, 3, "probe") == ["ok", "ok", "rpm"]
    assert verdicts(gateway, 1) == ["ok"]


def test_a_replacement_key_carries_on_the_budget_across_a_restart(rig, gateway, shared):
    limits = Limits(budget=Decimal(3))
    rig.publish(tenant(keys=[key("a", limits=limits)]), servers=[shared(price=PRICE)])
    assert verdicts(gateway, 2) == ["ok", "ok"]
    rig.publish(tenant(keys=[key("a", limits=limits), key("new", account="account-a", limits=limits)]))
    gateway.restart()
    assert verdicts(gateway, 2, "new") + verdicts(gateway, 1) == ["ok", "budget", "budget"]


def test_a_budget_counts_what_was_spent_before_it_was_set(rig, gateway, shared):
    rig.publish(servers=[shared(price=PRICE)])
    verdicts(gateway, 2)
    gateway.restart()
    rig.publish(tenant(limits=Limits(budget=Decimal(3))))
    assert verdicts(gateway, 2) == ["ok", "budget"]


def test_budgets_are_rebuilt_from_the_ledger_when_redis_is_wiped(rig, gateway):
    budget = Limits(budget=Decimal(5))
    rig.publish(tenant("a", limits=budget), tenant("b", keys=[key("b", limits=budget)]))
    assert verdicts(gateway, 1) == ["ok"]
    rig.portal.spend = {"tenants": {"a": Decimal(5)}, "accounts": {"account-b": Decimal(6)}}
    with redis.Redis.from_url(rig.redis_url) as client:
        client.flushdb()
    wait_for(lambda: verdicts(gateway, 1) + verdicts(gateway, 1, "b") == ["budget", "budget"])


def test_a_new_budget_counts_what_only_the_ledger_remembers(rig, gateway):
    assert verdicts(gateway, 1) == ["ok"]
    rig.portal.spend = {"tenants": {"a": Decimal(5)}, "accounts": {}}
    rig.publish(tenant("a", limits=Limits(budget=Decimal(5))))
    wait_for(lambda: verdicts(gateway, 1) == ["budget"])


def test_without_redis_limits_hold_in_each_process_and_spend_is_not_forgotten(rig, shared, private_redis):
    rig.portal.change(
        [tenant("a", limits=Limits(budget=Decimal(3))), tenant("b", limits=Limits(rpm=1))], [shared(price=PRICE)]
    )
    gateway = rig.start(limits_url=private_redis.url(0))
    assert verdicts(gateway, 2) == ["ok", "ok"]
    private_redis.stop()
    assert verdicts(gateway, 2) + verdicts(gateway, 2, "b") == ["ok", "budget", "ok", "rpm"]
    wait_for(lambda: "Redis" in " ".join(gateway.status.degraded))
    private_redis.start()
    wait_for(lambda: not gateway.status.degraded)
    assert verdicts(rig.start(limits_url=private_redis.url(0)), 1) == ["budget"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_replica_whose_clock_is_a_month_ahead_reopens_no_budget(redis_url, monkeypatch, from_the_start):
    caller = Caller(tenant(uuid4().hex, limits=Limits(budget=Decimal(1))), key("a"))
    call, today = fenced(on=server(models=[model(price=PRICE)])), time.time

    async def verdict(limiter):
        try:
            limiter.settle(await limiter.reserve(caller, call, limiter.now()), call, Tokens(0, 0, 4), limiter.now())
        except Refusal as refusal:
            return refusal.reason
        await limiter.exchange()
        return "ok"

    async def run():
        sound, ahead = (Limiter(redis_url, on_change=lambda: None, on_data_lost=lambda: None) for _ in range(2))
        seen = []
        for limiter, days in [
            (sound, 0),
            (sound if from_the_start else ahead, 0),
            (ahead, 35),
            (ahead, 35),
            (sound, 0),
        ]:
            monkeypatch.setattr("gateway.limits.limiter.time", Mock(time=lambda days=days: today() + days * 86_400))
            asked = asyncio.create_task(verdict(limiter))
            await asyncio.sleep(0)
            await limiter.exchange()
            seen.append(await asked)
        await asyncio.gather(sound.close(), ahead.close())
        return seen

    assert uvloop.run(run()) == ["ok", *["budget"] * 4]


def test_a_budget_starts_again_with_the_month():
    new_year = 1_798_761_600
    meter, demand = Meter("tenant:a", new_year - 90), Demand(1, 1, 1)
    meter.hold_to(Limits(budget=Decimal(1)))
    meter.spent = meter.budget
    assert meter.refusal(meter.exceeded_limit(demand), demand, new_year - 90).headers["Retry-After"] == "90"
    meter.advance(new_year)
    assert meter.exceeded_limit(demand) is None


def some(values):
    return st.none() | st.sampled_from(values)


async def decisions(limiter, limits, steps, now):
    caller, seen = Caller(tenant(uuid4().hex, limits=limits), key("a")), []
    for n, used in steps:
        call = fenced(on=server(models=[model(price=PRICE)]), n=n, max_tokens=100, size=0)
        try:
            reservation = await limiter.reserve(caller, call, now)
        except Refusal as refusal:
            seen.append(refusal.reason)
            continue
        seen.append("ok")
        if used is not None:
            limiter.settle(reservation, call, Tokens(0, 0, used), now)
    return seen


@settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture])
@given(
    st.builds(Limits, some([0, 2, 5]), some([0, 250, 450]), some([0, 1, 3]), some([Decimal(0), Decimal(60)])),
    st.lists(st.tuples(st.integers(1, 2), some([0, 100, 200])), max_size=8),
)
def test_redis_and_the_fallback_decide_alike(redis_url, limits, steps):
    async def compare():
        shared, alone = (Limiter(redis_url, on_change=lambda: None, on_data_lost=lambda: None) for _ in range(2))
        alone.problem = "Redis is away."
        job = asyncio.create_task(shared.run())
        now = time.time()
        try:
            assert await decisions(shared, limits, steps, now) == await decisions(alone, limits, steps, now)
            assert not shared.problem
        finally:
            job.cancel()
            await asyncio.wait([job])
            await shared.close()

    uvloop.run(compare())
