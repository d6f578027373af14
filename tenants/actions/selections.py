"""One action on many tenants or requests, all or none. Each is judged and recorded as it would be alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError

from audit.actions import audited_transaction, urgent_transaction
from audit.actors import Actor, require
from audit.errors import Conflict
from tenants import permissions
from tenants.actions import lifecycle, signing
from tenants.actions.requests import change_tenant, file_as_batch, require_revision
from tenants.models import Isolation, Person, Signature, Status, Tenant, TenantRequest
from tenants.queries import approvals, inbox
from tenants.queries.register import tenants_for
from tenants.terms import LIMITS

#: Other writers wait meanwhile, unless they are urgent.
MAX_TENANTS = 100
MAX_REQUESTS = 250


@dataclass(frozen=True)
class Signed:
    tenant: str
    capacities: list[str]
    #: Whether this was the last signature, and the request is now in force.
    applied: bool


@contextmanager
def naming(tenant: Tenant) -> Iterator[None]:
    """Say which tenant of a selection a refusal is about."""
    try:
        yield
    except PermissionDenied as error:
        raise PermissionDenied(f"{tenant}: {error} Nothing was changed.") from None
    except ValidationError as error:
        raise type(error)(f"{tenant}: {' '.join(error.messages)} Nothing was changed.") from None


@audited_transaction
def sign_requests(*, actor: Person, reason: str, requests: Sequence[Mapping[str, Any]]) -> list[Signed]:
    """Give every signature that is open to the actor on each `{tenant, revision}`."""
    revisions = _revisions(requests)
    waiting = inbox.waiting_for(actor).filter(tenant__slug__in=revisions).select_related("tenant__owner")
    read = ("authors", "tenant__maintainers", "tenant__allowlist__server", "tenant__memberships__person")
    turns = {turn.request.tenant.slug: turn for turn in inbox.turns(actor, list(waiting.prefetch_related(*read)))}
    for slug, revision in revisions.items():
        if slug not in turns:
            raise _refusal(slug, actor)
        require_revision(turns[slug].request.tenant, revision)
    signed = _sign_together([turn.request for turn in turns.values() if _stands_alone(turn.request)], actor, reason)
    return [signed.get(slug) or _sign(turns[slug], at, actor=actor, reason=reason) for slug, at in revisions.items()]


@audited_transaction
def reject_requests(*, actor: Person, reason: str, requests: Sequence[Mapping[str, Any]]) -> list[Tenant]:
    """Turn down each `{tenant, revision}`. A pending tenant ends with its request."""
    revisions = _revisions(requests)
    tenants = list(tenants_for(actor).prefetch_related(None).filter(slug__in=revisions))
    if missing := revisions.keys() - {tenant.slug for tenant in tenants}:
        raise _refusal(min(missing), actor)
    for tenant in tenants:
        with naming(tenant):
            signing.reject(tenant, actor=actor, reason=reason, revision=revisions[tenant.slug])
    return tenants


@audited_transaction
def resume_tenants(tenants: Sequence[Tenant], *, actor: Actor, reason: str) -> None:
    """One that someone else has just resumed is no reason to leave the others stopped."""
    current = list(Tenant.objects.filter(pk__in=[tenant.pk for tenant in tenants]).select_related("salt"))
    suspended = [tenant for tenant in current if tenant.status == Status.SUSPENDED]
    for tenant in current:
        with naming(tenant):
            require(actor, permissions.can_resume if tenant in suspended else permissions.can_manage, tenant)
            if not tenant.is_approved:
                raise Conflict(f"It is {tenant.status}, so there is nothing to resume.")
    lifecycle.resume_each(suspended, actor=actor, reason=reason)


@urgent_transaction
def suspend_tenants(tenants: Sequence[Tenant], *, actor: Actor, reason: str) -> None:
    """One that someone else has just suspended is no reason to leave the others running."""
    current = list(Tenant.objects.filter(pk__in=[tenant.pk for tenant in tenants]))
    for tenant in current:
        with naming(tenant):
            require(actor, permissions.can_manage, tenant)
            if not tenant.is_approved:
                raise Conflict(f"It is {tenant.status}, so there is nothing to suspend.")
    lifecycle.suspend_each([one for one in current if is_suspendable(one, actor)], actor=actor, reason=reason)


def is_suspendable(tenant: Tenant, actor: Actor) -> bool:
    """Staff can take over an owner's suspension, which the owner then cannot lift."""
    by_staff = not isinstance(actor, Person) or permissions.can_administer(actor)
    return tenant.is_approved and (tenant.status != Status.SUSPENDED or (tenant.suspended_by_owner and by_staff))


@audited_transaction
def change_limits(tenants: Sequence[Tenant], *, actor: Actor, reason: str, **limits: Any) -> int:
    """Lower limits apply at once. Gives the number of tenants whose change waits, in one batch, for signatures."""
    if not limits or not set(limits) <= set(LIMITS):
        raise ValidationError("Give at least one limit to change.")
    waiting = []
    for tenant in tenants:
        with naming(tenant):
            tenant.refresh_from_db()
            revision = tenant.revision
            if change_tenant(tenant, actor=actor, reason=reason, **limits) and tenant.revision != revision:
                waiting.append(tenant.slug)
    file_as_batch(waiting, actor=actor, title=reason)
    return len(waiting)


def _revisions(requests: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    revisions = {one["tenant"]: one["revision"] for one in requests}
    if len(revisions) < len(requests):
        raise ValidationError({"requests": "Name each tenant once."})
    return revisions


def _stands_alone(request: TenantRequest) -> bool:
    """Whether it leaves alone all that others are judged by: sharing groups and dedicated servers."""
    tenant, terms = request.tenant, request.terms
    return not (tenant.group_id or terms.group) and Isolation.DEDICATED not in (tenant.isolation, terms.isolation)


def _sign_together(requests: list[TenantRequest], actor: Person, reason: str) -> dict[str, Signed]:
    together, given = signing.Signing(requests, actor=actor, reason=reason), {}
    for request, lines in together.lines.items():
        if (capacity := approvals.capacity_of(actor, request, lines)) is None:
            raise _refusal(request.tenant.slug, actor)
        with naming(request.tenant):
            together.add(request, capacity)
        given[request] = [str(capacity)]
    together.save()
    return {one.tenant.slug: Signed(one.tenant.slug, given[one], one.state == one.State.APPLIED) for one in requests}


def _sign(turn: inbox.Turn, revision: int, *, actor: Person, reason: str) -> Signed:
    request, tenant = turn.request, turn.request.tenant
    with naming(tenant):
        tenant.refresh_from_db()
        if tenant.revision != revision:
            raise Conflict("Another of these requests changes the sharing group that it joins. Sign that one first.")
        if turn.capacity:
            sign = signing.confirm_isolation if permissions.can_confirm(actor, request) else signing.approve
            sign(tenant, actor=actor, reason=reason, revision=revision)
        for partner in turn.partners:
            signing.agree_to_share(request, partner, actor=actor, reason=reason, revision=revision)
    request.refresh_from_db(fields=["state"])
    capacities = [*filter(None, [turn.capacity]), *(Signature.Capacity.PARTNER for _ in turn.partners[:1])]
    return Signed(tenant.slug, list(map(str, capacities)), request.state == TenantRequest.State.APPLIED)


def _refusal(slug: str, actor: Person) -> Exception:
    """Another's tenant is refused exactly like one that does not exist."""
    tenant = tenants_for(actor).filter(slug=slug).first()
    if tenant is None:
        return PermissionDenied(f"{slug}: Not found, or nothing of it waits for you. Nothing was changed.")
    request = approvals.open_request(tenant)
    if request is None:
        return Conflict(f"{slug}: It has no open request any more. Nothing was changed.")
    if any(
        may(actor, request) for may in (permissions.can_approve, permissions.can_confirm, permissions.can_hand_over)
    ):
        return Conflict(f"{slug}: It already has the signature that you could give. Nothing was changed.")
    rule = "A request is signed by its owner, and by a security owner who did not write it."
    return PermissionDenied(f"{slug}: {rule} Nothing was changed.")
