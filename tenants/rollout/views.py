from typing import Any

from audit.actors import can_see_all
from tenants.rollout import queries
from tenants.rollout.models import GatewayCredential, Replica
from web.views import page_view


@page_view("rollout/gateways.html", permission=can_see_all)
def gateways(request: Any) -> dict[str, Any]:
    newest = queries.newest_version()
    replicas = Replica.objects.select_related("credential").order_by("-retired_at", "name")[:200]
    return {
        "newest": newest,
        "replicas": [(each, queries.replica_state(each, newest), queries.token_problem(each)) for each in replicas],
        "credentials": GatewayCredential.objects.select_related("owner").order_by("-revoked_at", "-created_at")[:100],
        "divergence": queries.open_divergences().select_related("replica").first(),
    }
