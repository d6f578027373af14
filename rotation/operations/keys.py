from django import forms
from rest_framework import serializers

from rotation.actions import keys
from rotation.models.keys import MAX_DAYS, MAX_GRACE_HOURS
from rotation.queries.keys import deliveries_for
from tenants.operations.keys import Narrowing, offer_models
from tenants.queries.register import tenants_for
from web.api import Input
from web.operations import Operation


class KeyDeliveryInput(Input, Narrowing):
    name = serializers.SlugField(max_length=50, help_text="What will use it. This is the last part of the Vault path.")
    every_days = serializers.IntegerField(
        min_value=1, max_value=MAX_DAYS, default=30, initial=30, label="Days between keys"
    )
    grace_hours = serializers.IntegerField(
        min_value=1,
        max_value=MAX_GRACE_HOURS,
        default=24,
        initial=24,
        label="Grace period in hours",
        help_text="How long the old key keeps working. Your workload must read Vault again within this time.",
    )


class DeliverKey(Operation):
    """Saltern writes a key to Vault for your workload to read, and replaces it on a schedule. Nobody is shown it."""

    action = keys.add_delivery
    input = KeyDeliveryInput
    queryset = tenants_for
    title, submit = "Deliver a key of {subject.name} to Vault", "Deliver key"
    done = "The first key goes to Vault once the tenant is live and every gateway accepts it."
    template = "rotation/key_delivery_form.html"
    back, back_with = "tenants:keys", "{subject.slug}"

    def prepare_form(self, form: forms.Form) -> None:
        offer_models(form, self.subject)


class RenewDelivery(Operation):
    """Deliver the next key now. The present one ends after the grace period: revoke it if it has leaked."""

    action = keys.renew_delivery
    queryset = deliveries_for
    title, submit = "Replace the delivered key “{subject}”", "Replace now"
    done = "The next key is on its way to Vault."


class StopDelivery(Operation):
    """No more keys are delivered, and the present one is revoked. Whatever uses it stops working."""

    action = keys.stop_delivery
    queryset = deliveries_for
    title, submit, danger = "Stop delivering the key “{subject}” of {subject.tenant.name}", "Stop and revoke", True
    done = "The key {subject} is revoked, and no longer delivered."
