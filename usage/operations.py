from django import forms

from usage import actions, queries
from web.api import Input, reason_field
from web.forms import STAFF_READERS
from web.operations import Operation


class AcknowledgementInput(Input):
    reason = reason_field(readers="Staff can read it. So can the tenant's people, unless the alert is about probing.")


class AcknowledgeAlert(Operation):
    """Say what you found or will do. The alert stays open until its cause has gone."""

    action = actions.acknowledge_alert
    input = AcknowledgementInput
    queryset = queries.alerts_for
    title, submit = "Acknowledge: {subject}", "Acknowledge"
    done = "The alert is acknowledged."
    intro = "{subject.summary} {doc}"

    def prepare_form(self, form: forms.Form) -> None:
        readers = STAFF_READERS if self.subject.is_probing else "Staff can read it, and so can the tenant's people."
        form.fields["reason"].help_text = f"Kept in the change record. {readers}"
