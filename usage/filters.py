import django_filters
from django.db.models import Q, QuerySet

from usage.models import Alert

STATES = {
    "open": Q(cleared_at=None),
    "firing": Q(cleared_at=None, acknowledged_at=None),
    "acknowledged": Q(cleared_at=None, acknowledged_at__isnull=False),
    "cleared": Q(cleared_at__isnull=False),
}


class AlertFilter(django_filters.FilterSet):
    tenant = django_filters.CharFilter("tenant__slug", label="Tenant slug")
    kind = django_filters.ChoiceFilter(choices=Alert.Kind.choices)
    state = django_filters.ChoiceFilter(
        choices=[(state, state.capitalize()) for state in STATES], method="in_state", label="State"
    )

    class Meta:
        model = Alert
        fields = ()

    def in_state(self, alerts: QuerySet[Alert], name: str, state: str) -> QuerySet[Alert]:
        return alerts.filter(STATES[state])
