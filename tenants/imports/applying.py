"""Carries out a plan, all or nothing. Revocations wait for the writers' lock, so only the writing is done under it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from audit.actions import audited_action
from audit.actors import Actor
from audit.errors import Conflict
from tenants import permissions
from tenants.actions.batches import Batch
from tenants.actions.requests import add_pending, change_tenant, edit_pending, file_as_batch
from tenants.imports.planning import ImportPlan, plan_import
from tenants.imports.table import Table
from tenants.models import Person, Tenant, TenantRequest
from tenants.models.register import APPROVED
from tenants.queries.policy import PolicyFacts

DEFAULT_REASON = "Imported from a spreadsheet."
MAX_ATTEMPTS = 3

P = TypeVar("P", bound=ImportPlan)


@dataclass(frozen=True)
class Filing:
    """What the records and the signers are told of where the changes come from."""

    title: str
    #: Follows every reason.
    origin: str = ""
    source_url: str = ""

    def reason(self, own: str = "") -> str:
        return f"{own or self.title} {self.origin}".strip()


class NotAsPreviewed(Conflict):
    def __init__(self, plan: ImportPlan) -> None:
        super().__init__("The register has changed since the preview. Nothing was imported. Preview again.")
        self.plan = plan


class _Outdated(Exception):
    """The register has changed since the plan was made."""


def import_table(table: Table, *, actor: Actor, reason: str = "", previewed: str = "") -> ImportPlan:
    """Return the plan, which has been carried out unless it has problems. `previewed` is the digest it must have."""
    filing = Filing(reason or DEFAULT_REASON)
    return carry_out(table, lambda: plan_import(table, actor=actor), actor=actor, filing=filing, previewed=previewed)


def carry_out(
    table: Table,
    make_plan: Callable[[], P],
    *,
    actor: Actor,
    filing: Filing,
    previewed: str = "",
    then: Callable[[P], None] = lambda plan: None,
) -> P:
    """Plan the table and write it, again if the register changed in between. `then` joins the same transaction."""
    for _ in range(MAX_ATTEMPTS):
        state = _state_fingerprint(table)
        plan = make_plan()
        if plan.problems or not plan.writes:
            return plan
        if previewed and previewed != plan.digest:
            raise NotAsPreviewed(plan)
        batch = _batch(plan, actor=actor, filing=filing)
        with suppress(_Outdated):
            _write(plan, state, batch, then, actor=actor, filing=filing)
            return plan
    raise Conflict("These tenants kept changing while the file was checked. Nothing was imported. Try again.")


def _batch(plan: ImportPlan, *, actor: Actor, filing: Filing) -> Batch:
    """Nothing of a pending tenant reaches a gateway or another tenant, so all can be prepared without the lock."""
    steps = [step for step in plan.steps if step.writes and not step.is_approved]
    rows = {row.slug: row for row in plan.table.rows}
    batch = Batch([step.wanted for step in steps], actor=actor, facts=plan.facts)
    for step in steps:
        reason = filing.reason(rows[step.slug].reason)
        if old := step.tenant:
            tenant, request = Tenant(pk=old.pk, slug=old.slug, revision=old.revision), TenantRequest(pk=old.request_pk)
            edit_pending(batch, tenant, request, old.waiting or old.terms, step.wanted, reason=reason)
        else:
            add_pending(batch, Tenant(slug=step.slug), step.wanted, reason=reason)
    batch.prepare()
    return batch


@audited_action(permissions.can_operate)
def _write(plan: P, state: list[Any], batch: Batch, then: Callable[[P], None], *, actor: Actor, filing: Filing) -> None:
    new_emails = [person.email for person in batch.new_people]
    if _state_fingerprint(plan.table) != state or Person.objects.filter(email__in=new_emails).exists():
        raise _Outdated
    batch.save()  # First, because changing an approved tenant can enter people and raise pending tenants' revisions.
    steps, rows = [step for step in plan.steps if step.writes], {row.slug: row for row in plan.table.rows}
    approved = [step for step in steps if step.is_approved]
    tenants = Tenant.objects.in_bulk([step.slug for step in approved], field_name="slug")
    for step in approved:
        row, values = rows[step.slug], step.wanted.values()
        reason = filing.reason(row.reason)
        change_tenant(tenants[step.slug], actor=actor, reason=reason, keep_models=row.keep_models, **values)
    slugs = [step.slug for step in steps]
    plan.filed = file_as_batch(slugs, actor=actor, title=filing.title or filing.origin, source_url=filing.source_url)
    then(plan)


def _state_fingerprint(table: Table) -> list[Any]:
    """All that planning reads, in a form that is quick to fetch and compare. An edit raises the revision."""
    facts = PolicyFacts()
    listed = Tenant.objects.filter(slug__in=[row.slug for row in table.rows])
    sharing = Tenant.objects.filter(status__in=APPROVED, group__isnull=False)
    return [
        list(listed.values_list("slug", "revision")),
        list(listed.filter(status__in=APPROVED).values_list("slug")),
        list(sharing.values_list("slug", "revision")),
        {name: (rule.needs_dedicated, rule.may_share) for name, rule in facts.rules.items()},
        {
            reference: (
                model.pk,
                model.state,
                model.server.isolation,
                model.server.dedicated_to_id,
                model.server.retired_at,
            )
            for reference, model in facts.models.items()
        },
        facts.unfit_owners,
        facts.groups,
    ]
