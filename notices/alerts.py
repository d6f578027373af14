"""Tells of alerts in tenants' traffic as they are raised and as they clear."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from notices.actions import notify
from notices.queries import people_with, untold
from tenants.models import DutyKind, Person, Role
from tenants.queries.duties import holder_of
from usage.models import Alert

#: An alert that cleared longer ago than this is no longer news, which keeps the search for untold ones short.
NEWS = timedelta(days=2)


def tell_of_alerts() -> None:
    recently_cleared = Q(cleared_at__gt=timezone.now() - NEWS)
    alerts = Alert.objects.select_related("tenant__owner").order_by("raised_at")
    for alert, key in untold(alerts.filter(Q(cleared_at=None) | recently_cleared), "alert", "pk"):
        figures = "".join(f"\n{name}: {value}" for name, value in alert.evidence.items())
        _tell(alert, "alert.raised", key, f"{alert.get_kind_display()} in {alert.tenant.name}", alert.summary + figures)
    for alert, key in untold(alerts.filter(recently_cleared), "cleared", "pk"):
        subject = f"Cleared: {alert.get_kind_display().lower()} in {alert.tenant.name}"
        _tell(alert, "alert.cleared", key, subject, f"Its cause is no longer found. It was: {alert.summary}")


def _tell(alert: Alert, topic: str, key: str, subject: str, body: str) -> None:
    people: list[Person | None] = [alert.tenant.owner]
    if alert.kind not in Alert.BUDGET:
        people.append(holder_of(DutyKind.MONITORING))
    if alert.is_probing:
        people += people_with(Role.SECURITY)
    url = alert.get_absolute_url()
    notify(topic, key=key, subject=subject, body=body, url=url, tenant=alert.tenant, people=filter(None, people))
