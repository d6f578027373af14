import uuid
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from audit.actors import require
from rotation import actions, queries
from rotation.forms import RotateForm
from rotation.models import Rotation
from tenants.permissions import can_secure
from tenants.queries.register import tenant_for
from tenants.rollout.queries import Fleet
from web.forms import action_page, posted
from web.paging import page_of


@require_safe
def rotations(request: Any) -> HttpResponse:
    return render(request, "rotation/rotations.html", {"page": page_of(queries.rotations_for(request.user), request)})


@require_safe
def rotation(request: Any, pk: uuid.UUID) -> HttpResponse:
    found = get_object_or_404(queries.rotations_for(request.user), pk=pk)
    context = {
        "rotation": found,
        "milestones": queries.milestones(found),
        "rollout": queries.rollout_of(found, Fleet.now()),
    }
    return render(request, "rotation/rotation.html", context)


def rotate(request: Any, slug: str) -> HttpResponse:
    tenant = tenant_for(request.user, slug)
    require(request.user, can_secure)
    return action_page(
        request,
        RotateForm(posted(request)),
        partial(actions.rotate, tenant, actor=request.user),
        then=Rotation.get_absolute_url,
        title=f"Rotate the salt of {tenant.name}",
        intro="No request fails, but the tenant's cache goes cold: each prompt is computed in full once more.",
        submit="Rotate now",
        back=tenant.get_absolute_url(),
    )
