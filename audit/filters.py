from datetime import date
from typing import Any

import django_filters
from django import forms
from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.module_loading import import_string
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field

from audit.models import BY_PEOPLE, ChangeRecord
from audit.queries import FIELD_NAMES, actions_on_record, changes_for
from web.moments import MomentFilter, read_span
from web.templatetags.display import words

Changes = QuerySet[ChangeRecord]

_LIMITS = ["rpm", "tpm", "concurrency", "budget"]
#: What people call a field, besides its name.
_FIELDS = {label: [name] for name, label in FIELD_NAMES.items()} | {
    f"{kind}limit{plural}": _LIMITS for kind in ("", "rate ") for plural in ("", "s")
}


@extend_schema_field(OpenApiTypes.INT)
class RecordNumberFilter(django_filters.Filter):
    field_class = forms.IntegerField

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, min_value=0, max_value=2**63 - 1, widget=forms.HiddenInput, **options)


class ChangeFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="mentioning", max_length=200)
    tenant = django_filters.CharFilter(label="Tenant", method="of_tenant", max_length=200)
    actor = django_filters.CharFilter(label="Who", lookup_expr="istartswith", max_length=300)
    action = django_filters.CharFilter(label="Action or field", method="with_action", max_length=100)
    since = MomentFilter(label="From", method="from_day")
    until = MomentFilter(label="To", method="to_day")
    by = django_filters.ChoiceFilter(
        label="Made by",
        choices=[("people", "People"), ("saltern", "Saltern, on its own"), ("all", "Anyone")],
        method="made_by",
    )
    request_id = django_filters.CharFilter(label="Request id", max_length=64, widget=forms.HiddenInput)
    cause = RecordNumberFilter(label="The steps that followed from this record")
    after = RecordNumberFilter(label="The records after this number, oldest first", method="following")

    def mentioning(self, changes: Changes, name: str, text: str) -> Changes:
        said = Q(subject__icontains=text) | Q(reason__icontains=text)
        return changes.filter(said | self._tenant_named(text) | self._action_named(text))

    def of_tenant(self, changes: Changes, name: str, text: str) -> Changes:
        return changes.filter(self._tenant_named(text))

    def with_action(self, changes: Changes, name: str, text: str) -> Changes:
        return changes.filter(self._action_named(text))

    def from_day(self, changes: Changes, name: str, day: date | str) -> Changes:
        return changes.filter(at__gte=read_span(str(day))[0])

    def to_day(self, changes: Changes, name: str, day: date | str) -> Changes:
        """To the end of the day, or of the minute or second that is named with it."""
        return changes.filter(at__lte=read_span(str(day))[1])

    def made_by(self, changes: Changes, name: str, choice: str) -> Changes:
        if choice != "saltern":
            return changes.filter(BY_PEOPLE) if choice == "people" else changes
        if self.request is None or self.request.user.sees_all:
            return changes.filter(~BY_PEOPLE, cause=None)
        # A step has nothing to be folded under if its cause is another tenant's record.
        return changes.filter(~BY_PEOPLE, ~Exists(changes_for(self.request.user).filter(number=OuterRef("cause"))))

    def following(self, changes: Changes, name: str, number: int) -> Changes:
        """Records commit in the order of their numbers, so whoever follows them misses none."""
        return changes.filter(number__gt=number).order_by("number")

    def _tenant_named(self, text: str) -> Q:
        if self.request is None:
            return Q(tenant=text.lower())
        return Q(tenant__in=import_string(settings.TENANT_LOOKUP)(self.request.user, text))

    def _action_named(self, text: str) -> Q:
        """The start of an action's name, as `key.rev`, or its words, as `Key revoked`; or a field that was changed."""
        text = " ".join(text.lower().split())
        found = [name for name in actions_on_record() if name.startswith(text) or f" {text}" in f" {words(name)}"]
        # An action's name is not also tried as a field's.
        fields = set(_FIELDS.get(text) or ([] if found else [text.replace(" ", "_")]))
        fields -= self.request.user.hidden_fields if self.request else set()
        return Q(action__in=found) | Q(before__has_any_keys=sorted(fields)) if fields else Q(action__in=found)
