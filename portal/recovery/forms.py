from typing import Any

from django import forms

from portal.recovery.plan import RecoveryPlan
from web.forms import ReasonField

EVERY_KEY = "Also revoke every key from the backup, and replace every salt"
EVERY_TOKEN = "Also revoke every API token from the backup, and every gateway token that is not in use"  # noqa: S105
FALSE_ALARM = "This is a false alarm: nothing was restored, so take none of the steps"


class ReconcileForm(forms.Form):
    revision = forms.CharField(widget=forms.HiddenInput, max_length=64)
    every_key = forms.BooleanField(label=EVERY_KEY, required=False)
    every_token = forms.BooleanField(
        label=EVERY_TOKEN,
        required=False,
        help_text="Choose these if something may have been revoked later than Vault and the replicas remember.",
    )
    false_alarm = forms.BooleanField(
        label=FALSE_ALARM,
        required=False,
        help_text="For a replica that came with another installation's state, or with config from before an earlier "
        "restore. If the database was restored, this brings revoked keys back.",
    )
    reason = ReasonField(help_text="Which backup was restored, and why. Kept in the change record.")

    def __init__(self, data: Any = None, *, plan: RecoveryPlan | None) -> None:
        super().__init__(data, initial={"revision": plan.revision} if plan else None)
        if data is None and plan and plan.evidence.vault_is_witness:
            del self.fields["false_alarm"]
