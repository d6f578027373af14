from collections import defaultdict
from dataclasses import asdict

from django.contrib.sessions.models import Session
from django.urls import reverse
from django.utils import timezone

from audit.actions import audited_transaction, record
from audit.actors import System, require
from audit.errors import Conflict, Unavailable
from gateway.vault import VaultError
from rotation.notices.actions import notify
from rotation.notices.queries import people_with
from rotation.recovery import journal
from rotation.recovery.evidence import gather
from rotation.recovery.models import Reconciliation
from rotation.recovery.plan import Plan, plan_for, urgent_steps
from rotation.recovery.steps import PRECAUTION
from tenants.models import Person, Role, Tenant
from tenants.permissions import can_secure
from tenants.rollout.history import ACTOR
from tenants.rollout.queries import open_divergences

WITHDRAWN = "It was withdrawn after the backup that the database was restored from."
SHOWN_FIELDS = ("kind", "subject", "change", "source")


def can_reconcile(person: Person) -> bool:
    """Only a security owner can reconcile a restored database, and not through an automation account."""
    return can_secure(person) and not person.is_automation


def reconcile(
    *,
    actor: Person,
    reason: str,
    revision: str = "",
    every_key: bool = False,
    every_token: bool = False,
    own_session: str = "",
) -> Reconciliation:
    """Take away again what the lost history took away, and only then let gateways accept the new one."""
    require(actor, can_reconcile)
    try:
        journal.consult()
    except VaultError as error:
        raise Unavailable(f"Vault knows what was revoked, so nothing can be reconciled without it. {error}") from None
    close_doors()
    return _reconcile(actor, reason, revision, every_key, every_token, own_session)


@audited_transaction
def close_doors() -> None:
    """Withdraw the tokens, roles and webhooks that Vault's journal shows the restore to have brought back."""
    if evidence := gather():
        for step in urgent_steps(evidence):
            step.run(actor=ACTOR, reason=WITHDRAWN)


@audited_transaction
def _reconcile(
    actor: Person, reason: str, revision: str, every_key: bool, every_token: bool, own_session: str
) -> Reconciliation:
    # The backup may be all that still makes this person a security owner.
    actor.refresh_from_db()
    require(actor, can_reconcile)
    if (evidence := gather()) is None:
        raise Conflict("There is nothing to reconcile: the database holds all that Vault and the gateways remember.")
    if evidence.awaited:
        raise Conflict(f"{evidence.awaited[0]} has not yet sent the config that it holds. Try again in a few seconds.")
    if revision and revision != plan_for(evidence).revision:
        raise Conflict("More has become known since you looked. Nothing was reconciled. Look at the steps again.")
    plan = plan_for(evidence, every_key=every_key, every_token=every_token)
    for step in plan.steps:
        why = WITHDRAWN if step.source != PRECAUTION else "A precaution after the database was restored."
        step.run(actor=System(f"restore reconciled by {actor}"), reason=why)
    # Sessions that were ended after the backup are back, and nothing records which.
    Session.objects.exclude(pk=own_session).delete()

    lost = list(open_divergences())
    open_divergences().update(reconciled_at=timezone.now())
    after = {
        "lost_versions": [f"{divergence.number}-{divergence.digest}" for divergence in lost],
        "steps": len(plan.steps),
        "left_to_redo": len(plan.losses),
        "unheard": evidence.unheard,
    }
    reconciliation = Reconciliation.objects.create(
        change=record(actor, "restore.reconciled", lost[0], after=after, reason=reason),
        noticed_at=evidence.noticed_at,
        journal_end=evidence.journal_end,
        steps=[{name: getattr(step, name) for name in SHOWN_FIELDS} for step in plan.steps],
        losses=[asdict(loss) for loss in plan.losses],
        unheard=[replica.name for replica in evidence.unheard],
    )
    _tell(reconciliation, plan)
    return reconciliation


def _tell(reconciliation: Reconciliation, plan: Plan) -> None:
    key = f"reconciled:{reconciliation.change.digest}"
    notify(
        "restore.reconciled",
        key=key,
        subject="The restored database is reconciled, and config flows again",
        body=f"{reconciliation.change.actor} reconciled it. Steps taken: {len(plan.steps)}. "
        f"Left for people to do again: {len(plan.losses)}.",
        url=reverse("recovery:restore"),
        people=people_with(Role.SECURITY, Role.OPERATOR, Role.AUDITOR),
    )
    lines = defaultdict(list)
    for step in plan.steps:
        # What changed in the terms can name other tenants, so owners read it in their own change records.
        lines[step.tenant].append(f"{step.kind} {step.subject}: {step.change.partition(':')[0]}.")
    for loss in plan.losses:
        lines[loss.tenant].append(loss.remedy)
    for tenant in Tenant.objects.filter(slug__in=lines).select_related("owner"):
        notify(
            "restore.tenant_affected",
            key=f"{key}:{tenant.slug}",
            subject=f"{tenant.name} was affected by a restore of Saltern's database",
            body="\n".join(lines[tenant.slug]),
            url=tenant.get_absolute_url(),
            tenant=tenant,
            people=[tenant.owner],
        )
