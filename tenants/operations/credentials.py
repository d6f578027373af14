"""What issuing and replacing have in common for keys, API tokens and gateway tokens."""

from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone
from rest_framework import serializers

from tenants.actions.credentials import LONGEST_GRACE
from web.api import Input, ReasonInput
from web.operations import SecretOperation

LIFETIMES = {30: "In 30 days", 90: "In 90 days", 365: "In a year", "": "Never"}
GRACE_HOURS = {0: "None: stop it now", 1: "1 hour", 24: "1 day", 168: "7 days", 720: "30 days"}
GRACE_HELP = "How long the old one keeps working beside the new one."


class IssueInput(Input):
    name = serializers.CharField(max_length=100, help_text="What will use it, so that you know later what to revoke.")
    expires_at = serializers.DateTimeField(required=False, allow_null=True)


class ReplaceInput(ReasonInput):
    grace_seconds = serializers.IntegerField(
        min_value=0, max_value=int(LONGEST_GRACE.total_seconds()), default=86_400, help_text=GRACE_HELP
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {"reason": attrs["reason"], "grace": timedelta(seconds=attrs["grace_seconds"])}


def expiry_field(lifetimes: dict[Any, str] = LIFETIMES, initial: int = 365) -> forms.Field:
    """A page offers a few lifetimes, in days, where the API takes a time."""
    return forms.TypedChoiceField(
        label="Expires",
        choices=lifetimes,
        initial=initial,
        required="" not in lifetimes,
        empty_value=None,
        coerce=lambda days: timezone.now() + timedelta(days=int(days)),
    )


class Replacement(SecretOperation):
    input = ReplaceInput

    def prepare_form(self, form: forms.Form) -> None:
        grace = forms.TypedChoiceField(
            label="Grace period",
            choices=GRACE_HOURS,
            initial=24,
            coerce=lambda hours: timedelta(hours=int(hours)),
            help_text=GRACE_HELP,
        )
        form.fields = {"grace": grace, "reason": form.fields["reason"]}
