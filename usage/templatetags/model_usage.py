from typing import Any

from django import template
from django.db.models import QuerySet

from tenants.models import ServedModel, Tenant
from usage.model_usage import add_usage, busiest_first, totals_of
from usage.months import Month
from web.paging import page_of

register = template.Library()


@register.simple_tag(takes_context=True)
def model_usage(context: Any, model: ServedModel, tenants: QuerySet[Tenant]) -> dict[str, Any]:
    request, month = context["request"], Month.now()
    page = page_of(busiest_first(tenants, model, month), request)
    add_usage(page.rows, model, month)
    add_usage(page.rows, model, month.previous, "used_before")
    return {"month": month, "page": page, "tenants": tenants.count(), "totals": totals_of(model, month, request.user)}
