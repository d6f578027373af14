"""Opens and closes a model's routes, by the evidence and by exception."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_transaction, record
from audit.actors import Actor, System, only_saltern, require
from audit.errors import Conflict
from isolation.actions import alerts
from isolation.models import CheckRun, RouteException, ServerSchedule, Standing, TenantSchedule
from isolation.probes.findings import Finding, Method, Outcome, worst
from isolation.queries.routes import routes_to_clear
from tenants.actions.servers import clear_routes
from tenants.models import ServedModel, Server
from tenants.permissions import can_secure
from tenants.rollout.history import closed_by_restore

ACTOR = System("verification")
LONGEST_EXCEPTION = timedelta(days=90)
#: How soon a route that has closed is tried again, if the run that closed it does not say.
RECHECK = timedelta(seconds=30)

#: What one run found of each route of each model, over all the URLs.
Evidence = dict[tuple[ServedModel, str], list[Finding]]


@audited_transaction
def accept_evidence(run: CheckRun, evidence: Evidence, basis: dict[str, Any], *, actor: Actor) -> None:
    require(actor, only_saltern)
    for (model, route), findings in evidence.items():
        standing = Standing.objects.filter(model=model, route=route).first() or Standing(model=model, route=route)
        if _is_overtaken(run, findings, standing):
            continue
        if standing.checked_at < closed_by_restore(model).get(route, standing.checked_at):
            standing.proven = False
        had_failed, was_proven, held = standing.failed_at is not None, standing.proven, _holds(standing, basis)
        earlier_basis = standing.basis
        weigh(standing, findings, basis)
        standing.run, standing.checked_at = run, timezone.now()
        standing.save()
        if _holds(standing, basis) and not held:
            _retry_tenants_of(model)
        for exception in standing.exceptions.filter(ended_at=None):
            if standing.outcome != Outcome.INCONCLUSIVE:
                _end(exception, actor=actor, reason=f"The route's outcome in {run} was {standing.outcome}.")
            elif earlier_basis and earlier_basis != standing.basis:
                end_exception(
                    exception, actor=actor, reason="The server or the gateways have changed since it was made."
                )
        if (standing.failed_at and not had_failed) or (was_proven and not standing.proven):
            alerts.route_closed(standing, standing.summary)
            ServerSchedule.objects.filter(server=model.server, retry_at=None).update(retry_at=timezone.now() + RECHECK)
    for model in {model for model, _ in evidence}:
        settle(model, reason=f"By the results of {run}.")


def weigh(standing: Standing, findings: Sequence[Finding], basis: dict[str, Any]) -> None:
    """Bring a standing up to date. An outage of the server or the gateway neither opens nor closes anything."""
    outcome = worst(finding.outcome for finding in findings)
    telling = next(finding for finding in findings if finding.outcome == outcome)
    methods = {finding.method for finding in findings}
    standing.outcome, standing.summary = outcome, telling.summary
    if outcome == Outcome.FAILED:
        standing.proven, standing.basis, standing.method = False, basis, telling.method
        standing.failed_at = standing.failed_at or timezone.now()
    elif Method.UNANSWERED in methods:
        return
    elif Method.UNSERVED in methods and (outcome != Outcome.NOT_APPLICABLE or _holds(standing, basis)):
        # A proxy in front of a restarting server answers 404 too.
        standing.outcome, standing.summary = Outcome.INCONCLUSIVE, "The route is not served at every URL just now."
    elif Method.UNSERVED in methods:
        standing.proven, standing.basis, standing.method = False, basis, Method.UNSERVED
    elif outcome == Outcome.INCONCLUSIVE:
        standing.proven, standing.basis = _holds(standing, basis), basis
    else:
        standing.proven, standing.basis, standing.failed_at = True, basis, None
        standing.method = next((method for method in reversed(Method) if method in methods), "")
        if standing.method == Method.CACHING_OFF:
            standing.outcome = Outcome.NOT_APPLICABLE
            standing.summary = next(finding.summary for finding in findings if finding.method == Method.CACHING_OFF)


@audited_transaction
def settle(model: ServedModel, *, reason: str) -> None:
    """Have the gateways serve exactly the routes that evidence, exceptions and the release review allow."""
    model.refresh_from_db()
    if (routes := routes_to_clear(model)) != model.cleared_routes:
        clear_routes(model, actor=ACTOR, routes=routes, reason=reason)
        _retry_tenants_of(model)


def settle_server(server: Server, *, reason: str) -> None:
    for model in server.served_models.all():
        if routes_to_clear(model) != model.cleared_routes:
            settle(model, reason=reason)


@audited_transaction
def grant_exception(standing: Standing, *, actor: Actor, reason: str, expires_at: datetime) -> RouteException:
    """Open a route whose check was inconclusive, until `expires_at` or until a check decides."""
    require(actor, can_secure)
    standing.refresh_from_db()
    if standing.failed_at:
        raise Conflict(f"The route {standing} has failed a check. No exception can open it: only a pass does.")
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


@audited_transaction
def end_exception(exception: RouteException, *, actor: Actor, reason: str) -> None:
    require(actor, can_secure)
    exception.refresh_from_db()
    if exception.ended_at:
        raise Conflict("That exception has already ended.")
    _end(exception, actor=actor, reason=reason)
    standing = exception.standing
    settle(standing.model, reason=f"The exception for {standing.route} ended.")
    if not standing.proven:
        alerts.route_closed(standing, f"Its exception ended: {reason}")


def _is_overtaken(run: CheckRun, findings: Sequence[Finding], standing: Standing) -> bool:
    """Runs overlap. What one measured before another saw the route fail must not reopen it."""
    failed_since = standing.failed_at is not None and standing.checked_at > (run.started_at or run.requested_at)
    return failed_since and standing.run_id != run.pk and all(f.outcome != Outcome.FAILED for f in findings)


def _holds(standing: Standing, basis: dict[str, Any]) -> bool:
    return standing.proven and standing.basis == basis


def _retry_tenants_of(model: ServedModel) -> None:
    TenantSchedule.objects.filter(tenant__allowlist=model).delete()


def _end(exception: RouteException, *, actor: Actor, reason: str) -> None:
    exception.ended_at = timezone.now()
    exception.save(update_fields=["ended_at"])
    record(actor, "exception.ended", exception, reason=reason)
