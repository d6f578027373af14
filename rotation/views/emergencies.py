import uuid
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from rotation.actions import emergencies as actions
from rotation.queries import rotations as queries
from rotation.views.rotations import history
from web.paging import page_of


@require_safe
def emergencies(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    return render(request, "rotation/emergencies.html", {"page": page_of(queries.emergencies(), request)})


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
