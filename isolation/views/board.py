from typing import Any

from audit.actors import can_see_all
from isolation.probes.findings import ROUTE_CHECKS
from isolation.queries.board import latest_of_replicas, panels, routes_of
from isolation.queries.runs import history_of, runs_for
from tenants import permissions
from tenants.queries.register import tenant_for
from tenants.rollout.queries import Fleet, newest_version, replica_state
from web.paging import page_of
from web.views import page_view


@page_view("isolation/board.html", permission=can_see_all)
def board(request: Any) -> dict[str, Any]:
    fleet, newest = Fleet.now(), newest_version()
    found = panels(fleet)
    return {
        "panels": found,
        "checks": ROUTE_CHECKS,
        "newest": newest.number,
        "replicas": [(replica, replica_state(replica, newest)) for replica in fleet.replicas],
        "replica_salts": latest_of_replicas(),
        "runs": runs_for(request.user)[:5],
        "moving": any(panel.running for panel in found),
        "can_run": permissions.can_administer(request.user),
    }


@page_view("isolation/tenant.html")
def tenant(request: Any, slug: str) -> dict[str, Any]:
    viewer = request.user
    found = tenant_for(viewer, slug)
    models = found.allowlist.all()
    routes = routes_of(models)
    return {
        "tenant": found,
        "models": [(model, [route for route in routes if route.standing.model == model]) for model in models],
        "page": page_of(history_of(viewer, found).defer("evidence"), request, size=20),
        "moving": found.status in ("provisioning", "verifying") or found.check_runs.filter(status="running").exists(),
        "can_run": permissions.can_administer(viewer) and found.status in ("verifying", "live"),
    }
