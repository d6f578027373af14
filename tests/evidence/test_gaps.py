import json
from datetime import timedelta

import pytest
from django.utils import timezone

from audit import marks
from audit.models import ChangeRecord
from evidence.actions.statements import sign_statement
from evidence.models import Statement
from evidence.queries import requirements
from isolation.models import CheckRun, LoadTest, Release, Result, RouteException, Standing
from rotation.models import Emergency, Finding, Plan, Rotation
from tenants.actions import servers
from tenants.models import Duty, Server, Tenant
from tests.audit.tampering import alter
from tests.cast import SETUP
from tests.evidence.packs import build, passed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("worker")]

#: Every shared server has this note.
UNSALTED = ("Caches that no salt covers", "pool")


@pytest.fixture
def sound(cast):
    """An installation with nothing to report. Gives its tenant and its run."""
    tenant = cast.tenant()
    cast.report()
    Server.objects.update(simulated=False)
    run = passed(cast.server, tenant)
    CheckRun.objects.create(trigger="outside", status="passed")
    LoadTest.objects.create(server=cast.server, seconds=60, status="passed")
    for required in requirements():
        sign_statement(actor=cast.security, kind=required.kind, server=required.server, note="Looked.")
    head = ChangeRecord.objects.first()
    marks.write(marks.Mark(head.number, head.digest, head.at))
    return tenant, run


def test_each_fault_adds_its_own_gap_to_a_pack_that_had_none(cast, sound):
    tenant, run = sound
    assert build(cast.auditor).gaps == build(cast.owner, tenant).gaps == {UNSALTED}

    now, day, chat = timezone.now(), timedelta(days=1), Standing.objects.filter(model__name="chat")
    chat.filter(route="chat").update(outcome="failed", proven=False, failed_at=now)
    chat.filter(route="completions").update(outcome="inconclusive", proven=False)
    chat.filter(route="responses").update(basis={"vllm_version": "0.13.0"})
    chat.filter(route="messages").update(checked_at=now - 3 * day)
    chat.filter(route="embeddings").delete()
    RouteException.objects.create(standing=chat.get(route="completions"), run=run, expires_at=now + day)
    Result.objects.create(run=run, kind="tenant_separation", server=cast.server, tenant=tenant, outcome="failed")
    Server.objects.update(simulated=True)
    Release.objects.create(server=cast.server, version="0.33.0", state="open")
    Plan.objects.create(salt=tenant.salt, run_at=now, deadline=now - day)
    emergency = Emergency.objects.create(scope="tenant", tenant=tenant)
    rotation = Rotation.objects.create(salt=tenant.salt, kind="emergency", failures=9, emergency=emergency)
    rotation.tenants.add(tenant)
    Finding.objects.create(kind="missing", path="salts/lost", salt=tenant.salt)
    Tenant.objects.update(sensitivity="regulated")
    Statement.objects.filter(kind="licence").delete()
    Statement.objects.filter(kind="logs").update(expires_at=now)
    Statement.objects.filter(kind="load_test").update(vllm_version="0.13.0")
    Duty.objects.filter(kind="monitoring").delete()
    cast.report(applied=None)
    alter(2, reason="forged")

    either = {
        UNSALTED,
        ("Check failed", "chat of chat@pool"),
        ("Check inconclusive", "completions of chat@pool"),
        ("Check stale", "responses of chat@pool"),
        ("Check stale", "messages of chat@pool"),
        ("Check missing", "chat@pool"),
        ("Route open by exception", "completions of chat@pool"),
        ("Check failed", "alpha"),
        ("Check failed during the period", "pool"),
        ("Checked only against the simulator", "pool"),
        ("Review unsigned", "pool"),
        ("Rotation overdue", "alpha"),
        ("Rotation stalled", str(rotation)),
        ("Vault differs from the register", "salts/lost"),
        ("Terms against the policy", "alpha"),
        ("Statement missing", "the installation"),
        ("Statement expired", "pool"),
        ("Statement predates a change", "pool"),
        ("Duty vacant", "Monitoring"),
        ("Chain of change records broken", "change records"),
    }
    whole = build(cast.auditor)
    assert whole.gaps == either | {("Review unsigned", "emergency for alpha"), ("Config not confirmed", "replica-1")}
    assert build(cast.owner, tenant).gaps == either | {("Review unsigned", "alpha"), ("Config not confirmed", "alpha")}
    assert all(title in whole.report for title, _ in whole.gaps)


def test_a_period_without_checks_is_a_gap_although_they_pass_today(cast, sound):
    long_ago = timezone.localdate() - timedelta(days=30)
    assert build(cast.auditor, until=long_ago).gaps == {
        ("Check missing", "pool"),
        ("Check missing", "network"),
        UNSALTED,
    }


def test_a_pack_says_what_is_refused_and_what_each_endpoint_serves(cast):
    first, second = urls = ["http://127.0.0.1:9", "http://127.0.0.1:10"]
    cast.server = cast.add_server("pool", urls=urls)
    tenant, own = cast.tenant(), cast.add_server("own", isolation="dedicated")
    servers.set_refusals(cast.server, actor=cast.security, refuse=["media"], reason="Scans")
    for model in cast.server.served_models.all():
        servers.set_clearances(model, actor=SETUP, clearances={first: {"chat": {"stream": "leaks"}}}, reason="Checked")
    cast.server.endpoints.filter(url=second).update(error=f"{second} cannot be reached.")
    whole, owners = build(cast.auditor), build(cast.owner, tenant)
    for pack in (whole, owners):
        (note,) = (row for row in pack.rows("gaps") if row["gap"] == UNSALTED[0])
        assert note["detail"].startswith("Media is refused. Structured output is not refused")
        assert note["detail"] in pack.report.replace("&#x27;", "'")
        assert "endpoint 2 cannot be reached" in pack.report
    assert [row["url"] for row in whole.rows("endpoints")] == [*own.urls, *urls]
    assert [(row["state"], json.loads(row["closed_shapes"])) for row in owners.rows("endpoints")] == [
        ("healthy", ["chat chat stream (leaks)"]),
        ("unreachable", []),
    ]
    assert not any(url in owners.text for url in urls)
