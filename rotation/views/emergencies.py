import uuid
from typing import Any

from django.shortcuts import get_object_or_404

from audit.actors import can_see_all
from rotation.actions import emergencies as actions
from rotation.queries import rotations as queries
from rotation.views.rotations import history
from web.paging import page_of
from web.views import page_view


@page_view("rotation/emergencies.html", permission=can_see_all)
def emergencies(request: Any) -> dict[str, Any]:
    return {"page": page_of(queries.emergencies(), request)}


@page_view("rotation/emergency.html", permission=can_see_all)
def emergency(request: Any, pk: uuid.UUID) -> dict[str, Any]:
    found = get_object_or_404(queries.emergencies(), pk=pk)
    return {
        "emergency": found,
        "progress": queries.progress_of(found),
        "can_review": actions.can_review(request.user, found),
        **history(queries.rotations_for(request.user).filter(emergency=found), request),
    }
