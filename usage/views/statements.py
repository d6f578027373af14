from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import groupby
from typing import Any

from django.conf import settings
from django.http import StreamingHttpResponse
from django.views.decorators.http import require_safe

from usage import queries, running_totals
from usage.months import Month
from usage.statements import as_csv, first_lines_with_fixed_costs, lines_by_key, statement_for
from usage.views.traffic import month_asked
from web.paging import PAGE_SIZE, page_number, page_of
from web.views import page_view


@page_view("usage/statement.html")
def statement(request: Any) -> dict[str, Any]:
    month, fixed_costs, by_key = _asked(request)
    lines: Any
    # The running totals are of all tenants.
    if request.user.sees_all and running_totals.are_current():
        needed = page_number(request) * PAGE_SIZE + 1
        lines, fixed = first_lines_with_fixed_costs(month, needed) if fixed_costs else (queries.usage_lines(month), {})
        page = page_of(lines, request)
        funders = {line.funder for line in page.rows}
        metered = queries.funder_totals(month, funders)
        by_funder = {funder: metered.get(funder, Decimal(0)) + fixed.get(funder, 0) for funder in funders}
        sums = {"metered": queries.metered_total(month), "fixed": sum(fixed.values(), Decimal(0))}
        sums["total"] = sums["metered"] + sums["fixed"]
    else:
        whole = statement_for(request.user, month, fixed_costs=fixed_costs)
        lines = whole.lines
        page, by_funder = page_of(lines, request), whole.by_funder
        sums = {"total": whole.total, "metered": whole.metered, "fixed": whole.fixed}
    groups = _groups(lines_by_key(page.rows, month) if by_key else page.rows, by_funder)
    context = {"month": month, "fixed_costs": fixed_costs, "by_key": by_key, "page": page, "groups": groups}
    return context | sums | {"currency": settings.CURRENCY}


@require_safe
def download(request: Any) -> StreamingHttpResponse:
    month, fixed_costs, by_key = _asked(request)
    return as_csv(statement_for(request.user, month, fixed_costs=fixed_costs, by_key=by_key))


def _asked(request: Any) -> tuple[Month, bool, bool]:
    query = request.GET
    return month_asked(query.get("month")), query.get("fixed_costs") == "1", query.get("by_key") == "1"


def _groups(rows: Iterable[Any], by_funder: Mapping[str, Decimal]) -> list[tuple[str, Decimal, list[Any]]]:
    return [(funder, by_funder[funder], list(lines)) for funder, lines in groupby(rows, lambda line: line.funder)]
