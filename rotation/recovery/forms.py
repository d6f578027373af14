from django import forms

from web.forms import ReasonField

EVERY_KEY = "Also revoke every key from the backup, and replace every salt"
EVERY_TOKEN = "Also revoke every API token from the backup, and every gateway token that is not in use"  # noqa: S105


class ReconcileForm(forms.Form):
    revision = forms.CharField(widget=forms.HiddenInput, max_length=64)
    every_key = forms.BooleanField(label=EVERY_KEY, required=False)
    every_token = forms.BooleanField(
        label=EVERY_TOKEN,
        required=False,
        help_text="Choose these if something may have been revoked later than Vault and the replicas remember.",
    )
    reason = ReasonField(help_text="Which backup was restored, and why. Kept in the change record.")
