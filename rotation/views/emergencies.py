import uuid
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from rotation.actions import emergencies as actions
from rotation.forms import EmergencyForm, ReviewForm
from rotation.models import Emergency
from rotation.queries import rotations as queries
from rotation.views.rotations import history
from tenants.permissions import can_secure
from web.forms import action_page, posted
from web.paging import page_of


@require_safe
def emergencies(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    return render(request, "rotation/emergencies.html", {"page": page_of(queries.emergencies(), request)})


def declare(request: Any) -> HttpResponse:
    require(request.user, can_secure)
    named = {scope: request.GET[scope] for scope in ("tenant", "server") if scope in request.GET}
    return action_page(
        request,
        EmergencyForm(posted(request), initial={**named, "scope": next(iter(named), "tenant")}),
        partial(actions.declare, actor=request.user),
        then=Emergency.get_absolute_url,
        template="rotation/declare.html",
    )


@require_safe
def emergency(request: Any, pk: uuid.UUID) -> HttpResponse:
    require(request.user, can_see_all)
    found = get_object_or_404(queries.emergencies(), pk=pk)
    context = {
        "emergency": found,
        "progress": queries.progress_of(found),
        "can_review": actions.can_review(request.user, found),
        **history(queries.rotations_for(request.user).filter(emergency=found), request),
    }
    return render(request, "rotation/emergency.html", context)


def review(request: Any, pk: uuid.UUID) -> HttpResponse:
    require(request.user, can_secure)
    found = get_object_or_404(queries.emergencies(), pk=pk)
    require(request.user, actions.can_review, found)
    return action_page(
        request,
        ReviewForm(posted(request)),
        partial(actions.sign_review, found, actor=request.user),
        then=found.get_absolute_url(),
        done="The review is signed.",
        title=f"Review the {found}",
        intro=f"Declared by {found.declared_by}: {found.reason}",
        submit="Sign review",
    )
