from typing import Any

from tenants import permissions
from tenants.queries.register import keys_for, tenant_for, with_standing
from tenants.rollout.queries import Fleet
from web.paging import page_of
from web.views import page_view


@page_view("tenants/keys.html")
def keys(request: Any, slug: str) -> dict[str, Any]:
    tenant, fleet = tenant_for(request.user, slug), Fleet.now()
    listed = with_standing(keys_for(request.user)).filter(tenant=tenant)
    page = page_of(listed.order_by("-revoked_at", "-created_at"), request)
    rows = [(key, fleet.rollout(key.config_version)) for key in page.rows]
    return {
        "tenant": tenant,
        "page": page,
        "rows": rows,
        "rolling_out": any(rollout.waiting_for for _, rollout in rows),
        "can_issue": permissions.can_issue_keys(request.user, tenant) and tenant.is_approved,
        "can_revoke": permissions.can_maintain(request.user, tenant),
    }
