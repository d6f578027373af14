from typing import Any

from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.models.register import APPROVED
from tenants.permissions import can_operate, can_secure
from tenants.queries.servers import endpoint_routes, servers_with_endpoints
from web.paging import page_of


@require_safe
def servers(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    page = page_of(servers_with_endpoints().order_by("-retired_at", "name"), request)
    rows = [(found, endpoint_routes(found)) for found in page.rows]
    return render(request, "tenants/servers.html", {"page": page, "rows": rows})


@require_safe
def server(request: Any, name: str) -> HttpResponse:
    require(request.user, can_see_all)
    found = get_object_or_404(servers_with_endpoints(), name=name)
    models = found.served_models.annotate(users=Count("tenants", filter=Q(tenants__status__in=APPROVED)))
    context = {
        "server": found,
        "endpoints": endpoint_routes(found),
        "models": models.order_by("name"),
        "discovering": found.discovery_due is not None
        and found.discovery_due <= timezone.now()
        and not found.retired_at,
        "can_operate": can_operate(request.user) and not found.retired_at,
        "can_secure": can_secure(request.user) and not found.retired_at,
    }
    return render(request, "tenants/server.html", context)
