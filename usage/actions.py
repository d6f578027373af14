"""Raising, acknowledging and clearing alerts."""

from dataclasses import dataclass

from django.utils import timezone

from audit.actions import audited_action, record, update
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from tenants.models import Person, Tenant
from tenants.permissions import can_administer, can_maintain
from usage.announcements import announce_alerts
from usage.models import Alert


@dataclass(frozen=True)
class AlertFinding:
    kind: Alert.Kind
    summary: str
    evidence: dict[str, str]
    baseline: float | None = None


def can_acknowledge(person: Person, alert: Alert) -> bool:
    """Only an operator or a security owner can acknowledge signs of probing. Others, the owner or a maintainer can."""
    return can_administer(person) if alert.is_probing else can_maintain(person, alert.tenant)


@audited_action(only_saltern)
def raise_alert(tenant: Tenant, finding: AlertFinding, *, actor: Actor) -> Alert:
    """While one of this kind is open, that one is given and nothing changes."""
    found = {"summary": finding.summary, "evidence": finding.evidence, "baseline": finding.baseline}
    alert, is_new = Alert.objects.get_or_create(tenant=tenant, kind=finding.kind, cleared_at=None, defaults=found)
    if is_new:
        record(actor, "alert.raised", alert, after=finding.evidence, reason=finding.summary)
        announce_alerts(pk=alert.pk)
    return alert


@audited_action(can_acknowledge)
def acknowledge_alert(alert: Alert, *, actor: Actor, reason: str) -> None:
    """Mark it as being handled. It leaves the overview, and stays open until its cause has gone."""
    if alert.acknowledged_at:
        raise Conflict(f"{alert.acknowledged_by} has already acknowledged this alert.")
    update(alert, acknowledged_at=timezone.now(), acknowledged_by=actor.actor_name, acknowledgement=reason)
    # A note on signs of probing may name the tenant that was probed, and is no business of the one under suspicion.
    record(actor, "alert.acknowledged", alert, reason=reason, tenant="" if alert.is_probing else None)


@audited_action(only_saltern)
def clear_alert(alert: Alert, *, actor: Actor) -> None:
    if Alert.objects.filter(pk=alert.pk, cleared_at=None).update(cleared_at=timezone.now()):
        record(actor, "alert.cleared", alert)
        announce_alerts(pk=alert.pk)
