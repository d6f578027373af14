from functools import partial
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from evidence import queries
from evidence.actions.statements import sign_statement, withdraw_statement
from evidence.forms import StatementForm
from evidence.models import WORDINGS
from evidence.permissions import can_state
from tenants.permissions import can_administer
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of


@require_safe
def statements(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {
        "required": queries.requirements(),
        "page": page_of(queries.statements().exclude(ending="").order_by("-ended_at"), request, size=20),
        "can_state": can_state(request.user),
    }
    return render(request, "evidence/statements.html", context)


def sign(request: Any, kind: str, server: str = "") -> HttpResponse:
    require(request.user, can_state)
    places = {(required.kind, str(required.server or "")): required for required in queries.requirements()}
    if (required := places.get((kind, server))) is None:  # type: ignore[arg-type]
        raise Http404
    return action_page(
        request,
        StatementForm(posted(request)),
        partial(sign_statement, actor=request.user, kind=kind, server=required.server),
        then=f"{reverse('evidence:statements')}#{server}",
        done="Your statement is signed.",
        template="evidence/sign.html",
        title=f"{required.kind.label}: {required.subject}",
        intro="Saltern cannot test this. Evidence packs show it as your word, with your address and today's date.",
        submit="Sign again" if required.statement else "Sign",
        wording=WORDINGS[kind],
        earlier=required.statement,
    )


def withdraw(request: Any, pk: Any) -> HttpResponse:
    require(request.user, can_administer)
    statement = get_object_or_404(queries.statements(), pk=pk)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(withdraw_statement, statement, actor=request.user),
        then=reverse("evidence:statements"),
        done="The statement is withdrawn.",
        title=f"Withdraw the {statement}",
        intro="It stays on record, and counts as missing until someone signs again.",
        submit="Withdraw",
        danger=True,
    )
