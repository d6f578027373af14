"""Notices of alerts as they are raised and as they clear."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from notices.actions import notify
from notices.queries import people_with, unannounced
from tenants.models import DutyKind, Person, Role
from tenants.queries.duties import holder_of
from usage.models import Alert

#: An alert that cleared longer ago than this gets no notice.
MAX_AGE = timedelta(days=2)


def announce_alerts(**filters: object) -> None:
    recently_cleared = Q(cleared_at__gt=timezone.now() - MAX_AGE)
    alerts = Alert.objects.filter(**filters).select_related("tenant__owner").order_by("raised_at")
    for alert, key in unannounced(alerts.filter(Q(cleared_at=None) | recently_cleared), "alert", "pk"):
        figures = "".join(f"\n{name}: {value}" for name, value in alert.evidence.items())
        subject = f"{alert.get_kind_display()} in {alert.tenant.name}"
        _notify(alert, "alert.raised", key, subject, alert.summary + figures)
    # An alert about a revoked key also clears when one about another key takes its place.
    for alert, key in unannounced(
        alerts.filter(recently_cleared).exclude(kind=Alert.Kind.REVOKED_KEY), "cleared", "pk"
    ):
        subject = f"Cleared: {alert.get_kind_display().lower()} in {alert.tenant.name}"
        _notify(alert, "alert.cleared", key, subject, f"The condition has ended. It was: {alert.summary}")


def _notify(alert: Alert, topic: str, key: str, subject: str, body: str) -> None:
    people: list[Person | None] = [alert.tenant.owner]
    if alert.kind not in Alert.BUDGET:
        people.append(holder_of(DutyKind.MONITORING))
    if alert.is_probing or alert.kind == Alert.Kind.REVOKED_KEY:
        people += people_with(Role.SECURITY)
    url = alert.get_absolute_url()
    notify(topic, key=key, subject=subject, body=body, url=url, tenant=alert.tenant, people=filter(None, people))
