from typing import Any

from django import forms
from rest_framework import serializers

from portal.recovery import actions, queries
from tenants.models import Person
from web.api import Input, reason_field
from web.operations import Operation

#: The page lists no more than this of anything. The REST API gives it all.
MAX_ROWS = 500


class ReconcileInput(Input):
    revision = serializers.CharField(
        required=False,
        max_length=64,
        help_text="Of the plan. A stale one gets 409.",
        style={"widget": forms.HiddenInput},
    )
    every_key = serializers.BooleanField(
        label="Revoke all keys",
        required=False,
        help_text="Also revoke every key from the backup, and replace every salt.",
    )
    every_token = serializers.BooleanField(
        label="Revoke all tokens",
        required=False,
        help_text="Also revoke every API token from the backup, and every gateway token that is not in use. Choose "
        "both if something may have been revoked later than Vault and the replicas remember.",
    )
    false_alarm = serializers.BooleanField(
        label="This is a false alarm",
        required=False,
        help_text="Nothing was restored, so take none of the steps. For a replica that came with another "
        "installation's state, or with config from before an earlier restore. If the database was restored, this "
        "brings revoked keys back. It is refused if Vault knows of a lost change.",
    )
    reason = reason_field("Which backup was restored, and why. Kept in the change record.")


class Reconcile(Operation):
    """Run the plan, and let gateways accept the new history."""

    action = actions.reconcile
    input = ReconcileInput
    permission = actions.can_reconcile
    done = "Reconciled. Gateways take the new config as they next ask."
    template = "recovery/restore.html"
    back = "recovery:restore"

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        return {**form.cleaned_data, "own_session": self.request.session.session_key}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return restore_context(self.user)


def restore_context(viewer: Person) -> dict[str, Any]:
    plan = queries.current_plan()
    return {
        "plan": plan,
        "withdrawn": queries.already_withdrawn(plan)[:MAX_ROWS] if plan else [],
        "last": queries.reconciliations().first(),
        "can_reconcile": actions.can_reconcile(viewer),
        "most": MAX_ROWS,
    }
