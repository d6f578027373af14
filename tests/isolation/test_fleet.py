"""A fleet whose pods come and go. Nobody asks for any of these checks."""

from contextlib import nullcontext
from datetime import timedelta

import pytest
from django.utils import timezone

from audit.reconcilers import try_advisory_lock
from isolation import tasks
from isolation.actions.runs import begin_run, request_run
from isolation.models import CheckRun, ServerSchedule, Standing, Trigger
from simulator import Leak
from tenants.tasks import discover_servers, follow_sources
from tests.dns_server import list_pods
from tests.isolation.bench import open_routes


@pytest.fixture
def first(bench, dns):
    list_pods(dns, pod := bench.simulator())
    bench.cast.server = bench.register(source="dns://vllm.test")
    bench.work()
    assert open_routes(url=pod.url) == {"chat"}
    pod.requests.clear()
    return pod


def follow():
    follow_sources()
    discover_servers()


def probes(pod):
    return [request for request in pod.requests if request.method == "POST"]


def test_only_the_new_pods_are_probed_and_only_the_sound_one_serves(bench, dns, first):
    sound, leaking, loading = bench.simulator(), bench.simulator(leaks=[Leak()]), bench.simulator()
    models, loading.models = loading.models, []
    list_pods(dns, first, sound, leaking, loading)
    follow()
    assert bench.work().trigger == Trigger.ENDPOINTS
    assert [open_routes(url=pod.url) for pod in (sound, leaking, loading)] == [{"chat"}, set(), set()]
    assert not probes(first)

    loading.models = models
    leaking.requests.clear()
    bench.discover()
    bench.work()
    assert open_routes(url=loading.url) == {"chat"}
    assert not probes(leaking)

    ServerSchedule.objects.update(retry_at=None)
    runs = CheckRun.objects.count()
    list_pods(dns, first)
    follow()
    bench.work()
    assert CheckRun.objects.count() == runs

    Standing.objects.update(checked_at=timezone.now() - timedelta(days=2))
    tasks.prune_results()
    assert set(Standing.objects.values_list("url", flat=True)) == {first.url, leaking.url}


def test_a_new_pod_at_an_old_address_is_judged_on_its_own(bench, dns, first):
    first.started_at += 1
    first.faults.leaks = [Leak()]
    follow()
    assert open_routes(url=first.url) == set()
    assert bench.work().status == "failed"
    first.started_at += 1
    first.faults.leaks = []
    follow()
    bench.work()
    assert open_routes(url=first.url) == {"chat"}


def test_a_new_pod_does_not_wait_for_a_long_run_to_end(bench, dns, first, monkeypatch):
    long_run = request_run(actor=bench.cast.security, server=bench.cast.server)
    begin_run(long_run)
    held = f"checks of {long_run.server_id} None"
    monkeypatch.setattr(tasks, "try_advisory_lock", lambda n: nullcontext(False) if n == held else try_advisory_lock(n))
    list_pods(dns, first, second := bench.simulator())
    follow()
    tasks.plan_checks()
    tasks.run_checks()
    assert open_routes(url=second.url) == {"chat"}
    assert CheckRun.objects.get(pk=long_run.pk).is_running
