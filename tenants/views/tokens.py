from typing import Any

from django.conf import settings
from django.http import HttpRequest

from tenants.models import Person
from tenants.queries.tokens import is_paused, pauses_at
from web.paging import page_of
from web.views import page_view


def listing(holder: Person, request: HttpRequest) -> dict[str, Any]:
    """What `people/_tokens.html` shows."""
    tokens = holder.apitokens.order_by("-revoked_at", "-expires_at")
    return {
        "holder": holder,
        "page": page_of(tokens, request),
        "pauses_at": pauses_at(holder),
        "paused": is_paused(holder),
    }


@page_view("people/tokens.html")
def tokens(request: Any) -> dict[str, Any]:
    return {"can_issue": True, "portal_url": settings.PORTAL_URL, **listing(request.user, request)}
