"""Pages with charts. Each is sent at once and then fetches itself with `?wait=1`, which alone asks Prometheus."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from audit.actors import can_see_all
from tenants.queries.register import tenant_for
from usage import charts, fleet, queries, rotation_cost
from usage.months import Month
from usage.prometheus import PrometheusUnavailable
from usage.spans import SPANS, first_span
from usage.traffic import traffic_of
from web.paging import page_of
from web.views import page_view


@page_view("usage/traffic.html")
def traffic(request: Any, slug: str) -> dict[str, Any]:
    tenant, month = tenant_for(request.user, slug), month_asked(request.GET.get("month"))
    span = SPANS.get(request.GET.get("span"), first_span(tenant.live_at))

    def load() -> dict[str, Any]:
        found = traffic_of(tenant, span)
        return {"traffic": found, "charts": charts.traffic_charts(found)}

    context = {
        "tenant": tenant,
        "span": span,
        "spans": SPANS.values(),
        "usage": queries.usage_of(tenant, month),
        "by_key": queries.usage_by_key(tenant, month),
        "alerts": tenant.alerts.filter(cleared_at=None),
    }
    return context | (_loaded(load) if "wait" in request.GET else {})


@page_view("usage/_traffic_summary.html")
def traffic_card(request: Any, slug: str) -> dict[str, Any]:
    tenant = tenant_for(request.user, slug)

    def load() -> dict[str, Any]:
        found = traffic_of(tenant, first_span(tenant.live_at))
        return {"traffic": found, "chart": charts.request_chart(found)}

    context = {
        "tenant": tenant,
        "usage": queries.usage_of(tenant, Month.now()),
        "alerts": tenant.alerts.filter(cleared_at=None),
    }
    return context | _loaded(load)


@page_view("usage/fleet.html", permission=can_see_all)
def fleet_load(request: Any) -> dict[str, Any]:
    span = SPANS.get(request.GET.get("span"), SPANS["1h"])
    page = page_of(fleet.servers_in_service(), request, fleet.SERVERS_A_PAGE)

    def load() -> dict[str, Any]:
        found = fleet.fleet_load(span, page.rows)
        return {
            "fleet": found,
            "servers": [(one, one.server, charts.server_charts(one, found.times)) for one in found.servers],
        }

    context = {"span": span, "spans": SPANS.values(), "page": page}
    return context | (_loaded(load) if "wait" in request.GET else {})


@require_safe
def cost_of_rotation(request: Any, slug: str) -> HttpResponse:
    """Measured around `?at=`, in Unix seconds, and otherwise estimated. `?cell=1` gives it in a line."""
    tenant, at = tenant_for(request.user, slug), request.GET.get("at", "")
    template = "usage/_cost_line.html" if "cell" in request.GET else "usage/_cost_figures.html"
    if not at:
        return render(request, template, {"estimate": rotation_cost.estimate(tenant)})
    if not (at.isdecimal() and len(at) == 10):
        raise Http404

    def load() -> dict[str, Any]:
        measured = rotation_cost.measure(tenant, min(datetime.fromtimestamp(int(at), UTC), timezone.now()))
        return {"measured": measured, "charts": charts.recovery_charts(measured, tenant.latency_objective_ms)}

    return render(request, template, _loaded(load))


def month_asked(text: str | None) -> Month:
    try:
        return Month.named(text)
    except ValidationError:
        raise Http404 from None


def _loaded(load: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return load() | {"loaded": True}
    except PrometheusUnavailable as error:
        return {"problem": error.message, "loaded": True}
