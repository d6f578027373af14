"""Open requests, and whose signatures they lack."""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q, QuerySet

from tenants.models import Person, Signature, Tenant, TenantRequest
from tenants.models.register import APPROVED
from tenants.queries.register import sharing_with

Capacity = Signature.Capacity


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
    """The owner's, a security owner's, and one for each tenant whose cache the request would join."""
    counting = request.signatures.filter(revision=request.tenant.revision, digest=request.terms.digest)
    signed = {(signature.capacity, signature.partner_id): signature for signature in counting.select_related("person")}
    partners = sharing_with(request.tenant, request.joining.name) if request.joining else []
    return [
        Line(Capacity.OWNER, None, signed.get((Capacity.OWNER, None))),
        Line(Capacity.SECURITY, None, signed.get((Capacity.SECURITY, None))),
        *(Line(Capacity.PARTNER, partner, signed.get((Capacity.PARTNER, partner.pk))) for partner in partners),
    ]


def lacking(capacity: Capacity, partner: Tenant | None = None) -> QuerySet[TenantRequest]:
    """The open requests that have no such signature on their present revision."""
    signed = Signature.objects.filter(
        request=OuterRef("pk"), capacity=capacity, partner=partner, revision=OuterRef("tenant__revision")
    )
    return open_requests().filter(~Exists(signed))


def awaiting(person: Person) -> QuerySet[TenantRequest]:
    """The open requests that this person can sign as owner or as security owner."""
    mine = Q(pk__in=lacking(Capacity.OWNER).filter(approver=person).values("pk"))
    if person.is_security:
        others = lacking(Capacity.SECURITY).exclude(approver=person).exclude(authors=person)
        mine |= Q(pk__in=others.values("pk"))
    return open_requests().filter(mine)


def asking_to_share_with(partner: Tenant) -> QuerySet[TenantRequest]:
    """The open requests to join this tenant's cache, which its owner has not answered."""
    if partner.group_id is None or partner.status not in APPROVED:
        return open_requests().none()
    return lacking(Capacity.PARTNER, partner).filter(joining=partner.group_id).exclude(tenant=partner)
