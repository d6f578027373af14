from typing import Any
from uuid import UUID

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from usage import actions, queries
from usage.filters import AlertFilter
from web.paging import page_of


@require_safe
def alerts(request: Any) -> HttpResponse:
    filters = AlertFilter(request.GET, queries.alerts_for(request.user))
    context = {"filters": filters.form, "page": page_of(filters.qs, request), "lapse": queries.alerting_problem()}
    return render(request, "usage/alerts.html", context)


@require_safe
def alert(request: Any, pk: UUID) -> HttpResponse:
    found = get_object_or_404(queries.alerts_for(request.user), pk=pk)
    can_acknowledge = not found.acknowledged_at and actions.can_acknowledge(request.user, found)
    return render(request, "usage/alert.html", {"alert": found, "can_acknowledge": can_acknowledge})
