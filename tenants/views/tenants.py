from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import require
from audit.queries import changes_for
from tenants import permissions
from tenants.actions import lifecycle, requests
from tenants.filters import TenantFilter
from tenants.forms.terms import ChangeForm, OffboardForm, RequestForm, TransferForm
from tenants.models import Status, Tenant, TenantRequest
from tenants.models.credentials import usable
from tenants.queries import approvals, register
from tenants.queries.checklist import blocker, checklist
from tenants.rollout.queries import Fleet
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of

WHAT_WAITS = "What narrows access applies at once. What widens it, or weakens isolation, waits for two signatures."
WHILE_WAITING = "This form includes the changes that are waiting. Saving it voids the signatures on them."
AS_SECURITY = " If you do more than narrow, another security owner must confirm it."


@require_safe
def tenants(request: Any) -> HttpResponse:
    filters = TenantFilter(request.GET, register.tenants_for(request.user))
    return render(request, "tenants/tenants.html", {"filters": filters.form, "page": page_of(filters.qs, request)})


@require_safe
def tenant(request: Any, slug: str) -> HttpResponse:
    viewer = request.user
    found, fleet = register.tenant_for(viewer, slug), Fleet.now()
    steps, rollout = checklist(found, viewer, fleet), fleet.rollout(found.config_version)
    settling = found.status in (Status.PROVISIONING, Status.VERIFYING, Status.OFFBOARDED) and blocker(steps)
    changes = changes_for(viewer).filter(tenant=found.slug)
    context = {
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
    return render(request, "tenants/tenant.html", context)


def request_tenant(request: Any) -> HttpResponse:
    require(request.user, permissions.can_operate)
    return action_page(
        request,
        RequestForm(posted(request), request.user),
        partial(requests.request_tenant, actor=request.user),
        then=Tenant.get_absolute_url,
        done="The tenant is requested. It now waits for its owner and a security owner.",
        template="tenants/terms_form.html",
        title="Request a tenant",
        intro="Nothing reaches a gateway until the owner has approved and a security owner has confirmed.",
        submit="Request tenant",
        back=reverse("tenants:tenants"),
    )


def change(request: Any, slug: str) -> HttpResponse:
    found = _managed(request, slug)
    waiting = approvals.open_request(found)
    terms = waiting.terms if waiting else register.terms_of(found)
    return action_page(
        request,
        ChangeForm(posted(request), request.user, terms, revision=found.revision),
        partial(requests.change_tenant, found, actor=request.user),
        then=partial(_after_change, request, found),
        template="tenants/terms_form.html",
        title=f"Change {found.name}",
        intro=(WHILE_WAITING if waiting else WHAT_WAITS) + (AS_SECURITY if request.user.is_security else ""),
        submit="Save changes",
        back=found.get_absolute_url(),
    )


def transfer(request: Any, slug: str) -> HttpResponse:
    found = _managed(request, slug)
    return action_page(
        request,
        TransferForm(posted(request), initial={"revision": found.revision}),
        partial(requests.change_tenant, found, actor=request.user),
        then=partial(_after_change, request, found),
        title=f"Transfer {found.name}",
        intro=f"{found.owner} stays the owner until both have signed. Their keys are then flagged for replacement.",
        submit="Ask for the transfer",
        back=found.get_absolute_url(),
    )


def suspend(request: Any, slug: str) -> HttpResponse:
    found = _managed(request, slug)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(lifecycle.suspend_tenant, found, actor=request.user),
        then=found.get_absolute_url(),
        done=f"{found.name} is suspended.",
        title=f"Suspend {found.name}",
        intro="Gateways will refuse all its keys. The keys and the salt are kept, so it can be resumed.",
        submit="Suspend tenant",
        danger=True,
    )


def resume(request: Any, slug: str) -> HttpResponse:
    found = register.tenant_for(request.user, slug)
    require(request.user, permissions.can_resume, found)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(lifecycle.resume_tenant, found, actor=request.user),
        then=found.get_absolute_url(),
        done=f"{found.name} is resumed.",
        title=f"Resume {found.name}",
        intro="Its keys will work again, except those that were revoked or have expired.",
        submit="Resume tenant",
    )


def offboard(request: Any, slug: str) -> HttpResponse:
    found = _managed(request, slug)
    return action_page(
        request,
        OffboardForm(posted(request), found.slug),
        partial(lifecycle.offboard_tenant, found, actor=request.user),
        then=found.get_absolute_url(),
        title=f"Offboard {found.name}",
        intro="This cannot be undone. Its keys are revoked and its salt is destroyed. Its history stays, and its slug "
        "is never used again.",
        submit="Offboard tenant",
        danger=True,
    )


def _managed(request: Any, slug: str) -> Tenant:
    found = register.tenant_for(request.user, slug)
    require(request.user, permissions.can_manage, found)
    return found


def _after_change(request: Any, changed: Tenant, waiting: TenantRequest | None) -> str:
    in_part = "Saved. The marked terms wait for signatures, and any other change is in force."
    saved = in_part if changed.is_approved else "Saved. The request waits for signatures."
    messages.success(request, saved if waiting else "Saved and applied.")
    return (waiting or changed).get_absolute_url()
