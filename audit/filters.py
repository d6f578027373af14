from datetime import date, datetime, time

import django_filters
from django import forms
from django.db.models import QuerySet
from django.utils import timezone

from audit.models import ChangeRecord

DATE = forms.DateInput(attrs={"type": "date"})


class ChangeFilter(django_filters.FilterSet):
    tenant = django_filters.CharFilter(label="Tenant slug", max_length=100)
    actor = django_filters.CharFilter(label="Who", lookup_expr="istartswith", max_length=300)
    action = django_filters.CharFilter(label="Action", lookup_expr="istartswith", max_length=100)
    since = django_filters.DateFilter(label="From", method="from_day", widget=DATE)
    until = django_filters.DateFilter(label="To", method="to_day", widget=DATE)

    def from_day(self, changes: QuerySet[ChangeRecord], name: str, day: date) -> QuerySet[ChangeRecord]:
        return changes.filter(at__gte=timezone.make_aware(datetime.combine(day, time.min)))

    def to_day(self, changes: QuerySet[ChangeRecord], name: str, day: date) -> QuerySet[ChangeRecord]:
        return changes.filter(at__lte=timezone.make_aware(datetime.combine(day, time.max)))
