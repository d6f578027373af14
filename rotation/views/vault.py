from typing import Any

from audit.actors import can_see_all
from rotation.models import Comparison
from rotation.queries import findings as queries
from web.paging import page_of
from web.views import page_view


@page_view("rotation/vault.html", permission=can_see_all)
def vault(request: Any) -> dict[str, Any]:
    return {
        "comparison": Comparison.latest(),
        "page": page_of(queries.findings().order_by("-resolved_at", "-noticed_at"), request),
        "waiting": queries.needing_remedy().count(),
        "newest": queries.needing_remedy().first(),
    }
