"""Answering an open request. The last signature puts it in force."""

from collections.abc import Collection, Mapping

from django.utils import timezone

from audit.actions import Entry, audited_action, audited_transaction, record, update
from audit.actors import Actor, System, only_saltern, require
from audit.bulk import Rows, record_many
from audit.errors import Conflict
from tenants import permissions
from tenants.actions import placing
from tenants.actions.batches import Batch
from tenants.actions.requests import change_tenant, follow_terms, reload
from tenants.actions.voiding import void_lapsed_signatures
from tenants.models import CacheScope, Person, Signature, Status, Tenant, TenantRequest
from tenants.queries import approvals, moves
from tenants.queries.approvals import Line
from tenants.queries.policy import PolicyFacts, violations
from tenants.queries.register import terms_of
from tenants.rollout.publishing import publish_each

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
        _apply_each(approvals.lines_of([request]), actor=actor)


class Signing:
    """One person's signatures, saved together. The caller holds the transaction, and has checked their capacities.

    Each request is judged by the register as it was at the start, so no two may concern one group or dedicated server.
    """

    def __init__(self, requests: Collection[TenantRequest], *, actor: Person, reason: str) -> None:
        _void_lapsed(*requests)
        self.lines = approvals.lines_of(requests)
        self._actor, self._reason, self._facts = actor, reason, PolicyFacts()
        self._added: list[Signature] = []

    def add(self, request: TenantRequest, capacity: Capacity, partner: Tenant | None = None) -> None:
        actor, lines, terms = self._actor, self.lines[request], request.terms
        if found := violations(request.tenant, terms, self._facts):
            # A partner's owner is not entitled to the details of the tenant that asks.
            told = ["Ask a security owner."] if partner else [violation.message_for(actor) for violation in found]
            raise Conflict(f"The request cannot be signed as it stands. {' '.join(told)}")
        if (unsigned := Line(capacity, partner, None)) not in lines:
            raise Conflict(f"The request already has the {capacity.label.lower()}.")
        if not partner and actor in _signers(lines):
            raise Conflict("You have already signed this request. Its other signatures must be other people's.")
        signed = {"revision": request.tenant.revision, "digest": terms.digest, "reason": self._reason}
        self._added.append(Signature(request=request, capacity=capacity, person=actor, partner=partner, **signed))
        lines[lines.index(unsigned)] = Line(capacity, partner, self._added[-1])

    def save(self) -> None:
        record_many(self._actor, [_entry(signature) for signature in Signature.objects.bulk_create(self._added)])
        actor = placing.SHARING if any(signature.partner for signature in self._added) else self._actor
        complete = {request: lines for request, lines in self.lines.items() if all(line.signature for line in lines)}
        _apply_each({request: lines for request, lines in complete.items() if not _hold(request, actor)}, actor=actor)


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
    signing = Signing([request], actor=actor, reason=reason)
    signing.add(request, capacity, partner)
    signing.save()


def _entry(signature: Signature) -> Entry:
    request, partner = signature.request, signature.partner
    after = {"revision": signature.revision, "digest": signature.digest}
    after |= {"with": request.tenant.name} if partner else {}
    return Entry(RECORDED_AS[Capacity(signature.capacity)], partner or request, after=after, reason=signature.reason)


def _signers(lines: list[Line]) -> list[Person]:
    """A partner's people are not this tenant's business. Its own records name them."""
    return [line.signature.person for line in lines if line.signature and not line.partner]


def _void_lapsed(*requests: TenantRequest) -> None:
    for lapsed in approvals.lapsed_signatures().filter(request__in=requests).select_related("person"):
        void_lapsed_signatures(lapsed.person, actor=VOIDING, reason="They could no longer give this signature.")


def _hold(request: TenantRequest, actor: Actor) -> bool:
    leaving = {model.reference for model in request.tenant.allowlist.all()} - set(request.terms.models)
    if hold := leaving and moves.hold_for(request):
        update(request, signed_revision=request.tenant.revision)
        record(actor, "request.held", request, reason=hold)
    return bool(hold)


def _apply_each(signed: Mapping[TenantRequest, list[Line]], *, actor: Actor) -> None:
    old = {request: terms_of(request.tenant) for request in signed if request.tenant.is_approved}
    batch, entries = Batch([request.terms for request in old], actor=actor), []
    for request, lines in signed.items():
        tenant, request.state, request.closed_at = request.tenant, State.APPLIED, timezone.now()
        tenant.revision += 1
        if request in old:
            batch.write_terms(tenant, request.terms)
            action, changes = "request.applied", old[request].changes_to(request.terms)
        else:
            action, changes = "tenant.approved", tenant.set_status(Status.PROVISIONING)
        after = changes.get("after", {}) | {"requested_by": request.requested_by, "signed_by": _signers(lines)}
        entries.append(Entry(action, tenant, changes.get("before"), after, request.reason))
    Rows(list(signed), updating=["state", "closed_at"]).save()
    batch.save()
    for request, terms in old.items():
        follow_terms(request.tenant, terms, request.terms, actor=actor)
    placing.place_new(new := [request.tenant for request in signed if request not in old])
    Rows(new, updating=["status", "status_since", "revision", "salt"]).save()
    if entries:
        publish_each(dict(zip((request.tenant for request in signed), record_many(actor, entries), strict=True)))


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
