"""What the probe of every minute does between full checks. The servers are simulated."""

import time
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest
from django.utils import timezone

from audit.models import ChangeRecord
from isolation.models import CheckRun, Result, ServerSchedule, Standing
from isolation.probes import light
from isolation.suite import monitoring
from notices.models import Notice
from simulator import ExternalCache, Leak
from tenants.actions.servers import retire_server
from tenants.rollout.models import ConfigEntry
from tests.cast import SETUP
from tests.isolation.bench import open_routes


def urgent(bench):
    waiting = bench.cast.api(bench.cast.security).get("/api/v1/overview/").json()["waiting"]
    return [item["title"] for item in waiting if item["urgent"]]


def test_a_probe_that_finds_nothing_writes_nothing_but_the_time(bench):
    simulator = bench.serve(("chat", "completions"))
    bench.work()
    Standing.objects.update(confirmed_at=timezone.now() - timedelta(minutes=5))
    assert f"Light probes have stopped confirming {simulator.url}" in urgent(bench)
    tables, sent = (ChangeRecord, ConfigEntry, CheckRun, Result), len(simulator.requests)
    rows = [table.objects.count() for table in tables]
    bench.probe_lightly()
    assert [table.objects.count() for table in tables] == rows
    assert 0 < len(simulator.requests) - sent < 60
    assert not [title for title in urgent(bench) if "Light probes" in title]


@pytest.mark.parametrize(
    "faults",
    [{"leaks": [Leak(shape="streamed")]}, {"external_cache": ExternalCache(chunk_tokens=1024)}],
    ids=["streams", "external cache"],
)
def test_a_leak_that_starts_unannounced_closes_its_endpoint_and_no_other(bench, faults):
    sound, leaky = bench.simulator(), bench.simulator()
    bench.register(sound.url, leaky.url)
    bench.work()
    leaky.faults = leaky.faults.changed(faults)
    bench.probe_lightly()
    assert (open_routes(url=sound.url), open_routes(url=leaky.url)) == ({"chat"}, set())
    assert (CheckRun.objects.first().trigger, CheckRun.objects.first().status) == ("light", "failed")
    assert bench.work().trigger == "retry"
    assert Notice.objects.filter(topic="isolation.route_closed").count() == 1


def test_a_leak_that_light_probes_cannot_see_does_not_bring_a_run_after_each(bench, monkeypatch):
    monkeypatch.setattr("isolation.probes.survey.LONGEST_TOKENS", 3000)
    bench.serve(leaks=[Leak(over_tokens=2500)], prefill_delay=0)
    runs = [bench.work()]
    for _ in range(3):
        ServerSchedule.objects.update(retry_at=timezone.now() + timedelta(hours=1))
        bench.probe_lightly()
        runs.append(bench.work())
    assert [run != before for before, run in pairwise(runs)] == [True, False, True]
    assert open_routes() == set()


def test_an_error_in_one_endpoints_probe_hides_no_leak_at_another(bench, monkeypatch):
    odd, leaky = bench.simulator(), bench.simulator()
    bench.register(odd.url, leaky.url)
    bench.work()
    leaky.faults.leaks, probe = [Leak()], light.probe
    monkeypatch.setattr(light, "probe", lambda w, *rest: 1 / 0 if w[0].gauge.target.url == odd.url else probe(w, *rest))
    bench.probe_lightly()
    assert open_routes(url=leaky.url) == set()


def test_a_round_that_runs_out_of_time_leaves_out_the_endpoint_that_has_not_been_answering(bench, monkeypatch):
    silent, sound = bench.simulator(), bench.simulator()
    bench.register(silent.url, sound.url)
    bench.work()
    Standing.objects.filter(url=silent.url).update(missed_probes=1)
    monkeypatch.setattr(monitoring, "MAX_AT_ONCE", 1)
    monkeypatch.setattr(monitoring, "time", SimpleNamespace(time=time.time, monotonic=iter([0, 0, 1000]).__next__))
    before = len(silent.requests), len(sound.requests)
    bench.probe_lightly()
    assert len(silent.requests) == before[0]
    assert len(sound.requests) > before[1]


def test_an_endpoint_that_leaves_probes_unanswered_closes_in_time_and_reopens_by_itself(bench, settings):
    settings.UNANSWERED_LIMIT_SECONDS = 3 * settings.LIGHT_PROBE_SECONDS
    simulator = bench.serve()
    bench.work()
    simulator.faults.fail_with_status = 500
    for _ in range(3):
        assert open_routes() == {"chat"}
        bench.probe_lightly()
        bench.work()
    assert open_routes() == set()
    assert "does not answer probes" in Notice.objects.get(topic="isolation.route_closed").subject

    ServerSchedule.objects.update(retry_at=timezone.now() + timedelta(hours=1))
    simulator.faults.fail_with_status = None
    bench.probe_lightly()
    assert (bench.work().status, open_routes()) == ("passed", {"chat"})


def test_an_outage_of_the_portal_is_not_held_against_the_endpoint(bench, settings):
    simulator = bench.serve()
    bench.work()
    Standing.objects.update(confirmed_at=timezone.now() - timedelta(hours=20))
    simulator.faults.fail_with_status = 500
    bench.probe_lightly()
    assert open_routes() == {"chat"}

    settings.UNANSWERED_LIMIT_SECONDS = 1
    bench.gateway.stop()
    bench.probe_lightly()
    assert open_routes() == {"chat"}


def test_a_server_that_stops_reporting_hits_gets_a_full_check(bench):
    simulator = bench.serve()
    first = bench.work()
    simulator.faults.cached_tokens = "never"
    bench.probe_lightly()
    assert bench.work() == first
    bench.probe_lightly()
    assert (bench.work().trigger, Standing.objects.get().method) == ("retry", "counters")


def test_the_probe_key_follows_the_secret_key_and_leaves_with_its_server(bench, settings):
    simulator = bench.serve()
    bench.work()
    settings.SECRET_KEY, simulator.faults.leaks = "another", [Leak()]
    bench.probe_lightly()  # Publishes the new key, which the gateway may not have yet.
    bench.probe_lightly()
    assert open_routes() == set()
    retire_server(bench.cast.server, actor=SETUP, reason="Gone")
    bench.probe_lightly()
    assert bench.cast.config().tenants == []
