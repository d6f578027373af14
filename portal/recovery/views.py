from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from audit.actors import can_see_all, require
from portal.recovery import actions, queries
from portal.recovery.forms import ReconcileForm
from web.forms import action_page

#: The page lists no more than this of anything. The REST API gives it all.
MOST_ROWS = 500


@require_safe
def restore(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = _context(request)
    form = ReconcileForm(plan=context["plan"]) if context["plan"] else None
    return render(request, "recovery/restore.html", {**context, "form": form})


@require_POST
def reconcile(request: Any) -> HttpResponse:
    require(request.user, actions.can_reconcile)
    context = _context(request)
    return action_page(
        request,
        ReconcileForm(request.POST, plan=context["plan"]),
        partial(actions.reconcile, actor=request.user, own_session=request.session.session_key),
        then=reverse("recovery:restore"),
        done="Reconciled. Gateways take the new config as they next ask.",
        template="recovery/restore.html",
        **context,
    )


def _context(request: Any) -> dict[str, Any]:
    plan = queries.current_plan()
    return {
        "plan": plan,
        "withdrawn": queries.already_withdrawn(plan)[:MOST_ROWS] if plan else [],
        "last": queries.reconciliations().first(),
        "can_reconcile": actions.can_reconcile(request.user),
        "most": MOST_ROWS,
    }
