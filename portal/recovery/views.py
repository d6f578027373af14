from typing import Any

from audit.actors import can_see_all
from portal.recovery.operations import ReconcileInput, restore_context
from web.forms import form_for
from web.views import page_view


@page_view("recovery/restore.html", permission=can_see_all)
def restore(request: Any) -> dict[str, Any]:
    context, form = restore_context(request.user), form_for(ReconcileInput, None)
    if plan := context["plan"]:
        form.initial["revision"] = plan.revision
        if plan.evidence.vault_is_witness:
            del form.fields["false_alarm"]
    return {**context, "form": form}
