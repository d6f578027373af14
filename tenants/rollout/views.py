from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.rollout import queries
from tenants.rollout.models import GatewayCredential, Replica


@require_safe
def gateways(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    newest = queries.newest_version()
    replicas = Replica.objects.select_related("credential").order_by("-retired_at", "name")[:200]
    context = {
        "newest": newest,
        "replicas": [(replica, queries.replica_state(replica, newest)) for replica in replicas],
        "credentials": GatewayCredential.objects.select_related("owner").order_by("-revoked_at", "-created_at")[:100],
        "divergence": queries.open_divergences().select_related("replica").first(),
    }
    return render(request, "rollout/gateways.html", context)
