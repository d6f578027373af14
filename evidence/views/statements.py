from typing import Any

from audit.actors import can_see_all
from evidence import queries
from evidence.permissions import can_state
from web.paging import page_of
from web.views import page_view


@page_view("evidence/statements.html", permission=can_see_all)
def statements(request: Any) -> dict[str, Any]:
    return {
        "required": queries.requirements(),
        "page": page_of(queries.statements().exclude(ending="").order_by("-ended_at"), request, size=20),
        "can_state": can_state(request.user),
    }
