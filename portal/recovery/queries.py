from datetime import datetime

from django.db.models import QuerySet

from audit.models import ChangeRecord
from portal.recovery.evidence import gather
from portal.recovery.models import Reconciliation
from portal.recovery.plan import Plan, plan_for
from portal.recovery.steps.servers import ROUTES_CLOSED
from tenants.models import ServedModel
from tenants.rollout.history import ACTOR


def current_plan() -> Plan | None:
    evidence = gather()
    return plan_for(evidence) if evidence else None


def already_withdrawn(plan: Plan) -> QuerySet[ChangeRecord]:
    """What the worker took away again by itself."""
    made = ChangeRecord.objects.filter(actor=ACTOR.actor_name, at__gte=plan.evidence.noticed_at)
    return made.exclude(action="config.diverged").order_by("number")


def reconciliations() -> QuerySet[Reconciliation]:
    return Reconciliation.objects.select_related("change")


def closed_by_restore(model: ServedModel) -> dict[str, datetime]:
    """When reconciling last closed each route. Evidence from before then was overtaken in the lost history."""
    closings = ChangeRecord.objects.filter(action=ROUTES_CLOSED, subject_id=str(model.pk)).order_by("number")
    return {route: change.at for change in closings for route in change.after["routes"]}
