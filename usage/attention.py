from collections.abc import Iterator

from django.urls import reverse

from tenants.models import Person
from usage import queries
from usage.filters import STATES
from usage.models import Alert
from web.attention import MAX_ITEMS, Item

URGENT = (*Alert.PROBING, Alert.Kind.BUDGET_SPENT, Alert.Kind.REVOKED_KEY)


def waiting_for(viewer: Person) -> Iterator[Item]:
    firing = queries.alerts_for(viewer).filter(STATES["firing"])
    # Apart, so that a flood of lesser alerts cannot push signs of probing off the page.
    for alert in [*firing.filter(kind__in=URGENT)[:MAX_ITEMS], *firing.exclude(kind__in=URGENT)[:MAX_ITEMS]]:
        url = alert.get_absolute_url()
        yield Item("Alert", str(alert), alert.summary, alert.raised_at, "Inspect", url, urgent=alert.kind in URGENT)
    if viewer.sees_all and (lapse := queries.alerting_problem()):
        yield Item("Alert", "Traffic is not being monitored", lapse, None, "Inspect", reverse("usage:alerts"))
