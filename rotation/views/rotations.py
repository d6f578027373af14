import uuid
from typing import Any

from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.views.decorators.http import require_safe

from rotation import icalendar
from rotation.actions.schedules import can_postpone
from rotation.filters import KeyDeliveryFilter, RotationFilter, RunFilter
from rotation.queries import plans
from rotation.queries import rotations as queries
from rotation.queries.calendar import month_for
from rotation.queries.keys import deliveries_for
from rotation.queries.outlook import outlook_of
from tenants.models import DutyKind
from tenants.queries.duties import holder_of
from tenants.queries.register import tenant_for
from tenants.rollout.queries import Fleet
from web.paging import page_of
from web.views import page_view

NEXT_SHOWN = 5
PAGE_SIZE = 25


@page_view("rotation/rotations.html")
def rotations(request: Any) -> dict[str, Any]:
    viewer = request.user
    filters, visible = RotationFilter(request.GET, queries.rotations_for(viewer)), plans.plans_for(viewer)
    return {
        "filters": filters.form,
        "month": month_for(viewer, request.GET.get("month", "")),
        "today": timezone.localdate(),
        "zone": timezone.get_current_timezone_name(),
        "overdue": plans.overdue(visible).count(),
        # An overdue salt comes first, even if a freeze puts its run far off.
        "coming": list(dict.fromkeys([*plans.overdue(visible)[:NEXT_SHOWN], *visible[:NEXT_SHOWN]]))[:NEXT_SHOWN],
        **history(filters.qs, request),
    }


@page_view("rotation/planned.html")
def planned(request: Any) -> dict[str, Any]:
    filters = RunFilter(request.GET, plans.runs_for(request.user))
    return {
        "filters": filters.form,
        "page": page_of(filters.qs, request),
        "holder": holder_of(DutyKind.SALT_ROTATION),
    }


@page_view("rotation/keys.html")
def keys(request: Any) -> dict[str, Any]:
    filters = KeyDeliveryFilter(request.GET, deliveries_for(request.user))
    return {"filters": filters.form, "page": page_of(filters.qs, request)}


@require_safe
def calendar_file(request: Any) -> StreamingHttpResponse:
    return icalendar.download(request.user)


@page_view("rotation/rotation.html")
def rotation(request: Any, pk: uuid.UUID) -> dict[str, Any]:
    found = get_object_or_404(queries.rotations_for(request.user), pk=pk)
    return {
        "rotation": found,
        "reason": queries.reason_shown(found, request.user),
        "milestones": queries.milestones(found),
        "rollout": queries.rollout_of(found, Fleet.now()),
        "moving": found.is_open or found.error,
    }


@page_view("rotation/tenant.html")
def of_tenant(request: Any, slug: str) -> dict[str, Any]:
    viewer = request.user
    tenant = tenant_for(viewer, slug)
    return {
        "tenant": tenant,
        "outlook": outlook_of(tenant),
        "can_postpone": can_postpone(viewer, tenant),
        **history(queries.rotations_for(viewer).filter(tenants=tenant), request),
    }


def history(found: Any, request: Any) -> dict[str, Any]:
    """What `rotation/_history.html` shows."""
    page = page_of(found, request, PAGE_SIZE)
    return {"page": page, "rows": queries.with_rollouts(page.rows), "moving": any(row.is_open for row in page.rows)}
