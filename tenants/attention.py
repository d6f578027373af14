from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Exists, F, OuterRef, Q
from django.urls import reverse
from django.utils import timezone

from tenants.models import Endpoint, Maintainer, Person, Server, Signature, Status, Tenant
from tenants.models.credentials import usable
from tenants.models.register import ENDED
from tenants.models.servers import EJECTION_LIFETIME
from tenants.permissions import can_administer
from tenants.queries import inbox
from tenants.queries.duties import holders
from tenants.queries.register import keys_for, tenants_for
from tenants.rollout.queries import Fleet
from web.attention import MAX_ITEMS, Item

EXPIRY_WARNING = timedelta(days=14)
SEEN_BY_OUTSIDER = "A former owner or maintainer has seen it."

#: Setting a tenant up takes seconds, so one that takes longer than this is stalled.
SETUP_TIMEOUT = timedelta(minutes=2)

#: More requests than this are one line, which counts no further than `MAX_COUNTED`.
MAX_APPROVALS_LISTED = 4
MAX_COUNTED = 100


def waiting_for(viewer: Person) -> Iterator[Item]:
    yield from _signatures(viewer)
    yield from _keys(viewer)
    yield from _stalled(viewer)
    if viewer.sees_all:
        yield from _vacancies(viewer)
        yield from _offboardings()
        yield from _unreachable()


def _unreachable() -> Iterator[Item]:
    for server in Server.objects.filter(retired_at=None).exclude(discovery_error="")[:MAX_ITEMS]:
        url = server.get_absolute_url()
        yield Item("Server", f"{server} is unreachable", server.discovery_error, server.discovered_at, "Inspect", url)
    for server in Server.objects.filter(retired_at=None).exclude(source_error="")[:MAX_ITEMS]:
        title = f"{server} is out of step with {server.source}"
        yield Item("Server", title, server.source_error, None, "Inspect", server.get_absolute_url())
    down = Endpoint.objects.filter(server__retired_at=None, server__discovery_error="").exclude(error="")
    for endpoint in down.select_related("server")[:MAX_ITEMS]:
        title, url = f"{endpoint} of {endpoint.server} is down", endpoint.server.get_absolute_url()
        yield Item("Server", title, endpoint.error, endpoint.discovered_at, "Inspect", url)
    ejected = Endpoint.objects.filter(error="", ejected_at__gt=timezone.now() - EJECTION_LIFETIME)
    for endpoint in ejected.filter(server__retired_at=None).select_related("server")[:MAX_ITEMS]:
        title, url = f"{endpoint} of {endpoint.server} is failing", endpoint.server.get_absolute_url()
        yield Item("Server", title, "It hangs or fails, so gateways pass it over.", None, "Inspect", url)


def _signatures(viewer: Person) -> Iterator[Item]:
    waiting = list(inbox.waiting_for(viewer)[:MAX_COUNTED])
    if len(waiting) > MAX_APPROVALS_LISTED:
        count = f"{len(waiting)} or more" if len(waiting) == MAX_COUNTED else len(waiting)
        title, url = f"{count} requests wait for your signature", reverse("tenants:sign")
        yield Item("Approval", title, "You can sign them together.", waiting[0].opened_at, "Review them", url)
        return
    for turn in inbox.turns(viewer, waiting):
        request = turn.request
        if turn.capacity:
            detail = f"{request.requested_by}: {request.review or request.reason or 'no reason given'}"
            verb = "Confirm isolation" if turn.capacity == Signature.Capacity.SECURITY else "Review and approve"
            title = f"{request.kind.capitalize()} of {request.tenant.name}"
            yield Item("Approval", title, detail, request.opened_at, verb, turn.url)
        for partner in turn.partners[:MAX_ITEMS]:
            title, url = (
                f"{request.tenant.name} asks to share a cache with {partner.name}",
                request.sharing_url(partner),
            )
            yield Item("Sharing", title, "Each could learn the other's prompts.", request.opened_at, "Decide", url)


def _keys(viewer: Person) -> Iterator[Item]:
    working = keys_for(viewer).filter(usable(), replaced_at=None)
    maintains = Exists(Maintainer.objects.filter(tenant=OuterRef("tenant"), person=OuterRef("owner")))
    inherited = Q(owner__is_active=False) | Q(owner__isnull=False) & ~Q(owner=F("tenant__owner")) & ~Q(maintains)
    theirs = viewer.owned_tenants.order_by().values("pk").union(viewer.maintainerships.order_by().values("tenant"))
    expiring = Q(expires_at__lt=timezone.now() + EXPIRY_WARNING)
    for key in working.filter(inherited | expiring, tenant__in=theirs)[:MAX_ITEMS]:
        detail = SEEN_BY_OUTSIDER if key.needs_replacing else f"It expires on {timezone.localdate(key.expires_at)}."
        url = reverse("tenants:replace-key", args=[key.pk])
        yield Item("Key", f"The key {key} of {key.tenant.name} needs replacing", detail, key.created_at, "Replace", url)


def _stalled(viewer: Person) -> Iterator[Item]:
    setting_up = tenants_for(viewer).prefetch_related(None).filter(status__in=[Status.PROVISIONING, Status.VERIFYING])
    for tenant in setting_up.filter(status_since__lt=timezone.now() - SETUP_TIMEOUT)[:MAX_ITEMS]:
        title, detail = f"{tenant.name} is still {tenant.status}", tenant.verification_note
        yield Item("Tenant", title, detail, tenant.status_since, "See what blocks it", tenant.get_absolute_url())


def _vacancies(viewer: Person) -> Iterator[Item]:
    verb = "Name someone" if viewer.is_security else "See duties"
    for kind, holder in holders().items():
        if holder is None or not holder.is_active:
            title, detail = f"Nobody is accountable for {kind.label.lower()}", "No tenant can go live until someone is."
            yield Item(
                "Duty", title, detail, holder.deactivated_at if holder else None, verb, reverse("tenants:duties")
            )
    leavers = Person.objects.filter(is_active=False)
    for tenant in (
        Tenant.objects.filter(owner__in=leavers).exclude(status__in=ENDED).select_related("owner")[:MAX_ITEMS]
    ):
        transfer = reverse("tenants:transfer", args=[tenant.slug])
        verb, url = ("Transfer", transfer) if can_administer(viewer) else ("Inspect", tenant.get_absolute_url())
        detail = f"{tenant.owner} has left." + (" Their keys need replacing too." if tenant.is_approved else "")
        title, urgent = f"{tenant.name} needs a new owner", tenant.is_approved
        yield Item("Owner", title, detail, tenant.owner.deactivated_at, verb, url, urgent)


def _offboardings() -> Iterator[Item]:
    slowest = min((replica.applied or 0 for replica in Fleet.now().replicas), default=2**62)
    unfinished = Q(config_version__gt=slowest) | Q(salt__destroyed_at=None)
    overdue = Tenant.objects.filter(
        unfinished, status=Status.OFFBOARDED, status_since__lt=timezone.now() - SETUP_TIMEOUT
    )
    for tenant in overdue[:MAX_ITEMS]:
        title, detail = f"Offboarding {tenant.name} is incomplete", "A gateway or Vault has not confirmed it."
        yield Item("Tenant", title, detail, tenant.status_since, "Inspect", tenant.get_absolute_url(), urgent=True)
