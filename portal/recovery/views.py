from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from portal.recovery.operations import ReconcileInput, restore_context
from web.forms import form_for


@require_safe
def restore(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context, form = restore_context(request.user), form_for(ReconcileInput, None)
    if plan := context["plan"]:
        form.initial["revision"] = plan.revision
        if plan.evidence.vault_is_witness:
            del form.fields["false_alarm"]
    return render(request, "recovery/restore.html", {**context, "form": form})
