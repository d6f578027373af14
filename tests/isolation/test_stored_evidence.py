"""What is kept of evidence, over the upgrade from the first release and over time."""

from datetime import timedelta
from importlib import import_module

from django.apps import apps
from django.utils import timezone

from isolation import retention
from isolation.actions import runs
from isolation.actions.routes import accept_evidence
from isolation.models import CheckRun, RouteException, ServerSchedule, Standing, Trigger
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.queries.routes import basis_of, clearances_of, is_settled
from tenants.models import Endpoint, Server
from tenants.rollout.queries import Fleet
from tests.cast import SETUP

FIRST, SECOND, UNMEASURED = URLS = [f"http://127.0.0.1:{port}" for port in (8001, 8002, 8003)]


def test_released_evidence_passes_to_each_url_that_it_was_measured_at_and_is_due_for_a_check(cast):
    server, now = cast.server, timezone.now()
    model = server.served_models.get(name="chat")
    Endpoint.objects.all().delete()
    Server.objects.update(urls=URLS)
    run = CheckRun.objects.create(trigger=Trigger.SCHEDULE, status="failed")
    ServerSchedule.objects.create(server=server, baseline=run)
    basis = {"vllm_version": server.version, "urls": [FIRST, SECOND], "extra_fields": [], "gateway_policy": []}
    stored = {"model": model, "run": run, "basis": basis}
    Standing.objects.create(route="chat", outcome="passed", proven=True, **stored)
    Standing.objects.create(route="messages", outcome="failed", failed_at=now, **stored)
    unclear = Standing.objects.create(route="responses", outcome="inconclusive", **stored)
    RouteException.objects.create(standing=unclear, run=run, expires_at=now + timedelta(days=1))

    import_module("tenants.migrations.0003_endpoints_of_stored_servers").add_endpoints(apps, None)
    import_module("isolation.migrations.0003_stored_evidence_by_endpoint").copy_to_endpoints(apps, None)

    model.refresh_from_db()
    both = {"chat": {}, "responses": {}}
    assert clearances_of(model) == {FIRST: both, SECOND: both, UNMEASURED: {"responses": {}}}
    assert sorted(Standing.objects.filter(failing_since=now).values_list("url", flat=True)) == URLS
    assert not any(is_settled(standing, basis_of(server, Fleet.now())) for standing in Standing.objects.all())
    assert ServerSchedule.objects.get().baseline is None


def old_run(outcome, check=Check.CACHE_SEPARATION, **place):
    run = runs.queue_run(Trigger.RETRY, actor=SETUP)
    CheckRun.objects.filter(pk=run.pk).update(finished_at=timezone.now() - timedelta(days=91))
    finding = Finding(check, outcome, "Measured", method=Method.CACHED_TOKENS)
    runs.store(run, [finding], **place)
    if check == Check.CACHE_SEPARATION:
        model = place["server"].served_models.get(name=place["model"])
        accept_evidence(run, {(model, place["route"]): [finding]}, {}, actor=SETUP)
    return run


def kept(*made):
    retention.prune()
    return [run.results.exists() for run in made]


def test_the_pass_that_a_route_is_open_on_outlasts_inconclusive_runs_but_not_its_endpoint(cast):
    place = {"server": cast.server, "url": cast.server.urls[0], "model": "chat", "route": "chat"}
    made = [old_run(outcome, **place) for outcome in [Outcome.PASSED] * 2 + [Outcome.INCONCLUSIVE] * 2]
    assert kept(*made) == [False, True, False, True]
    Endpoint.objects.all().delete()
    assert kept(*made) == [False] * 4


def test_the_pass_that_answered_a_tenants_failure_outlasts_its_passes_on_another_server(cast):
    tenant, other = cast.approved("alpha"), Server.objects.create(name="other", urls=[FIRST])
    results = [(Outcome.FAILED, cast.server), (Outcome.PASSED, cast.server), *[(Outcome.PASSED, other)] * 2]
    made = [old_run(outcome, Check.TENANT_SEPARATION, tenant=tenant, server=server) for outcome, server in results]
    assert kept(*made) == [True, True, False, True]
