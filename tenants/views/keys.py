import uuid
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
    if only := _key_asked(request):
        listed = listed.filter(pk=only)
    page = page_of(listed.order_by("-revoked_at", "-created_at"), request)
    rows = [(key, fleet.rollout(key.config_version)) for key in page.rows]
    return {
        "tenant": tenant,
        "only": only,
        "page": page,
        "rows": rows,
        "rolling_out": any(rollout.waiting_for for _, rollout in rows),
        "can_issue": permissions.can_issue_keys(request.user, tenant) and tenant.is_approved,
        "can_revoke": permissions.can_maintain(request.user, tenant),
    }


def _key_asked(request: Any) -> uuid.UUID | None:
    """Search links to one key, which could be on any page of the list."""
    try:
        return uuid.UUID(request.GET.get("key", ""))
    except ValueError:
        return None
