from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from evidence import queries
from evidence.permissions import can_state
from web.paging import page_of


@require_safe
def statements(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {
        "required": queries.requirements(),
        "page": page_of(queries.statements().exclude(ending="").order_by("-ended_at"), request, size=20),
        "can_state": can_state(request.user),
    }
    return render(request, "evidence/statements.html", context)
