from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone

from audit.filters import DATE
from evidence.actions.statements import LONGEST_TERM, NOTE_LENGTH, USUAL_TERM
from tenants.models import Person

USUAL_PERIOD = timedelta(days=90)


class StatementForm(forms.Form):
    note = forms.CharField(
        label="What you rely on",
        max_length=NOTE_LENGTH,
        widget=forms.Textarea(attrs={"rows": 3}),
        help_text="What you looked at, and where an auditor finds it. Put no secret here.",
    )
    expires_at = forms.DateTimeField(
        label="Expires on",
        widget=forms.DateInput(attrs={"type": "date"}),
        initial=lambda: str(timezone.localdate() + USUAL_TERM),
        help_text=f"At the start of that day, and within {LONGEST_TERM.days} days.",
    )


class PackForm(forms.Form):
    since = forms.DateField(label="First day", widget=DATE, initial=lambda: str(timezone.localdate() - USUAL_PERIOD))
    until = forms.DateField(label="Last day", widget=DATE, initial=lambda: str(timezone.localdate()))
    tenant = forms.CharField(
        label="Tenant slug",
        max_length=50,
        required=False,
        help_text="Leave it empty for all tenants. A pack of one tenant names no other.",
    )

    def __init__(self, data: Any, viewer: Person) -> None:
        super().__init__(data)
        if not viewer.sees_all:
            own = list(viewer.owned_tenants.values_list("slug", "name"))
            self.fields["tenant"] = forms.CharField(max_length=50, widget=forms.Select(choices=own))
