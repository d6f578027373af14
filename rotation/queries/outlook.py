"""One tenant's salt: its age, its schedule and what comes next."""

from dataclasses import dataclass
from datetime import datetime

from rotation.models import Freeze, OneOff, Plan, PlannedRun, Schedule
from rotation.queries import plans, schedules
from tenants.models import Tenant


@dataclass(frozen=True)
class Outlook:
    tenant: Tenant
    schedule: Schedule
    max_age_days: int
    #: Missing until the tenant has a salt and the planner has seen it.
    plan: Plan | None

    @property
    def in_use_since(self) -> datetime | None:
        return self.tenant.salt.switched_at if self.tenant.salt else None

    @property
    def runs(self) -> list[PlannedRun]:
        return list(self.plan.runs.all()[:5]) if self.plan else []

    @property
    def one_offs(self) -> list[OneOff]:
        return list(self.tenant.one_offs.select_related("owner"))

    @property
    def freezes(self) -> list[Freeze]:
        """Those of a sharing partner hold too, but are not this tenant's to see."""
        current = schedules.current_freezes()
        return list(current.filter(tenant=None) | current.filter(tenant=self.tenant))


def outlook_of(tenant: Tenant) -> Outlook:
    rulebook = schedules.Rulebook([tenant])
    plan = plans.current().filter(pk=tenant.salt_id).first() if tenant.is_approved and tenant.salt_id else None
    return Outlook(tenant, rulebook.schedule(tenant), rulebook.max_age_days(tenant), plan)
