from django.db.models import QuerySet

from audit.models import ChangeRecord
from portal.recovery.evidence import gather
from portal.recovery.models import Reconciliation
from portal.recovery.plan import RecoveryPlan, plan_for
from tenants.rollout.history import ACTOR


def current_plan() -> RecoveryPlan | None:
    evidence = gather()
    return plan_for(evidence) if evidence else None


def already_withdrawn(plan: RecoveryPlan) -> QuerySet[ChangeRecord]:
    """What the worker took away again by itself."""
    made = ChangeRecord.objects.filter(actor=ACTOR.actor_name, at__gte=plan.evidence.noticed_at)
    return made.exclude(action="config.diverged").order_by("number")


def reconciliations() -> QuerySet[Reconciliation]:
    return Reconciliation.objects.select_related("change")
