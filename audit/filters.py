from datetime import date, datetime, time

import django_filters
from django import forms
from django.db.models import QuerySet
from django.utils import timezone

from audit.models import BY_PEOPLE, ChangeRecord
from audit.queries import actions_on_record
from web.templatetags.display import words

DATE = forms.DateInput(attrs={"type": "date"})


class ChangeFilter(django_filters.FilterSet):
    tenant = django_filters.CharFilter(label="Tenant slug", max_length=100)
    actor = django_filters.CharFilter(label="Who", lookup_expr="istartswith", max_length=300)
    action = django_filters.CharFilter(label="Action", method="with_action", max_length=100)
    since = django_filters.DateFilter(label="From", method="from_day", widget=DATE)
    until = django_filters.DateFilter(label="To", method="to_day", widget=DATE)
    by = django_filters.ChoiceFilter(
        label="Made by", choices=[("people", "People")], method="by_people", empty_label="Anyone"
    )

    def with_action(self, changes: QuerySet[ChangeRecord], name: str, text: str) -> QuerySet[ChangeRecord]:
        """The start of an action's name, as `key.rev`, or words of it as pages show them, as `Key revoked`."""
        text = text.lower()
        found = [
            action for action in actions_on_record() if action.startswith(text) or f" {text}" in f" {words(action)}"
        ]
        return changes.filter(action__in=found)

    def by_people(self, changes: QuerySet[ChangeRecord], name: str, choice: str) -> QuerySet[ChangeRecord]:
        return changes.filter(BY_PEOPLE)

    def from_day(self, changes: QuerySet[ChangeRecord], name: str, day: date) -> QuerySet[ChangeRecord]:
        return changes.filter(at__gte=timezone.make_aware(datetime.combine(day, time.min)))

    def to_day(self, changes: QuerySet[ChangeRecord], name: str, day: date) -> QuerySet[ChangeRecord]:
        return changes.filter(at__lte=timezone.make_aware(datetime.combine(day, time.max)))
