from datetime import timedelta
from typing import Any

import django_filters
from django import forms
from django.utils import timezone

from isolation.actions.routes import LONGEST_EXCEPTION
from isolation.models import CheckRun, Result, Trigger
from isolation.models.releases import CHECKLIST
from isolation.models.runs import CHECKS, OUTCOMES
from tenants.models import Server
from web.forms import ReasonField


class RunForm(forms.Form):
    server = forms.ModelChoiceField(
        Server.objects.filter(retired_at=None), to_field_name="name", required=False, empty_label="All servers"
    )
    deep = forms.BooleanField(
        label="Measure timing too",
        required=False,
        help_text="Finds a cache that the server does not count. It takes 300 more requests for each route.",
    )
    reason = ReasonField(required=False)


class ExceptionForm(forms.Form):
    days = forms.IntegerField(label="Lasts for (days)", min_value=1, max_value=LONGEST_EXCEPTION.days, initial=14)
    reason = ReasonField(help_text="Why the risk is acceptable. Auditors read this.")

    def clean(self) -> dict[str, Any]:
        days = self.cleaned_data.pop("days", 0)
        return self.cleaned_data | {"expires_at": timezone.now() + timedelta(days=days)}


class ReviewForm(forms.Form):
    confirmed = forms.MultipleChoiceField(
        label="I have read the release notes, and confirm",
        choices=[(item, f"{item.capitalize()}. {text}") for item, text in CHECKLIST.items()],
        widget=forms.CheckboxSelectMultiple,
    )
    notes = ReasonField(required=False)


class RunFilter(django_filters.FilterSet):
    status = django_filters.ChoiceFilter(choices=CheckRun.Status.choices, empty_label="Any", label="Status")
    trigger = django_filters.ChoiceFilter(choices=Trigger.choices, empty_label="Any", label="Why")
    server = django_filters.CharFilter("vllm_versions", "has_key", label="Server")

    class Meta:
        model = CheckRun
        fields = ()


class ResultFilter(django_filters.FilterSet):
    outcome = django_filters.ChoiceFilter(choices=OUTCOMES, empty_label="Any", label="Outcome")
    check = django_filters.ChoiceFilter("kind", choices=CHECKS, empty_label="Any", label="Check")
    tenant = django_filters.CharFilter("tenant__slug", label="Tenant")

    class Meta:
        model = Result
        fields = ()
