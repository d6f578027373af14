from typing import Any

from django import forms
from django.urls import reverse
from rest_framework import serializers

from tenants.actions import keys
from tenants.models import Key, Tenant
from tenants.operations.credentials import IssueInput, Replacement, expiry_field
from tenants.operations.terms import LimitFields
from tenants.queries.catalogue import first_to_try
from tenants.queries.register import keys_for, tenants_for
from tenants.rollout.queries import gateway_url
from tenants.snippets import curl
from web.forms import checkboxes
from web.operations import Operation, SecretOperation


class Narrowing(LimitFields):
    models = serializers.ListField(
        child=serializers.CharField(max_length=200),
        max_length=200,
        required=False,
        help_text="With none, the key follows the tenant's allowlist.",
    )


class KeyInput(IssueInput, Narrowing):
    pass


def offer_models(form: forms.Form, tenant: Tenant) -> None:
    names = {model.name: model.name for model in tenant.allowlist.all()}
    form.fields["models"] = checkboxes(form.fields["models"], names)


class ShowsKey(SecretOperation):
    def secret_context(self, made: Key, secret: str) -> dict[str, Any]:
        allowed = [m for m in made.tenant.allowlist.all() if not made.only_models or m.name in made.only_models]
        model = first_to_try(allowed)
        command = curl(gateway_url(), model.name if model else "", model.open_routes if model else (), secret)
        return {
            "title": f"Key {made}",
            "example": command,
            "more": {
                "label": "Snippets for SDKs and coding agents",
                "url": reverse("tenants:connect", args=[made.tenant.slug]),
            },
            "note": "" if made.tenant.status == "live" else f"It will work once {made.tenant.name} is live.",
            "if_lost": {"label": "Replace the new key", "url": reverse("tenants:replace-key", args=[made.pk])},
        }


class IssueKey(ShowsKey):
    """Issue a key, as the tenant's owner or a maintainer. You will see it once: Saltern keeps only its digest."""

    action = keys.issue_key
    input = KeyInput
    queryset = tenants_for
    title, submit = "Issue a key for {subject.name}", "Issue key"
    intro = "You will see the key once: Saltern keeps only its digest."
    template = "tenants/key_form.html"
    back, back_with = "tenants:keys", "{subject.slug}"

    def prepare_form(self, form: forms.Form) -> None:
        form.fields["expires_at"] = expiry_field()
        offer_models(form, self.subject)


class KeyOperation(Operation):
    queryset = keys_for
    back, back_with = "tenants:keys", "{subject.tenant.slug}"


class ReplaceKey(ShowsKey, Replacement, KeyOperation):
    """Issue a new key that takes over this one's models, limits and spend. Both work until the grace period ends."""

    action = keys.replace_key
    title, submit = "Replace the key “{subject}”", "Replace key"


class RevokeKey(KeyOperation):
    """Whatever uses this key stops working. This cannot be undone."""

    action = keys.revoke_key
    title, submit, danger = "Revoke the key “{subject}” of {subject.tenant.name}", "Revoke key", True
    done = "The key {subject} is revoked."
