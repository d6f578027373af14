from typing import Any

from django import forms
from django.conf import settings
from django.urls import reverse
from rest_framework import serializers

from audit.actors import require
from tenants.actions import tokens
from tenants.models import ApiToken, Person
from tenants.operations.credentials import IssueInput, expiry_field
from tenants.queries.people import people_for
from tenants.queries.tokens import longest_life, tokens_for
from web.operations import Operation, SecretOperation

LIFETIMES = {1: "In a day", 7: "In 7 days", 30: "In 30 days", 90: "In 90 days", 365: "In 365 days"}


class TokenInput(IssueInput):
    expires_at = serializers.DateTimeField(
        help_text="Within 90 days for a person or 365 for automation, and no later than the calling token's own expiry."
    )


class IssueToken(SecretOperation):
    """The token can do all that its account can. You will see it once: Saltern keeps only its digest."""

    action = tokens.issue_token
    input = TokenInput
    queryset = people_for
    title, submit = "Issue an API token for {subject}", "Issue token"

    def __init__(self, request: Any, **url: Any) -> None:
        super().__init__(request, **url)
        self.subject = self.subject or self.user
        require(self.user, tokens.can_issue_token, self.subject)

    def perform(self, **values: Any) -> Any:
        return super().perform(through=getattr(self.request, "auth", None), **values)

    def prepare_form(self, form: forms.Form) -> None:
        allowed = {days: label for days, label in LIFETIMES.items() if days <= longest_life(self.subject).days}
        form.fields["expires_at"] = expiry_field(allowed, initial=30)

    def back_url(self) -> str:
        return _list_url(self.user, self.subject)

    def secret_context(self, made: ApiToken, secret: str) -> dict[str, Any]:
        return {
            "title": f"API token {made}",
            "example": f"curl {settings.PORTAL_URL}{reverse('api:me')} \\\n  -H 'Authorization: Bearer {secret}'",
            "if_lost": {
                "label": "Revoke it, then issue another",
                "url": reverse("tenants:revoke-token", args=[made.pk]),
            },
        }


class RevokeToken(Operation):
    """Whatever uses this token stops working at once. This cannot be undone."""

    action = tokens.revoke_token
    queryset = tokens_for
    title, submit, danger = "Revoke the API token “{subject}” of {subject.owner}", "Revoke token", True
    done = "The token {subject} is revoked."

    def back_url(self) -> str:
        return _list_url(self.user, self.subject.owner)


def _list_url(viewer: Person, holder: Person | None) -> str:
    return holder.get_absolute_url() if holder and holder != viewer else reverse("tenants:tokens")
