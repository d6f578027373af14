from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from audit import queries
from audit.actors import can_see_all, require
from audit.chain import verify_chain
from audit.filters import ChangeFilter
from web.paging import page_of
from web.spreadsheets import csv_download


@require_safe
def changes(request: Any) -> HttpResponse:
    filters = ChangeFilter(request.GET, queries.changes_for(request.user))
    page = page_of(filters.qs, request)
    rows = [(change, queries.differences(request.user, change.before, change.after)) for change in page.rows]
    return render(request, "audit/changes.html", {"filters": filters.form, "page": page, "rows": rows})


@require_safe
def change(request: Any, number: int) -> HttpResponse:
    found = get_object_or_404(queries.changes_for(request.user), number=number)
    differences = queries.differences(request.user, found.before, found.after)
    return render(request, "audit/change.html", {"change": found, "differences": differences})


@require_safe
def export(request: Any) -> HttpResponseBase:
    filters = ChangeFilter(request.GET, queries.changes_for(request.user))
    if not filters.is_valid():
        return changes(request)
    return csv_download("changes.csv", *queries.export_rows(request.user, filters.qs))


@require_safe
def verify(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    return render(request, "audit/_verdict.html" if request.htmx else "audit/verify.html", {"verdict": verify_chain()})
