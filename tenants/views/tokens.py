import uuid
from functools import partial
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import require
from tenants.actions import tokens as actions
from tenants.forms.people import TokenForm
from tenants.models import ApiToken, Person
from tenants.queries.people import person_for
from tenants.queries.tokens import is_paused, pauses_at, tokens_for
from web.forms import ReasonForm, action_page, posted, show_once
from web.paging import page_of


def listing(holder: Person, request: HttpRequest) -> dict[str, Any]:
    """What `people/_tokens.html` shows."""
    tokens = holder.apitokens.order_by("-revoked_at", "-expires_at")
    return {
        "holder": holder,
        "page": page_of(tokens, request),
        "pauses_at": pauses_at(holder),
        "paused": is_paused(holder),
    }


@require_safe
def tokens(request: Any) -> HttpResponse:
    context = {"can_issue": True, "portal_url": settings.PORTAL_URL, **listing(request.user, request)}
    return render(request, "people/tokens.html", context)


def issue(request: Any, pk: int | None = None) -> HttpResponse:
    holder = request.user if pk is None else person_for(request.user, pk)
    require(request.user, actions.can_issue_token, holder)
    back = _list_url(request, holder)

    def show(result: tuple[ApiToken, str]) -> HttpResponse:
        token, secret = result
        example = f"curl {settings.PORTAL_URL}{reverse('api:me')} \\\n  -H 'Authorization: Bearer {secret}'"
        return show_once(request, secret, title=f"API token {token}", back=back, example=example)

    return action_page(
        request,
        TokenForm(posted(request), holder),
        partial(actions.issue_token, holder, actor=request.user),
        then=show,
        title="Issue an API token",
        intro=f"It can do all that {holder} can. You will see it once: Saltern keeps only its digest.",
        submit="Issue token",
        back=back,
    )


def revoke(request: Any, pk: uuid.UUID) -> HttpResponse:
    token = get_object_or_404(tokens_for(request.user), pk=pk)
    require(request.user, actions.can_revoke_token, token)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.revoke_token, token, actor=request.user),
        then=_list_url(request, token.owner),
        done=f"The token {token} is revoked.",
        title=f"Revoke the API token “{token}”",
        intro=f"Whatever uses this token of {token.owner} stops working at once. This cannot be undone.",
        submit="Revoke token",
        danger=True,
    )


def _list_url(request: Any, holder: Person | None) -> str:
    if holder is None or holder == request.user:
        return reverse("tenants:tokens")
    return reverse("tenants:person", args=[holder.pk])
