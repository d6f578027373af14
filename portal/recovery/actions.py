from collections import defaultdict
from dataclasses import asdict

from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from audit.actions import audited_transaction, record
from audit.actors import System, require
from audit.errors import Conflict, Unavailable
from audit.models import ChangeRecord
from gateway.vault import VaultError
from notices.actions import notify
from notices.queries import people_with
from portal.recovery import journal
from portal.recovery.evidence import Evidence, gather
from portal.recovery.facts import RECONCILED
from portal.recovery.models import Reconciliation
from portal.recovery.plan import RecoveryPlan, plan_for, urgent_steps
from portal.recovery.steps import PRECAUTION, Loss
from portal.recovery.steps.probes import withdraw_probes
from tenants.models import Person, Role, Tenant
from tenants.permissions import can_secure
from tenants.rollout.history import ACTOR
from tenants.rollout.models import Divergence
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
    false_alarm: bool = False,
    own_session: str = "",
) -> Reconciliation:
    """Reapply the lost history's revocations, and only then let gateways accept the new history.

    With `false_alarm` no history was lost: a replica came with config from elsewhere, and nothing is taken away.
    """
    require(actor, can_reconcile)
    if false_alarm and (every_key or every_token):
        raise ValidationError({"false_alarm": "A false alarm revokes nothing. Choose either it or the precautions."})
    try:
        journal.copy_lost_history()
    except VaultError as error:
        raise Unavailable(f"Reconciling needs Vault's journal, which could not be read. {error}") from None
    reapply_revocations()
    if false_alarm:
        return _dismiss(reason, revision, actor=actor)
    return _reconcile(reason, revision, every_key, every_token, own_session, actor=actor)


@audited_transaction
def reapply_revocations() -> None:
    """Withdraw the tokens, roles and webhooks that Vault's journal shows the restore to have brought back."""
    if evidence := gather():
        for step in urgent_steps(evidence):
            step.run(actor=ACTOR, reason=WITHDRAWN)


@audited_transaction
def _reconcile(
    reason: str, revision: str, every_key: bool, every_token: bool, own_session: str, *, actor: Person
) -> Reconciliation:
    evidence = _as_shown(actor, revision)
    if evidence.awaited:
        raise Conflict(f"{evidence.awaited[0]} has not yet sent the config that it holds. Try again in a few seconds.")
    plan = plan_for(evidence, every_key=every_key, every_token=every_token)
    lost_until = evidence.journal_ends_at or evidence.noticed_at
    backup_end = ChangeRecord.objects.filter(at__lte=lost_until).values_list("number", flat=True).first() or 0
    reconciler = System(f"restore reconciled by {actor}")
    for step in plan.steps:
        why = WITHDRAWN if step.source != PRECAUTION else "A precaution after the database was restored."
        step.run(actor=reconciler, reason=why)
    # Sessions that were ended after the backup are back, and nothing records which.
    Session.objects.exclude(pk=own_session).delete()

    after = {
        "backup_end": backup_end,
        "lost_until": lost_until,
        "steps": len(plan.steps),
        "left_to_redo": len(plan.losses),
        "unheard": evidence.unheard,
    }
    change = _unfreeze(actor, RECONCILED, reason, after)
    withdraw_probes(evidence, change, actor=reconciler)
    gaps = [Loss("Gap", "Unknown changes", warning) for warning in plan.warnings]
    reconciliation = Reconciliation.objects.create(
        change=change,
        noticed_at=evidence.noticed_at,
        journal_end=evidence.journal_end,
        steps=[{name: getattr(step, name) for name in SHOWN_FIELDS} for step in plan.steps],
        losses=[asdict(loss) for loss in (*gaps, *plan.losses)],
        unheard=[replica.name for replica in evidence.unheard],
    )
    _notify_reconciled(reconciliation, plan)
    return reconciliation


@audited_transaction
def _dismiss(reason: str, revision: str, *, actor: Person) -> Reconciliation:
    """Config from another installation lacks every tenant of this one, so believing it would offboard them all."""
    evidence = _as_shown(actor, revision)
    if evidence.vault_is_witness:
        raise Conflict("Vault also has changes that the database lacks, so this is no false alarm. Reconcile it.")
    witnesses = [witness.name for witness in evidence.witnesses]
    change = _unfreeze(actor, "restore.dismissed", reason, {"disbelieved": witnesses})
    notify(
        "restore.dismissed",
        key=f"dismissed:{change.digest}",
        subject="The alarm about a restored database was dismissed, and config is no longer frozen",
        body=f"{change.actor} dismissed what {', '.join(witnesses)} reported. Reason: {reason}",
        url=reverse("recovery:restore"),
        people=people_with(Role.SECURITY, Role.OPERATOR, Role.AUDITOR),
    )
    return Reconciliation.objects.create(
        change=change, noticed_at=evidence.noticed_at, journal_end=0, steps=[], losses=[], unheard=[]
    )


def _as_shown(actor: Person, revision: str) -> Evidence:
    require(actor, can_reconcile)
    if (evidence := gather()) is None:
        raise Conflict("There is nothing to reconcile: the database holds all that Vault and the gateways remember.")
    if revision and revision != plan_for(evidence).revision:
        raise Conflict("The steps have changed since you loaded them. Nothing was reconciled. Review them again.")
    return evidence


def _unfreeze(actor: Person, action: str, reason: str, details: dict[str, object]) -> ChangeRecord:
    lost = list(open_divergences())
    Divergence.objects.filter(pk__in=[divergence.pk for divergence in lost]).update(reconciled_at=timezone.now())
    versions = [f"{divergence.number}-{divergence.digest}" for divergence in lost]
    return record(actor, action, lost[0], after={"lost_versions": versions, **details}, reason=reason)


def _notify_reconciled(reconciliation: Reconciliation, plan: RecoveryPlan) -> None:
    key = f"reconciled:{reconciliation.change.digest}"
    notify(
        "restore.reconciled",
        key=key,
        subject="The restored database is reconciled, and config is no longer frozen",
        body=f"{reconciliation.change.actor} reconciled it. Steps taken: {len(plan.steps)}. "
        f"Lost changes to redo: {len(plan.losses)}.",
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
