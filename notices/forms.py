from django import forms

from notices.models import TOPICS
from notices.webhooks import ADDRESS_LENGTH
from tenants.models import Tenant


class WebhookForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What it is known by here, such as the name of the channel.")
    address = forms.CharField(
        max_length=ADDRESS_LENGTH,
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        help_text="An https:// address, such as that of a Slack incoming webhook. It goes to Vault, and is never "
        "shown again.",
    )
    tenant = forms.ModelChoiceField(
        Tenant.objects.all(),
        to_field_name="slug",
        label="Tenant slug",
        required=False,
        widget=forms.TextInput,
        help_text="With one, it gets that tenant's notices alone. Without, it gets those of every tenant.",
        error_messages={"invalid_choice": "No tenant has that slug."},
    )
    topics = forms.MultipleChoiceField(
        choices=list(TOPICS.items()),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Choose none to get them all.",
    )
