from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone

from audit.actors import can_see_all
from tenants.permissions import can_operate, can_secure
from tenants.queries.replacements import tenant_counts
from tenants.queries.servers import endpoint_routes, servers_with_endpoints
from web.paging import page_of
from web.views import page_view


@page_view("tenants/servers.html", permission=can_see_all)
def servers(request: Any) -> dict[str, Any]:
    page = page_of(servers_with_endpoints().order_by("-retired_at", "name"), request)
    rows = [(found, endpoint_routes(found)) for found in page.rows]
    return {"page": page, "rows": rows}


@page_view("tenants/server.html", permission=can_see_all)
def server(request: Any, name: str) -> dict[str, Any]:
    found = get_object_or_404(servers_with_endpoints(), name=name)
    counts = tenant_counts()
    return {
        "server": found,
        "endpoints": endpoint_routes(found),
        "models": [(model, counts[model.pk]) for model in found.served_models.order_by("name")],
        "discovering": found.discovery_due is not None
        and found.discovery_due <= timezone.now()
        and not found.retired_at,
        "can_operate": can_operate(request.user) and not found.retired_at,
        "can_secure": can_secure(request.user) and not found.retired_at,
    }
