"""Answering an open request. The last signature puts it in force."""

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, System, only_saltern, require
from audit.errors import Conflict
from tenants import permissions
from tenants.actions import placing
from tenants.actions.requests import change_tenant, enact, reload
from tenants.actions.voiding import void_lapsed_signatures
from tenants.models import CacheScope, Person, Signature, Status, Tenant, TenantRequest
from tenants.queries import approvals, moves
from tenants.queries.policy import violations
from tenants.queries.register import terms_of
from tenants.rollout.publishing import publish

Capacity = Signature.Capacity
State = TenantRequest.State
VOIDING = System("signature rules")

#: The action of each signature's change record.
RECORDED_AS = {
    Capacity.OWNER: "request.approved",
    Capacity.SECURITY: "request.isolation_confirmed",
    Capacity.HANDOVER: "request.handed_over",
    Capacity.PARTNER: "sharing.agreed",
}


@audited_transaction
def approve(tenant: Tenant, *, actor: Person, reason: str, revision: int | None = None) -> None:
    """Sign as the owner that the request names, or as the present owner of a tenant that it transfers."""
    request = _open(tenant, revision)
    if permissions.can_hand_over(actor, request) and approvals.capacity_of(actor, request):
        _sign(request, Capacity.HANDOVER, actor, reason)
    else:
        require(actor, permissions.can_approve, request)
        _sign(request, Capacity.OWNER, actor, reason)


@audited_action(permissions.can_secure)
def confirm_isolation(tenant: Tenant, *, actor: Person, reason: str, revision: int | None = None) -> None:
    """Sign as a security owner. On a transfer, a second one signs in place of the present owner."""
    request = _open(tenant, revision)
    require(actor, permissions.can_confirm, request)
    if (capacity := approvals.capacity_of(actor, request)) is None:
        raise Conflict("The request already has the isolation confirmation, or your signature.")
    _sign(request, capacity, actor, reason)


@audited_transaction
def agree_to_share(
    request: TenantRequest, partner: Tenant, *, actor: Person, reason: str, revision: int | None = None
) -> None:
    """Sign, as the owner of `partner`, for another tenant to join its cache."""
    _sign(_asking(request, partner, actor, revision), Capacity.PARTNER, actor, reason, partner)


@audited_transaction
def decline_to_share(
    request: TenantRequest, partner: Tenant, *, actor: Person, reason: str, revision: int | None = None
) -> None:
    """Take the group out of the request. A partner has no say in the rest of it, and cannot end a new tenant."""
    tenant = _asking(request, partner, actor, revision).tenant
    record(actor, "sharing.declined", partner, after={"with": tenant.name}, reason=reason)
    refusal = f"The owner of {partner.name} declined to share its cache."
    scope = tenant.cache_scope if tenant.is_approved else CacheScope.TENANT.value
    change_tenant(tenant, actor=placing.SHARING, reason=refusal, cache_scope=scope)


@audited_transaction
def reject(tenant: Tenant, *, actor: Actor, reason: str, revision: int | None = None) -> None:
    request = _open(tenant, revision)
    require(actor, permissions.can_reject, request)
    _turn_down(request, State.REJECTED, actor=actor, reason=reason)


@audited_transaction
def withdraw(tenant: Tenant, *, actor: Actor, reason: str, revision: int | None = None) -> None:
    request = _open(tenant, revision)
    require(actor, permissions.can_withdraw, request)
    _turn_down(request, State.WITHDRAWN, actor=actor, reason=reason)


@audited_action(only_saltern, optimistic=True, reload=True)
def review_held_request(request: TenantRequest, *, actor: Actor) -> bool:
    """Whether a request that was signed, and held for its new models' checks, can apply now."""
    if request.state != State.OPEN or not request.is_held:
        return False
    _void_lapsed(request)
    if not all(line.signature for line in approvals.lines(request)):
        update(request, signed_revision=None)
        return False
    return not moves.hold_for(request) and not violations(request.tenant, request.terms)


@audited_transaction
def apply_held_request(request: TenantRequest, *, actor: Actor) -> None:
    if review_held_request(request, actor=actor):
        _apply(request, actor=actor)


def _open(tenant: Tenant, revision: int | None) -> TenantRequest:
    reload(tenant, revision)
    if (request := approvals.open_request(tenant)) is None:
        raise Conflict(f"Nothing is waiting for a signature: {tenant} is {tenant.status} and has no open request.")
    return request


def _asking(request: TenantRequest, partner: Tenant, actor: Person, revision: int | None) -> TenantRequest:
    partner.refresh_from_db()
    require(actor, permissions.can_agree_to_share, partner)
    found = approvals.asking_to_share_with(partner).filter(pk=request.pk).first()
    if found is None or revision not in (None, found.tenant.revision):
        raise Conflict("That request was changed or answered after you opened it. Nothing was saved.")
    return found


def _sign(
    request: TenantRequest, capacity: Capacity, actor: Person, reason: str, partner: Tenant | None = None
) -> None:
    tenant, terms = request.tenant, request.terms
    if found := violations(tenant, terms):
        # A partner's owner is not entitled to the details of the tenant that asks.
        told = ["Ask a security owner."] if partner else [violation.message_for(actor) for violation in found]
        raise Conflict(f"The request cannot be signed as it stands. {' '.join(told)}")
    _void_lapsed(request)
    lines = approvals.lines(request)
    missing = [(line.capacity, line.partner) for line in lines if line.signature is None]
    if (capacity, partner) not in missing:
        raise Conflict(f"The request already has the {capacity.label.lower()}.")
    if not partner and actor in [line.signature.person for line in lines if line.signature and not line.partner]:
        raise Conflict("You have already signed this request. Its other signatures must be other people's.")
    signed = {"revision": tenant.revision, "digest": terms.digest}
    Signature.objects.create(request=request, capacity=capacity, person=actor, partner=partner, reason=reason, **signed)
    if partner:
        record(actor, RECORDED_AS[capacity], partner, after={"with": tenant.name, **signed}, reason=reason)
    else:
        record(actor, RECORDED_AS[capacity], request, after=signed, reason=reason)
    if len(missing) == 1:
        _apply_or_hold(request, actor=placing.SHARING if partner else actor)


def _void_lapsed(request: TenantRequest) -> None:
    for lapsed in approvals.lapsed_signatures().filter(request=request).select_related("person"):
        void_lapsed_signatures(lapsed.person, actor=VOIDING, reason="They could no longer give this signature.")


def _apply_or_hold(request: TenantRequest, *, actor: Actor) -> None:
    if hold := moves.hold_for(request):
        update(request, signed_revision=request.tenant.revision)
        record(actor, "request.held", request, reason=hold)
    else:
        _apply(request, actor=actor)


def _apply(request: TenantRequest, *, actor: Actor) -> None:
    tenant = request.tenant
    # A partner's people are not this tenant's business. Its own records name them.
    signers = [line.signature.person for line in approvals.lines(request) if line.signature and not line.partner]
    parties = {"requested_by": request.requested_by, "signed_by": signers}
    request.close(State.APPLIED)
    tenant.revision += 1
    if tenant.status != Status.PENDING:
        enact(tenant, terms_of(tenant), request.terms, "request.applied", actor=actor, reason=request.reason, **parties)
        return
    placing.move_cache(tenant, leaving="", joining=request.terms.group)
    moved = tenant.move_to(Status.PROVISIONING)
    moved["after"] |= parties
    placing.claim_servers(tenant)
    publish(record(actor, "tenant.approved", tenant, reason=request.reason, **moved), tenants=[tenant])


def _turn_down(request: TenantRequest, state: State, *, actor: Actor, reason: str) -> None:
    """A new tenant is rejected with its request. A review outlives the changes that waited beside it."""
    tenant = request.tenant
    tenant.revision += 1
    tenant.save(update_fields=["revision"])
    if tenant.status == Status.PENDING:
        request.close(state)
        record(actor, f"request.{state}", request, reason=reason, **tenant.move_to(Status.REJECTED))
        return
    current = terms_of(tenant)
    dropped = request.terms.changes_to(current)
    if not request.review:
        request.close(state)
    elif dropped:
        request.content, request.approver, request.joining = current.as_json(), tenant.owner, None
        request.save()
    else:
        raise Conflict("A review cannot be rejected or withdrawn. Make the terms fit to sign, or suspend the tenant.")
    record(actor, f"request.{state}", request, reason=reason, **dropped)
