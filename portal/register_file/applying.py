"""Carries out a document, all or nothing, through the actions that pages and the import use. It signs nothing."""

from audit.actors import require
from portal.register_file.document import Document
from portal.register_file.drift import ORIGIN
from portal.register_file.planning import RegisterPlan, plan_register
from rotation.actions.schedules import remove_schedule, set_schedule
from rotation.queries.schedules import schedule_at
from tenants.actions.lifecycle import offboard_tenant
from tenants.actions.servers import change_model
from tenants.actions.signing import withdraw
from tenants.imports.applying import Filing, carry_out
from tenants.models import Person, Tenant
from tenants.permissions import can_operate


def apply_register(document: Document, *, actor: Person, previewed: str = "") -> RegisterPlan:
    """Return the plan, which has been carried out unless it has faults. `previewed` is the digest it must have."""
    require(actor, can_operate)
    filing = Filing(document.reason, f"{ORIGIN}{document.source_url or 'a file.'}", document.source_url)
    return carry_out(
        document.table,
        lambda: plan_register(document, actor=actor),
        actor=actor,
        filing=filing,
        previewed=previewed,
        then=lambda plan: _write_the_rest(plan, actor=actor, reason=filing.reason()),
    )


def _write_the_rest(plan: RegisterPlan, *, actor: Person, reason: str) -> None:
    for step in plan.schedules:
        schedule = schedule_at("tenant", step.slug)
        if step.after:
            set_schedule(schedule, actor=actor, reason=reason, **step.after)
        elif schedule.pk:
            remove_schedule(schedule, actor=actor, reason=reason)
    for price in plan.prices:
        change_model(price.model, actor=actor, reason=reason, **price.after)
    for tenant in Tenant.objects.filter(slug__in=plan.offboard):
        if not tenant.has_ended:
            (offboard_tenant if tenant.is_approved else withdraw)(tenant, actor=actor, reason=reason)
