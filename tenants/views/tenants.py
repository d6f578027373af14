from typing import Any

from audit.queries import changes_for
from tenants import permissions
from tenants.filters import TenantFilter
from tenants.models import Status
from tenants.models.credentials import usable
from tenants.queries import approvals, register
from tenants.queries.checklist import blocker, checklist
from tenants.rollout.queries import Fleet
from web.paging import page_of
from web.views import page_view


@page_view("tenants/tenants.html")
def tenants(request: Any) -> dict[str, Any]:
    filters = TenantFilter(request.GET, register.tenants_for(request.user))
    filters.offer_choices(request.user)
    viewer = request.user
    can_select = permissions.can_administer(viewer) or viewer.owned_tenants.exists() or viewer.maintainerships.exists()
    return {"filters": filters.form, "page": page_of(filters.qs, request), "can_select": can_select}


@page_view("tenants/tenant.html")
def tenant(request: Any, slug: str) -> dict[str, Any]:
    viewer = request.user
    found, fleet = register.tenant_for(viewer, slug), Fleet.now()
    steps, rollout = checklist(found, viewer, fleet), fleet.rollout(found.config_version)
    settling = found.status in (Status.PROVISIONING, Status.VERIFYING, Status.OFFBOARDED) and blocker(steps)
    changes = changes_for(viewer).filter(tenant=found.slug)
    return {
        "tenant": found,
        "steps": steps,
        "blocker": blocker(steps),
        "request_open": approvals.open_request(found),
        "partners": register.sharing_with(found, found.group.name if found.group and not found.has_ended else ""),
        "keys": register.keys_for(viewer).filter(usable(), tenant=found)[:5],
        "members": sorted({membership.person.email for membership in found.memberships.all()}),
        "rollout": rollout,
        "moving": settling or (found.is_approved and rollout.waiting_for),
        "changes": changes[:6],
        "suspension": changes.filter(action="tenant.suspended").first() if found.status == Status.SUSPENDED else None,
        "can_issue": permissions.can_issue_keys(viewer, found) and found.is_approved,
    }
