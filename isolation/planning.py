"""Decides which servers need a run. It only reads the database, so it can follow every commit."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.utils import timezone

from audit.actions import audited_transaction, record
from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.contract import AUDIO_ROUTES
from isolation.actions.routes import ACTOR, end_exception, settle_server
from isolation.actions.runs import queue_run
from isolation.models import CheckRun, RouteException, ServerSchedule, Standing, Trigger
from isolation.queries.routes import basis_of
from tenants.actions.replacements import MOVED
from tenants.models import Server, Status, Tenant
from tenants.rollout.history import ROUTES_CLOSED
from tenants.rollout.queries import Fleet

#: A run that ends sets the next one's time. This is when the next comes if it never does.
LOST_RUN_RETRY = timedelta(minutes=1)

_CAUSES = ("server.discovered", "server.reconnected", "server.changed")
_JOINED = "server.endpoints_changed"


def plan() -> None:
    now = timezone.now()
    for exception in RouteException.objects.filter(ended_at=None, expires_at__lte=now):
        with suppress(Conflict):  # Someone withdrew it in the meantime.
            end_exception(exception, actor=ACTOR, reason="It expired.")
    fleet = Fleet.now()
    if not any(replica.policy for replica in fleet.reporting):
        return
    # Read before the schedules: a run that ends in between has then already moved its server's.
    busy = set(CheckRun.objects.filter(status="running").values_list("server", flat=True))
    restore = ChangeRecord.objects.filter(action=ROUTES_CLOSED).values_list("number", flat=True).first()
    moved = Tenant.objects.filter(status=Status.LIVE, verification_note=MOVED)
    awaited = set(moved.values_list("allowlist__server", flat=True).distinct().order_by())
    servers = Server.objects.filter(retired_at=None, discovery_error="").select_related("check_schedule")
    for server in servers.prefetch_related("served_models", "endpoints"):
        schedule = getattr(server, "check_schedule", None) or ServerSchedule(server=server)
        endpoints = sorted(server.endpoints.all(), key=lambda endpoint: endpoint.pk)
        # Pods come and go all day. Each gets a run for itself, which waits for no other kind and repeats no check.
        joined = [[e.pk, e.version] for e in endpoints if e.discovered_at] if server.source else []
        if server.pk in busy:
            _check_joined(server, schedule, joined)
            continue
        basis = basis_of(server, fleet)
        models = [model.name for model in server.served_models.all() if model.offered]
        present = basis | {"models": models, "routes": server.offered_routes, "restored_routes": restore}
        present |= {"endpoints": [e.pk for e in endpoints], "vllm_version": [e.version for e in endpoints]}
        if server.source:
            present |= {"endpoints": server.source, "vllm_version": server.version}
        # An endpoint that comes back is checked at once, however long its retries had been put off.
        down = [endpoint.pk for endpoint in endpoints if endpoint.error]
        has_returned = bool(set(schedule.endpoints_down) - set(down))
        if schedule.endpoints_down != down:
            ServerSchedule.objects.filter(server=server).update(endpoints_down=down)
        if schedule.planned_for != present:
            _rerun(server, schedule.planned_for, present, basis)
            ServerSchedule.objects.filter(server=server).update(endpoints_planned=joined)
        elif _check_joined(server, schedule, joined):
            continue
        elif schedule.due_at <= now:
            _queue(server, Trigger.SCHEDULE)
        elif schedule.retry_at and (schedule.retry_at <= now or has_returned):
            _queue(server, Trigger.RETRY)
        elif not schedule.retry_at and server.pk in awaited:
            _queue(server, Trigger.RETRY, reason="Tenants have moved to it.")


def _check_joined(server: Server, schedule: ServerSchedule, joined: list[list[Any]]) -> bool:
    """Whether any of these endpoints is new."""
    if is_new := any(endpoint not in schedule.endpoints_planned for endpoint in joined):
        _queue_joined(server, joined)
    return is_new


@audited_transaction
def _queue_joined(server: Server, joined: list[list[Any]]) -> None:
    # Endpoints that have failed may have put retries off for an hour, and the new ones must not inherit that.
    fresh = {"endpoints_planned": joined, "retries": 0, "retry_at": timezone.now() + LOST_RUN_RETRY}
    ServerSchedule.objects.update_or_create(server=server, defaults=fresh)
    if not server.check_runs.filter(status="running", trigger=Trigger.ENDPOINTS, started_at=None).exists():
        changes = ChangeRecord.objects.filter(subject_type="server", subject_id=str(server.pk))
        queue_run(Trigger.ENDPOINTS, actor=ACTOR, server=server, change=changes.filter(action=_JOINED).first())


@audited_transaction
def _rerun(server: Server, planned_for: dict[str, Any], present: dict[str, Any], basis: dict[str, Any]) -> None:
    changed = [name for name in present if planned_for.get(name) != present[name]]
    reason = f"These changed: {', '.join(changed).replace('_', ' ')}." if planned_for else "The server is new."
    records = ChangeRecord.objects.filter(subject_type="server", subject_id=str(server.pk))
    change = records.filter(action__in=_CAUSES).first()
    if planned_for and (stale := [name for name in changed if name in (*basis, "endpoints", "vllm_version")]):
        before, after = ({name: values.get(name) for name in stale} for values in (planned_for, present))
        noted = record(ACTOR, "evidence.stale", server, before=before, after=after, reason=reason)
        # A gateway's upgrade has no record of its own.
        change = noted if stale == ["gateway_policy"] or change is None else change
        settle_server(server, reason=reason)
    # No light probe follows a route that is not offered, and these have no salt to fall back on when it is again.
    withdrawn = Standing.objects.filter(model__server=server, route__in=AUDIO_ROUTES.keys() - server.offered_routes)
    if withdrawn.filter(proven=True).update(proven=False):
        settle_server(server, reason=reason)
    _queue(server, Trigger.CHANGE, change=change, reason=reason)
    ServerSchedule.objects.filter(server=server).update(planned_for=present, retries=0)


@audited_transaction
def _queue(server: Server, trigger: Trigger, **fields: Any) -> None:
    due = "retry_at" if trigger == Trigger.RETRY else "due_at"
    ServerSchedule.objects.update_or_create(server=server, defaults={due: timezone.now() + LOST_RUN_RETRY})
    queue_run(trigger, actor=ACTOR, server=server, **fields)
