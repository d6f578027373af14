from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404

from usage import actions, queries
from usage.filters import AlertFilter
from web.paging import page_of
from web.views import page_view


@page_view("usage/alerts.html")
def alerts(request: Any) -> dict[str, Any]:
    filters = AlertFilter(request.GET, queries.alerts_for(request.user))
    return {"filters": filters.form, "page": page_of(filters.qs, request), "lapse": queries.alerting_problem()}


@page_view("usage/alert.html")
def alert(request: Any, pk: UUID) -> dict[str, Any]:
    found = get_object_or_404(queries.alerts_for(request.user), pk=pk)
    can_acknowledge = not found.acknowledged_at and actions.can_acknowledge(request.user, found)
    return {"alert": found, "can_acknowledge": can_acknowledge}
