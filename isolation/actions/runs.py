from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Count
from django.utils import timezone

from audit.actions import audited_action, record
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from audit.models import ChangeRecord
from audit.retries import Backoff
from isolation import announcements
from isolation.actions.routes import ACTOR
from isolation.models import CheckRun, Result, ServerSchedule, Trigger
from isolation.probes.findings import ROUTE_CHECKS, Check, Finding, Method, Outcome, verdict
from isolation.queries.routes import policies_of
from tenants.models import Server, Status, Tenant
from tenants.permissions import can_administer, can_secure
from tenants.rollout.queries import Fleet, newest_version

MAX_WAITING = 20
LONGEST_PAUSE = timedelta(hours=1)
NO_ROUTE = "No route of its models is open on current evidence, so the tenant was not checked."


def next_retry_at(retries: int) -> datetime:
    """When to try again: soon at first, since most trouble is a restart."""
    return Backoff(first=2, factor=3, longest=LONGEST_PAUSE.total_seconds()).retry_at(retries + 1)


@audited_action(can_administer)
def request_run(
    *, actor: Actor, server: Server | None = None, tenant: Tenant | None = None, deep: bool = False, reason: str = ""
) -> CheckRun:
    """Queue the checks of one server, of one tenant, or of everything."""
    if server and tenant:
        raise ValidationError({"tenant": "Name a server or a tenant, not both."})
    if deep and tenant:
        raise ValidationError({"deep": "Timing is measured for routes. Ask for a deep run of the tenant's server."})
    if server and server.retired_at:
        raise Conflict(f"{server} is retired.")
    if tenant and tenant.status not in (Status.VERIFYING, Status.LIVE):
        raise Conflict(f"{tenant} is {tenant.status}. Only a verifying or live tenant can be checked.")
    if CheckRun.objects.filter(status="running", trigger=Trigger.MANUAL, started_at=None).count() >= MAX_WAITING:
        raise Conflict(f"{MAX_WAITING} runs are already waiting. Wait for them, and see that the slow worker is up.")
    return queue_run(Trigger.MANUAL, actor=actor, server=server, tenant=tenant, deep=deep, reason=reason)


@audited_action(can_administer)
def queue_run(trigger: Trigger, *, actor: Actor, change: ChangeRecord | None = None, **fields: Any) -> CheckRun:
    """`change` is the record of what made the run necessary. By default that is the request for it."""
    run = CheckRun(trigger=trigger, requested_by=actor.actor_name, **fields)
    after = {"trigger": trigger, "of": run.subject, "deep": run.deep}
    requested = record(actor, "check.requested", run, after=after, reason=run.reason, cause=change)
    run.change = change or requested
    run.save(force_insert=True)
    return run


def begin_run(run: CheckRun) -> None:
    run.started_at, run.config_version = timezone.now(), newest_version().number
    run.gateway_policy = ", ".join(policies_of(Fleet.now()))
    run.save(update_fields=["started_at", "config_version", "gateway_policy"])


def note_server(run: CheckRun, server: Server) -> None:
    run.vllm_versions[server.name] = server.version
    run.simulated |= server.simulated
    run.save(update_fields=["vllm_versions", "simulated"])


def store(run: CheckRun, findings: Iterable[Finding], **place: Any) -> None:
    """Results are observations, like heartbeats. The run's last change record sums them up."""
    for finding in findings:
        fields = {name: value for name, value in vars(finding).items() if name != "check"}
        result = Result.objects.create(run=run, kind=finding.check, **fields, **place)
        if finding.outcome == Outcome.FAILED and finding.check not in ROUTE_CHECKS:
            alike = Result.objects.filter(kind=result.kind, server=result.server, tenant=result.tenant, url=result.url)
            announcements.check_failed(result, alike.filter(outcome=Outcome.PASSED).last())


@audited_action(only_saltern)
def finish_run(run: CheckRun, *, actor: Actor, cut_short: str = "") -> None:
    """`cut_short` says why checks are missing. Such a run can fail, but not pass."""
    if not CheckRun.objects.filter(pk=run.pk, status="running").exists():
        return
    if run.tenant and not run.results.filter(tenant=run.tenant).exists():
        cut_short = cut_short or NO_ROUTE
    counts = dict(run.results.order_by().values_list("outcome").annotate(Count("id")))
    run.status = verdict([*counts, *([Outcome.INCONCLUSIVE] if cut_short else [])])
    run.note, run.finished_at = cut_short or _qualification(run, counts), timezone.now()
    run.save(update_fields=["status", "note", "finished_at"])
    after = {"status": run.status, "results": counts, "vllm_versions": run.vllm_versions, "simulated": run.simulated}
    record(actor, "check.finished", run, after=after, reason=run.note)
    if run.status == Outcome.PASSED and run.is_whole:
        ServerSchedule.objects.filter(server__name__in=run.vllm_versions, baseline=None).update(baseline=run)


@audited_action(can_administer)
def upload_run(*, actor: Actor, host: str, findings: Sequence[tuple[str, Finding]]) -> CheckRun:
    """Keep what `saltern check` found, each finding with its URL. It is the uploader's word, so it opens nothing."""
    run = queue_run(Trigger.OUTSIDE, actor=actor, reason=f"Run on {host}, and uploaded.")
    begin_run(run)
    servers = {url: server for server in Server.objects.filter(retired_at=None) for url in server.urls}
    for url, finding in findings:
        if server := servers.get(url):
            note_server(run, server)
        store(run, [finding], url=url)
    finish_run(run, actor=ACTOR)
    return run


@audited_action(can_secure)
def make_baseline(run: CheckRun, *, actor: Actor, reason: str) -> None:
    """Have later runs of this run's servers compared with it. Until someone does, the first that passed serves."""
    if run.is_running or not run.is_whole or not run.vllm_versions:
        raise Conflict("Only a finished run of all of a server's checks can be a baseline.")
    if run.status == Outcome.FAILED:
        raise Conflict(
            "A failed run cannot be a baseline: later runs that fail in the same way would show no difference."
        )
    if run.pruned_at:
        raise Conflict("The results of that run are past their retention and have been deleted. Choose a later run.")
    for server in Server.objects.filter(name__in=run.vllm_versions):
        ServerSchedule.objects.update_or_create(server=server, defaults={"baseline": run})
    record(actor, "check.made_baseline", run, after={"servers": list(run.vllm_versions)}, reason=reason)


def _qualification(run: CheckRun, counts: dict[str, int]) -> str:
    if not counts:
        return "There was nothing to check. Register a server first."
    if run.results.filter(kind=Check.CACHE_SEPARATION, method=Method.CACHING_OFF).exists():
        return "Where prefix caching is off there was no hit to serve as a control. Timing found no other cache."
    return ""
