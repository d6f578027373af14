"""Verdicts and recommendations, on a model of a server that runs so many requests at once."""

import pytest

from isolation.load import judging, measuring
from isolation.load.measuring import TIMED_OUT, Sample
from isolation.models import LoadTest
from tenants.models import Server
from tests.isolation.load import judged, workload


def advice(together, complete=True, fair_router=False, **fields):
    test = LoadTest(server=Server(fair_router=fair_router), **{"endpoints": 1} | fields)
    return {each.kind: (each.workload, each.value) for each in judging.recommend(test, together, complete=complete)}


def verdicts(together):
    return [each.verdict for each, _ in together]


def verdict_of(samples, objective_ms=500):
    together = [(workload("alpha", 60, objective_ms), samples)]
    judging.judge(together)
    return together[0][0].verdict


def answered(count, wait, **fields):
    return [Sample(at, first=at + wait, ended=at + wait + 1, tokens=11, **fields) for at in range(count)]


@pytest.mark.parametrize("places", [4, 16])
def test_the_capacity_is_what_the_server_runs_at_once_and_the_limit_ends_the_miss(places):
    def tenants(**limit):
        return [workload("bulk", 75 * places, **limit), workload("chatty", 30, 500)]

    together = judged(tenants(), places)
    found = advice(together)
    assert verdicts(together) == ["served", "missed"]
    assert found.keys() == {"capacity", "limit"}
    assert places <= found["capacity"][1] <= places + 1
    assert found["limit"][0] == "bulk"
    assert verdicts(judged(tenants(concurrency=found["limit"][1]), places)) == ["served", "met"]


def test_a_capacity_is_for_each_endpoint_and_not_advised_where_it_would_change_nothing():
    together = judged([workload("bulk", 600), workload("chatty", 30, 500)], places=8)
    assert advice(together, endpoints=2)["capacity"] == ("", 4)
    assert "capacity" in advice(together, capacity=64)
    assert "capacity" not in advice(together, capacity=8)
    assert "capacity" not in advice(together, fair_router=True)


def test_a_tenant_that_overloads_the_server_alone_needs_one_of_its_own():
    together = judged([workload("bulk", 300, 1000), workload("chatty", 30, 500)], places=4)
    assert advice(together)["dedicated"] == ("bulk", None)


def test_equal_tenants_that_do_not_fit_together_are_not_limited():
    together = judged([workload(name, 100, 900) for name in ("a", "b", "c")], places=4)
    assert advice(together).keys() == {"capacity", "dedicated"}


def test_an_objective_that_an_idle_server_misses_is_not_blamed_on_neighbours():
    together = judged([workload("bulk", 60), workload("hasty", 30, 50)], places=16)
    assert advice(together) == {"objective": ("hasty", None)}


def test_errors_are_not_taken_for_a_full_server():
    together = [(workload("alpha", 60), [*answered(20, 0.1), *[Sample(1, ended=1, error="the answer was 500")] * 5])]
    judging.judge(together)
    assert advice(together) == {"errors": ("alpha", None)}


def test_only_a_complete_test_says_that_nothing_needs_to_change():
    together = judged([workload("chatty", 30, 500)], places=16)
    assert (advice(together).keys(), advice(together, complete=False)) == ({"none"}, {})


def test_a_light_tenant_is_judged_by_the_wait_that_the_others_met():
    assert verdicts(judged([workload("rare", 1, 500), workload("busy", 60)], places=16)) == ["met", "served"]
    assert verdicts(judged([workload("rare", 1, 500)], places=16)) == ["unclear"]
    lucky = [(workload("rare", 1, 500), answered(1, 0.1)), (workload("busy", 60), answered(20, 0.1) + answered(9, 3))]
    judging.judge(lucky)
    assert verdicts(lucky) == ["unclear", "served"]


def test_one_request_in_twenty_may_be_late_and_timeouts_count():
    timed_out = [Sample(0, ended=15, error=TIMED_OUT)] * 2
    assert verdict_of(answered(19, 0.1) + answered(1, 2)) == "met"
    assert verdict_of(answered(18, 0.1) + answered(2, 2)) == "missed"
    assert verdict_of(answered(18, 0.1) + timed_out, objective_ms=None) == "missed"
    assert measuring.measure(answered(18, 0.1) + timed_out, 20, 20).first_token_p95 == 15
    assert verdict_of(answered(20, 0.1) + [Sample(0, ended=0, throttled=True)] * 20) == "met"
    assert verdict_of([]) == "unclear"


def test_a_worker_that_is_behind_does_not_fail_the_server():
    assert verdict_of(answered(20, 0.7, lag=0.3)) == "unclear"
    assert verdict_of(answered(20, 0.9, lag=0.3)) == "missed"


def test_a_series_spreads_tokens_over_their_reply_and_has_gaps_where_nothing_is_known():
    found = measuring.measure([Sample(0, first=0.5, ended=2.5, tokens=100)], seconds=4, elapsed=3)
    assert found.throughput_series == [25, 50, 25, None]
    assert found.first_token_series == [0.5, None, None, None]
