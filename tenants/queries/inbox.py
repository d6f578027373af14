"""All that waits for one person's signature, in a fixed number of queries."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from tenants.models import Person, RequestBatch, Signature, Tenant, TenantRequest
from tenants.models.register import APPROVED
from tenants.queries import approvals

Capacity = Signature.Capacity

MAX_BATCHES_SHOWN = 5


@dataclass(frozen=True)
class Turn:
    """What one person can sign on one request."""

    request: TenantRequest
    #: Other than as a partner.
    capacity: Capacity | None
    #: Their tenants whose cache it asks to join.
    partners: list[Tenant]
    #: False for someone who is only a partner. They may learn the tenant's name, slug and owner, and nothing else.
    sees_terms: bool

    @property
    def is_due(self) -> bool:
        return bool(self.capacity or self.partners)

    @property
    def url(self) -> str:
        if self.capacity or not self.partners:
            return self.request.get_absolute_url()
        return self.request.sharing_url(self.partners[0])

    @property
    def token(self) -> str:
        """How a form names the revision that it showed."""
        return f"{self.request.tenant.slug}:{self.request.tenant.revision}"


def waiting_for(person: Person) -> QuerySet[TenantRequest]:
    """Oldest first, with the requests to join the cache of one of their tenants."""
    unanswered = _sharers(person).filter(~Q(pk=OuterRef("tenant")), group=OuterRef("joining"))
    agreed = approvals.standing_signatures().filter(request=OuterRef(OuterRef("pk")), partner=OuterRef("pk"))
    sharing = approvals.open_requests().filter(Exists(unanswered.filter(~Exists(agreed))), joining__isnull=False)
    found = approvals.awaiting(person) | approvals.open_requests().filter(pk__in=sharing.values("pk"))
    return found.order_by("opened_at", "pk")


def in_batch(requests: QuerySet[TenantRequest], viewer: Person, batch: int) -> QuerySet[TenantRequest]:
    return _seen_in_full(requests, viewer).filter(batch=batch)


def batches(requests: QuerySet[TenantRequest], viewer: Person) -> list[tuple[RequestBatch, int]]:
    """The latest batches among these requests, each with how many of them it holds."""
    filed = _seen_in_full(requests, viewer).filter(batch__isnull=False).order_by("-batch_id")
    counts = dict(filed.values_list("batch_id").annotate(Count("pk"))[:MAX_BATCHES_SHOWN])
    return [(batch, counts[batch.pk]) for batch in RequestBatch.objects.filter(pk__in=counts).order_by("-pk")]


def turns(person: Person, requests: Sequence[TenantRequest]) -> list[Turn]:
    """For showing. When someone signs, `approvals.capacity_of` decides."""
    if not requests:
        return []

    def among(found: QuerySet[TenantRequest]) -> set[int]:
        return set(found.filter(pk__in=[request.pk for request in requests]).values_list("pk", flat=True))

    due, visible = among(approvals.awaiting(person)), among(approvals.requests_for(person))
    to_approve = among(approvals.lacking(Capacity.OWNER).filter(approvals.approvable_by(person)))
    to_confirm = among(approvals.lacking(Capacity.SECURITY))
    sharers = list(_sharers(person).filter(group__in={request.joining_id for request in requests}))
    agreements = approvals.standing_signatures().filter(partner__in=sharers, request__in=requests)
    agreed = set(agreements.values_list("request", "partner"))

    def capacity(request: TenantRequest) -> Capacity | None:
        if request.pk not in due:
            return None
        if request.pk in to_approve:
            return Capacity.OWNER
        confirms = request.pk in to_confirm and request.tenant.owner_id != person.pk
        return Capacity.SECURITY if confirms else Capacity.HANDOVER

    def partners(request: TenantRequest) -> list[Tenant]:
        asked = (one for one in sharers if one.group_id == request.joining_id and one.pk != request.tenant_id)
        return [one for one in asked if (request.pk, one.pk) not in agreed]

    return [Turn(request, capacity(request), partners(request), request.pk in visible) for request in requests]


def next_turn(person: Person, after: TenantRequest) -> Turn | None:
    """The next in the inbox, or else the first, so that one that was passed over does not come up every time."""
    waiting = waiting_for(person)
    later = Q(opened_at__gt=after.opened_at) | Q(opened_at=after.opened_at, pk__gte=after.pk)
    found = waiting.filter(later).first() or waiting.first()
    return turns(person, [found])[0] if found else None


def _sharers(person: Person) -> QuerySet[Tenant]:
    return Tenant.objects.filter(owner=person, status__in=APPROVED, group__isnull=False)


def _seen_in_full(requests: QuerySet[TenantRequest], viewer: Person) -> QuerySet[TenantRequest]:
    return requests if viewer.sees_all else requests.filter(tenant__slug__in=viewer.tenant_slugs)
