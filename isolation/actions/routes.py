"""Opens and closes a model's routes at each endpoint, by the evidence and by exception."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, System, only_saltern
from audit.errors import Conflict
from audit.reconcilers import wake_on_commit
from gateway.contract import AUDIO_ROUTES
from isolation import announcements
from isolation.models import CheckRun, RouteException, ServerSchedule, Standing, TenantSchedule
from isolation.probes.findings import Finding, Outcome
from isolation.queries.routes import clearances_of
from isolation.weighing import fails_whole_route, holds, weigh
from tenants.actions.servers import set_clearances
from tenants.models import Endpoint, ServedModel, Server
from tenants.models.servers import split_versions
from tenants.permissions import can_secure
from tenants.rollout.history import closed_by_restore

ACTOR = System("verification")
LONGEST_EXCEPTION = timedelta(days=90)
#: How soon a route that has closed is tried again, if the run that closed it does not say.
RECHECK = timedelta(seconds=30)

#: What one run found of each route of each model.
Evidence = dict[tuple[ServedModel, str], list[Finding]]


def accept_evidence(run: CheckRun, evidence: Evidence, basis: dict[str, Any], *, actor: Actor) -> None:
    """Findings that hold for every endpoint of their models' servers. Kept for programs of earlier releases."""
    by_endpoint: dict[Endpoint, Evidence] = {}
    for (model, route), findings in evidence.items():
        for endpoint in model.server.endpoints.all():
            by_endpoint.setdefault(endpoint, {})[model, route] = findings
    accept_by_endpoint(run, by_endpoint, basis, actor=actor)


@audited_action(only_saltern)
def accept_by_endpoint(
    run: CheckRun, evidence: Mapping[Endpoint, Evidence], basis: dict[str, Any], *, actor: Actor
) -> None:
    """Each endpoint is as the run read it, so evidence never passes to a version that came during the run."""
    for endpoint, found in evidence.items():
        if Endpoint.objects.filter(pk=endpoint.pk).exists():
            for (model, route), findings in found.items():
                place = {"model": model, "url": endpoint.url, "route": route}
                standing = Standing.objects.filter(**place).first() or Standing(**place)
                if not _is_overtaken(run, findings, standing):
                    _accept(run, standing, endpoint, findings, basis)
    for model in {model for found in evidence.values() for model, _ in found}:
        settle(model, reason=f"By the results of {run}.")


def _accept(
    run: CheckRun, standing: Standing, endpoint: Endpoint, findings: Sequence[Finding], basis: dict[str, Any]
) -> None:
    is_same = standing.endpoint_id == endpoint.pk and endpoint.versions <= split_versions(standing.version)
    restored_at = closed_by_restore(standing.model).get(standing.route, standing.checked_at)
    if not is_same or standing.checked_at < restored_at:
        standing.proven = False
    if not is_same:
        standing.endpoint, standing.version = endpoint, endpoint.version
    was_failing, was_proven, held = standing.failing_since, standing.proven, holds(standing, basis)
    earlier_basis = standing.basis
    weigh(standing, findings, basis)
    standing.run, standing.checked_at = run, timezone.now()
    standing.save()
    if holds(standing, basis) and not held:
        _retry_tenants_of(standing.model)
    for exception in standing.exceptions.filter(ended_at=None):
        if standing.outcome != Outcome.INCONCLUSIVE:
            _end(exception, actor=ACTOR, reason=f"The route's outcome in {run} was {standing.outcome}.")
        elif not is_same or any(standing.basis.get(name, was) != was for name, was in earlier_basis.items()):
            end_exception(exception, actor=ACTOR, reason="The server or the gateways have changed since it was made.")
    if standing.failing_since and not was_failing:
        announcements.endpoint_failed(standing)
        # Whatever loses the salt for one model or route most likely loses it for the others.
        endpoint.standings.filter(proven=True).exclude(run=run).update(recheck=True)
        retry_soon(standing.model.server)
    elif was_proven and not standing.proven and not was_failing:
        announcements.route_closed(standing, standing.summary)
        retry_soon(standing.model.server, RECHECK)


def retry_soon(server: Server, pause: timedelta = timedelta()) -> None:
    """Have what is unsettled on a server checked again, however long its retries had been put off."""
    due = timezone.now() + pause
    ServerSchedule.objects.filter(server=server).exclude(retry_at__lte=due).update(retry_at=due)
    wake_on_commit(ServerSchedule)


@audited_transaction
def settle(model: ServedModel, *, reason: str) -> None:
    """Have the gateways serve exactly the routes that evidence, exceptions and the release review allow."""
    model.refresh_from_db()
    if (clearances := clearances_of(model)) != model.clearances:
        set_clearances(model, actor=ACTOR, clearances=clearances, reason=reason)
        _retry_tenants_of(model)


def settle_server(server: Server, *, reason: str) -> None:
    for model in server.served_models.all():
        if clearances_of(model) != model.clearances:
            settle(model, reason=reason)


@audited_action(can_secure, reload=True)
def grant_exception(standing: Standing, *, actor: Actor, reason: str, expires_at: datetime) -> RouteException:
    """Open a route whose check was inconclusive, until `expires_at` or until a check decides."""
    if standing.failing_since or standing.failed_at:
        raise Conflict(f"The route {standing} has failed a check. No exception can open it: only a pass does.")
    if standing.route in AUDIO_ROUTES:
        raise Conflict(f"The route {standing} takes no salt. Only a check that finds no prefix cache can open it.")
    if standing.outcome != Outcome.INCONCLUSIVE:
        raise Conflict(f"An exception is for an inconclusive result, and that of {standing} is {standing.outcome}.")
    if not timezone.now() < expires_at <= timezone.now() + LONGEST_EXCEPTION:
        raise ValidationError({"expires_at": f"An exception ends within the next {LONGEST_EXCEPTION.days} days."})
    for earlier in standing.exceptions.filter(ended_at=None):
        _end(earlier, actor=actor, reason="A new exception took its place.")
    exception = RouteException.objects.create(
        standing=standing, run=standing.run, granted_by=actor.actor_name, reason=reason, expires_at=expires_at
    )
    after = {"expires_at": expires_at, "run": standing.run_id, "result": standing.summary}
    record(actor, "exception.granted", exception, after=after, reason=reason)
    settle(standing.model, reason=f"{actor.actor_name} granted an exception for {standing.route}.")
    _retry_tenants_of(standing.model)
    return exception


@audited_action(can_secure, reload=True)
def end_exception(exception: RouteException, *, actor: Actor, reason: str) -> None:
    if exception.ended_at:
        raise Conflict("That exception has already ended.")
    _end(exception, actor=actor, reason=reason)
    standing = exception.standing
    settle(standing.model, reason=f"The exception for {standing.route} ended.")
    if not standing.proven:
        announcements.route_closed(standing, f"Its exception ended: {reason}")


def _is_overtaken(run: CheckRun, findings: Sequence[Finding], standing: Standing) -> bool:
    """Runs overlap. What one measured before another saw the route fail must not reopen it."""
    failed_since = standing.failing_since is not None and standing.checked_at > (run.started_at or run.requested_at)
    return failed_since and standing.run_id != run.pk and not any(map(fails_whole_route, findings))


def _retry_tenants_of(model: ServedModel) -> None:
    TenantSchedule.objects.filter(tenant__allowlist=model).delete()


def _end(exception: RouteException, *, actor: Actor, reason: str) -> None:
    update(exception, ended_at=timezone.now())
    record(actor, "exception.ended", exception, reason=reason)
