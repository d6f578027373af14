from typing import Any

from django import template
from django.db.models import QuerySet

from tenants.models import ServedModel, Tenant
from usage.model_usage import add_usage, busiest_first, totals_of
from usage.months import Month
from web.paging import page_of

register = template.Library()

#: Ranking reads the usage of every tenant, so more than this are listed by slug.
MAX_RANKED = 1000


@register.simple_tag(takes_context=True)
def model_usage(context: Any, model: ServedModel, tenants: QuerySet[Tenant]) -> dict[str, Any]:
    request, month = context["request"], Month.now()
    count = tenants.count()
    is_ranked = count <= MAX_RANKED
    page = page_of(busiest_first(tenants, model, month) if is_ranked else tenants, request)
    add_usage(page.rows, model, month)
    add_usage(page.rows, model, month.previous, "used_before")
    return {
        "month": month,
        "page": page,
        "tenants": count,
        "is_ranked": is_ranked,
        "totals": totals_of(model, month, request.user),
    }
