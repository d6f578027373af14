from typing import Any

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from tenants.usage.statements import Statement, as_csv, statement_for
from tenants.usage.views.traffic import month_asked
from web.paging import page_of


@require_safe
def statement(request: Any) -> HttpResponse:
    found = _asked(request)
    lines: Any = found.lines
    page = page_of(lines, request)
    funders = {line.funder: found.by_funder[line.funder] for line in page.rows}
    groups = [
        (funder, total, [line for line in page.rows if line.funder == funder]) for funder, total in funders.items()
    ]
    return render(request, "usage/statement.html", {"statement": found, "page": page, "groups": groups})


@require_safe
def download(request: Any) -> StreamingHttpResponse:
    return as_csv(_asked(request))


def _asked(request: Any) -> Statement:
    month = month_asked(request.GET.get("month"))
    return statement_for(request.user, month, fixed_costs=request.GET.get("fixed_costs") == "1")
