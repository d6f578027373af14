"""Open requests, and whose signatures they lack."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from tenants import permissions
from tenants.models import Maintainer, Person, Role, Signature, Tenant, TenantRequest
from tenants.models.register import APPROVED
from tenants.queries.people import holding
from tenants.queries.register import sharing_with

Capacity = Signature.Capacity
Authorship = TenantRequest.authors.through


@dataclass(frozen=True)
class Line:
    """A signature that a request needs."""

    capacity: Capacity
    partner: Tenant | None
    signature: Signature | None


def open_requests() -> QuerySet[TenantRequest]:
    return TenantRequest.objects.filter(state=TenantRequest.State.OPEN).select_related("tenant", "approver", "joining")


def open_request(tenant: Tenant) -> TenantRequest | None:
    request = open_requests().filter(tenant=tenant).first()
    if request:
        request.tenant = tenant
    return request


def in_good_standing(tenants: QuerySet[Tenant]) -> QuerySet[Tenant]:
    """Those whose approval still holds: the owner has not left, and no rise in sensitivity waits to be signed."""
    under_review = open_requests().filter(tenant=OuterRef("pk")).exclude(review="")
    return tenants.filter(~Exists(under_review), owner__is_active=True)


def requests_for(viewer: Person) -> QuerySet[TenantRequest]:
    return open_requests() if viewer.sees_all else open_requests().filter(tenant__slug__in=viewer.tenant_slugs)


def lines(request: TenantRequest) -> list[Line]:
    """The owner's, a security owner's, the handover of a transfer, and one for each tenant whose cache it joins."""
    return lines_of([request])[request]


def lines_of(requests: Collection[TenantRequest]) -> dict[TenantRequest, list[Line]]:
    standing = Signature.objects.filter(request__in=requests, voided_at=None).select_related("person")
    signed = {(one.request_id, one.revision, one.digest, one.capacity, one.partner_id): one for one in standing}
    handovers = set(_needing_handover().filter(pk__in=[request.pk for request in requests if request.is_transfer]))
    found = {}
    for request in requests:
        own = [Capacity.OWNER, Capacity.SECURITY, *[Capacity.HANDOVER] * (request in handovers)]
        partners = sharing_with(request.tenant, request.joining.name) if request.joining else []
        present = (request.pk, request.tenant.revision, request.terms.digest)
        found[request] = [
            *(Line(capacity, None, signed.get((*present, capacity, None))) for capacity in own),
            *(Line(Capacity.PARTNER, one, signed.get((*present, Capacity.PARTNER, one.pk))) for one in partners),
        ]
    return found


def capacity_of(person: Person, request: TenantRequest, its_lines: list[Line] | None = None) -> Capacity | None:
    """The signature that this person can give now, other than a partner's. Nobody gives two of these."""
    own = [line for line in its_lines or lines(request) if line.partner is None]
    if any(line.signature and line.signature.person_id == person.pk for line in own):
        return None
    confirms = permissions.can_confirm(person, request)
    allowed = {
        Capacity.OWNER: permissions.can_approve(person, request),
        Capacity.SECURITY: confirms,
        Capacity.HANDOVER: confirms or permissions.can_hand_over(person, request),
    }
    return next((line.capacity for line in own if not line.signature and allowed[line.capacity]), None)


def lacking(capacity: Capacity, partner: Tenant | None = None) -> QuerySet[TenantRequest]:
    """The open requests that have no such signature on their present revision."""
    requests = _needing_handover() if capacity == Capacity.HANDOVER else open_requests()
    return requests.filter(~_signed(capacity=capacity, partner=partner))


def approvable_by(person: Person) -> Q:
    """Matches the requests for which `permissions.can_approve` holds."""
    standing_in = Maintainer.objects.filter(person=person, may_approve=True).values("tenant")
    return Q(approver=person) | Q(tenant__in=standing_in, review="", joining=None, approver=F("tenant__owner"))


def involving(person: Person) -> Q:
    """Matches the requests that `permissions.can_confirm` keeps this security owner from confirming."""
    wrote = Exists(Authorship.objects.filter(tenantrequest=OuterRef("pk"), person=person))
    return approvable_by(person) | Q(tenant__owner=person) | Q(wrote)


def awaiting(person: Person) -> QuerySet[TenantRequest]:
    """The open requests for which `capacity_of` gives this person a capacity."""
    handovers = lacking(Capacity.HANDOVER)
    mine = Q(
        pk__in=lacking(Capacity.OWNER).filter(approvable_by(person), ~_signed(person=person, partner=None)).values("pk")
    )
    mine |= Q(pk__in=handovers.filter(tenant__owner=person).values("pk"))
    if person.is_security and not person.is_automation:
        others = open_requests().filter(~_signed(capacity=Capacity.SECURITY) | Q(pk__in=handovers.values("pk")))
        others = others.exclude(involving(person))
        mine |= Q(pk__in=others.filter(~_signed(person=person, partner=None)).values("pk"))
    return open_requests().filter(mine)


def standing_signatures() -> QuerySet[Signature]:
    """Those that count towards an open request."""
    on_open_requests = Signature.objects.filter(request__state=TenantRequest.State.OPEN)
    return on_open_requests.filter(revision=F("request__tenant__revision"), voided_at=None)


def lapsed_signatures() -> QuerySet[Signature]:
    """Standing signatures that their signer could no longer give."""
    security = holding(Role.SECURITY, "person__")
    stand_ins = Maintainer.objects.filter(
        tenant=OuterRef("request__tenant"), person=OuterRef("person"), may_approve=True
    )
    entitled = (
        Q(capacity=Capacity.OWNER) & (Q(person=F("request__approver")) | Q(Exists(stand_ins)))
        | Q(capacity=Capacity.SECURITY) & security
        | Q(capacity=Capacity.HANDOVER) & (security | Q(person=F("request__tenant__owner")))
        | Q(capacity=Capacity.PARTNER, person=F("partner__owner"))
    )
    return standing_signatures().exclude(entitled, person__is_active=True)


def transfers() -> QuerySet[TenantRequest]:
    return open_requests().filter(tenant__status__in=APPROVED).exclude(approver=F("tenant__owner"))


def _needing_handover() -> QuerySet[TenantRequest]:
    """A transfer takes three people. For an owner who has left, whoever asked for it can be the third."""
    asked_by_new_owner = Authorship.objects.filter(tenantrequest=OuterRef("pk"), person=OuterRef("approver"))
    return transfers().filter(Q(tenant__owner__is_active=True) | Exists(asked_by_new_owner))


def _signed(**matching: object) -> Exists:
    present = Signature.objects.filter(request=OuterRef("pk"), revision=OuterRef("tenant__revision"), voided_at=None)
    return Exists(present.filter(**matching))


def asking_to_share_with(partner: Tenant) -> QuerySet[TenantRequest]:
    """The open requests to join this tenant's cache, which its owner has not answered."""
    if partner.group_id is None or partner.status not in APPROVED:
        return open_requests().none()
    return lacking(Capacity.PARTNER, partner).filter(joining=partner.group_id).exclude(tenant=partner)
