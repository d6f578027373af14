from datetime import timedelta
from typing import Any

from django.utils import timezone

from audit.queries import changes_for
from tenants import permissions
from tenants.filters import TenantFilter
from tenants.models import Status
from tenants.models.credentials import usable
from tenants.queries import approvals, register
from tenants.queries.checklist import blocker, checklist, is_finished
from tenants.queries.outcomes import latest_outcome
from tenants.queries.policy import unknown_slugs
from tenants.rollout.queries import Fleet, gateway_url
from web.paging import page_of
from web.views import page_view

REJECTION_SHOWN_FOR = timedelta(days=14)


@page_view("tenants/tenants.html")
def tenants(request: Any) -> dict[str, Any]:
    filters = TenantFilter(request.GET, register.tenants_for(request.user))
    filters.offer_choices(request.user)
    viewer = request.user
    can_select = permissions.can_administer(viewer) or viewer.owned_tenants.exists() or viewer.maintainerships.exists()
    page = page_of(filters.qs, request)
    any_suspended = any(tenant.status == Status.SUSPENDED for tenant in page.rows)
    return {"filters": filters.form, "page": page, "can_select": can_select, "any_suspended": any_suspended}


@page_view("tenants/tenant.html")
def tenant(request: Any, slug: str) -> dict[str, Any]:
    viewer = request.user
    found, fleet = register.tenant_for(viewer, slug), Fleet.now()
    steps, rollout = checklist(found, viewer, fleet), fleet.rollout(found.config_version)
    asked, outcome = approvals.open_request(found), latest_outcome(found)
    is_news = outcome and (found.status == Status.REJECTED or timezone.now() - outcome.at < REJECTION_SHOWN_FOR)
    settling = found.status in (Status.PROVISIONING, Status.VERIFYING, Status.OFFBOARDED) and blocker(steps)
    changes = changes_for(viewer).filter(tenant=found.slug)
    return {
        "tenant": found,
        "steps": steps,
        "blocker": blocker(steps),
        "finished": is_finished(found, steps),
        "request_open": asked,
        "lines": approvals.lines(asked) if asked else [],
        "outcome": outcome if is_news and not asked else None,
        "base_url": f"{gateway_url()}/v1",
        "maintainers": register.maintainers_for(viewer).filter(tenant=found),
        "unknown_slugs": sorted(unknown_slugs(found.never_share)) if viewer.sees_all else [],
        "partners": register.sharing_with(found, found.group.name if found.group and not found.has_ended else ""),
        "keys": register.with_standing(register.keys_for(viewer)).filter(usable(), tenant=found)[:5],
        "members": sorted({membership.person.email for membership in found.memberships.all()}),
        "rollout": rollout,
        "moving": settling or found.status == Status.PENDING or (found.is_approved and rollout.waiting_for),
        "changes": changes.filter(cause=None)[:6],
        "suspension": changes.filter(action="tenant.suspended").first() if found.status == Status.SUSPENDED else None,
        "can_issue": permissions.can_issue_keys(viewer, found) and found.is_approved,
    }
