from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from tenants.models import Person
from tenants.queries.tokens import is_paused, pauses_at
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
