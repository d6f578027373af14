from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone

from tenants.forms.terms import LimitsForm
from tenants.models import Tenant
from web.forms import ReasonField

LIFETIMES = [(30, "In 30 days"), (90, "In 90 days"), (365, "In a year"), ("", "Never")]
GRACE_HOURS = [(0, "None: stop it now"), (1, "1 hour"), (24, "1 day"), (168, "7 days"), (720, "30 days")]


class IssueForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What will use it, so that you know later what to revoke.")
    expires_at = forms.TypedChoiceField(
        label="Expires",
        choices=LIFETIMES,
        initial=365,
        required=False,
        empty_value=None,
        coerce=lambda days: timezone.now() + timedelta(days=int(days)),
    )


class KeyForm(LimitsForm, IssueForm):
    models = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, help_text="Tick none to follow the tenant's allowlist."
    )

    def __init__(self, data: Any, tenant: Tenant) -> None:
        super().__init__(data)
        self.fields["models"].choices = [(model.name, model.name) for model in tenant.allowlist.all()]  # type: ignore[attr-defined]


class ReplaceForm(forms.Form):
    grace = forms.TypedChoiceField(
        label="Grace period",
        choices=GRACE_HOURS,
        initial=24,
        coerce=lambda hours: timedelta(hours=int(hours)),
        help_text="How long the old one keeps working beside the new one.",
    )
    reason = ReasonField()
