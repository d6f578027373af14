from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from rotation.models import Comparison
from rotation.queries import findings as queries
from web.paging import page_of


@require_safe
def vault(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {
        "comparison": Comparison.latest(),
        "page": page_of(queries.findings().order_by("-resolved_at", "-noticed_at"), request),
        "waiting": queries.needing_remedy().count(),
        "newest": queries.needing_remedy().first(),
    }
    return render(request, "rotation/vault.html", context)
