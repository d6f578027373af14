import uuid
from functools import partial
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_safe

from audit.actors import require
from rotation import actions, icalendar
from rotation.actions.schedules import can_postpone
from rotation.announcements import COLD_CACHE
from rotation.filters import RotationFilter, RunFilter
from rotation.models import Rotation
from rotation.queries import plans
from rotation.queries import rotations as queries
from rotation.queries.calendar import month_for
from rotation.queries.outlook import outlook_of
from tenants import permissions
from tenants.models import DutyKind
from tenants.queries.duties import holder_of
from tenants.queries.register import tenant_for
from tenants.rollout.queries import Fleet
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of

NEXT_SHOWN = 5
PAGE_SIZE = 25


@require_safe
def rotations(request: Any) -> HttpResponse:
    viewer = request.user
    filters, visible = RotationFilter(request.GET, queries.rotations_for(viewer)), plans.plans_for(viewer)
    context = {
        "filters": filters.form,
        "month": month_for(viewer, request.GET.get("month", "")),
        "today": timezone.localdate(),
        "zone": timezone.get_current_timezone_name(),
        "overdue": plans.overdue(visible).count(),
        # An overdue salt comes first, even if a freeze puts its run far off.
        "coming": list(dict.fromkeys([*plans.overdue(visible)[:NEXT_SHOWN], *visible[:NEXT_SHOWN]]))[:NEXT_SHOWN],
        **history(filters.qs, request),
    }
    return render(request, "rotation/rotations.html", context)


@require_safe
def planned(request: Any) -> HttpResponse:
    filters = RunFilter(request.GET, plans.runs_for(request.user))
    context = {
        "filters": filters.form,
        "page": page_of(filters.qs, request),
        "holder": holder_of(DutyKind.SALT_ROTATION),
    }
    return render(request, "rotation/planned.html", context)


@require_safe
def calendar_file(request: Any) -> StreamingHttpResponse:
    return icalendar.download(request.user)


@require_safe
def rotation(request: Any, pk: uuid.UUID) -> HttpResponse:
    found = get_object_or_404(queries.rotations_for(request.user), pk=pk)
    context = {
        "rotation": found,
        "reason": queries.reason_shown(found, request.user),
        "milestones": queries.milestones(found),
        "rollout": queries.rollout_of(found, Fleet.now()),
        "moving": found.is_open or found.error,
    }
    return render(request, "rotation/rotation.html", context)


@require_safe
def of_tenant(request: Any, slug: str) -> HttpResponse:
    viewer = request.user
    tenant = tenant_for(viewer, slug)
    context = {
        "tenant": tenant,
        "outlook": outlook_of(tenant),
        "can_postpone": can_postpone(viewer, tenant),
        **history(queries.rotations_for(viewer).filter(tenants=tenant), request),
    }
    return render(request, "rotation/tenant.html", context)


def rotate(request: Any, slug: str) -> HttpResponse:
    tenant = tenant_for(request.user, slug)
    require(request.user, permissions.can_secure)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.rotate, tenant, actor=request.user),
        then=Rotation.get_absolute_url,
        template="rotation/rotate.html",
        tenant=tenant,
        title=f"Rotate the salt of {tenant.name}",
        intro=COLD_CACHE,
        submit="Rotate now",
        back=reverse("rotation:tenant", args=[slug]),
    )


def history(found: Any, request: Any) -> dict[str, Any]:
    """What `rotation/_history.html` shows."""
    page = page_of(found, request, PAGE_SIZE)
    return {"page": page, "rows": queries.with_rollouts(page.rows), "moving": any(row.is_open for row in page.rows)}
