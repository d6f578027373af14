from typing import Any

from django import forms
from django.urls import reverse
from rest_framework import serializers

from notices import actions, queries
from notices.models import TOPICS, Notice, Webhook
from notices.webhooks import ADDRESS_LENGTH
from tenants.models import Tenant
from tenants.permissions import can_administer
from web.api import Input, Named
from web.operations import Operation, SecretOperation


class WebhookInput(Input):
    name = serializers.CharField(max_length=100, help_text="What it is known by here, such as the name of the channel.")
    address = serializers.CharField(
        max_length=ADDRESS_LENGTH,
        help_text="An https:// address, such as one from Slack or Teams. It goes to Vault, and is never shown again.",
        style={"widget": forms.PasswordInput({"autocomplete": "new-password"})},
    )
    tenant = Named(
        "slug",
        Tenant.objects.all(),
        "No tenant has that slug.",
        typed=True,
        label="Tenant slug",
        required=False,
        allow_null=True,
        help_text="With one, it gets that tenant's notices alone. Without, it gets those of every tenant.",
    )
    topics = serializers.ListField(
        child=serializers.ChoiceField(list(TOPICS.items())),
        max_length=len(TOPICS),
        required=False,
        help_text="Choose none to get them all.",
    )
    changes_after = serializers.IntegerField(
        min_value=0,
        max_value=2**63 - 1,
        required=False,
        allow_null=True,
        label="For a SIEM: send the change records after number",
        help_text="It then gets every change record in order, and no notices. 0 starts with the first record.",
    )


class Retry(Operation):
    """Try at once the deliveries that have failed. Fix the cause first. Those that were given up get a full set of new
    attempts."""

    input = None
    permission = can_administer
    queryset = Notice.objects.all()
    title, submit = "Retry the failed deliveries", "Try now"
    done = "The deliveries are being tried again."
    template = "notices/retry.html"

    def perform(self, **values: Any) -> dict[str, int]:
        return {"deliveries": actions.retry(self.subject, actor=self.user)}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"outages": [] if self.subject else queries.outages()}

    def back_url(self) -> str:
        return super().back_url() if self.subject else reverse("notices:outbox")


class ChannelOperation(Operation):
    permission = can_administer
    queryset = queries.webhooks_in_use()
    back = "notices:channels"


class SendTest(ChannelOperation):
    """Send a test notice to one webhook, or without one by mail to whoever asks."""

    input = None
    submit, intro = "Send test", "The notice then shows whether it was delivered."

    def perform(self, **values: Any) -> Notice:
        return actions.send_test(self.subject, actor=self.user)

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"title": f"Send a test to {self.subject or self.user}"}


class AddWebhook(SecretOperation, ChannelOperation):
    """Whoever reads at this address sees the notices or records that it takes. They never hold a salt or a key."""

    action = actions.add_webhook
    input = WebhookInput
    title, submit = "Add a webhook", "Add webhook"
    # The usual page says that only a digest is kept, but the worker needs this secret itself.
    secret_template = "notices/secret.html"  # noqa: S105

    def secret_context(self, made: Webhook, secret: str) -> dict[str, Any]:
        remove = reverse("notices:remove-webhook", args=[made.pk])
        return {
            "title": f"Signing secret of {made}",
            "if_lost": {"label": "Remove it, then add it again", "url": remove},
        }


class RemoveWebhook(ChannelOperation):
    """What has not reached the webhook yet is cancelled, and its address and secret are destroyed."""

    action = actions.remove_webhook
    title, submit, danger = "Remove the webhook “{subject}”", "Remove webhook", True
    done = "The webhook {subject} is removed."
