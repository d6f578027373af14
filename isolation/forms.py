from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone

from isolation.actions.routes import LONGEST_EXCEPTION
from isolation.models.releases import CHECKLIST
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
