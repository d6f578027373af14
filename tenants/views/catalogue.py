from typing import Any

from django.conf import settings

from tenants import permissions
from tenants.actions.self_service import can_request_own
from tenants.queries.catalogue import catalogue, connection
from tenants.queries.policy import self_service
from tenants.queries.register import tenant_for
from tenants.snippets import KEY_VARIABLE
from web.paging import page_of
from web.views import page_view


@page_view("tenants/catalogue.html")
def models(request: Any) -> dict[str, Any]:
    return {
        "page": page_of(catalogue(), request),
        "can_request": can_request_own(request.user),
        "defaults": self_service(),
    }


@page_view("tenants/connect.html")
def connect(request: Any, slug: str) -> dict[str, Any]:
    tenant = tenant_for(request.user, slug)
    return {
        "tenant": tenant,
        "connection": connection(tenant, request.GET.get("model", "")),
        "address_is_set": bool(settings.GATEWAY_URLS),
        "variable": KEY_VARIABLE,
        "can_issue": permissions.can_issue_keys(request.user, tenant) and tenant.is_approved,
    }
