"""The overview's lines about models."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q
from django.urls import reverse
from django.utils import timezone

from tenants.models import ModelReplacement, Person, ServedModel
from tenants.models.register import APPROVED
from tenants.queries import moves, replacements
from tenants.queries.register import tenants_for
from web.attention import MAX_ITEMS, Item

#: Checking a server takes minutes at most, so a move that waits longer needs someone.
MOVE_TIMEOUT = timedelta(minutes=2)


def waiting_for(viewer: Person) -> Iterator[Item]:
    for asked in replacements.awaiting(viewer)[:MAX_ITEMS]:
        title, url = (
            f"Replacement of {asked.model} by {asked.successor}",
            reverse("tenants:confirm-replacement", args=[asked.model_id]),
        )
        yield Item(
            "Approval", title, f"{asked.requested_by}: {asked.reason}", asked.requested_at, "Review and confirm", url
        )
    yield from _ending(viewer)
    if viewer.is_operator:
        yield from _stalled()


def _ending(viewer: Person) -> Iterator[Item]:
    """Owners and maintainers see their own deprecated models throughout, and operators any from its date on."""
    using = tenants_for(viewer).prefetch_related(None).filter(status__in=APPROVED, allowlist=OuterRef("pk"))
    theirs = using.filter(Q(owner=viewer) | Q(pk__in=viewer.maintainerships.values("tenant")))
    concerning = Exists(theirs) & (Q(offered=False) | Q(deprecated_at__isnull=False))
    if viewer.is_operator:
        concerning |= Exists(using) & Q(offered=False) | Q(retires_on__lte=timezone.localdate(), replaced_by=None)
    models = ServedModel.objects.filter(concerning, retired_at=None, server__retired_at=None).select_related("server")
    for model in models[:MAX_ITEMS]:
        url = model.get_absolute_url()
        if model.offered:
            title = f"{model} ends on {model.retires_on}"
            yield Item("Model", title, model.deprecation_notice, model.deprecated_at, "See who uses it", url)
        else:
            title, detail = f"The server {model.server} no longer lists {model.name}", "Requests for it are refused."
            yield Item("Model", title, detail, None, "See who uses it", url, urgent=True)


def _stalled() -> Iterator[Item]:
    overdue, verb = timezone.now() - MOVE_TIMEOUT, "See what blocks it"
    confirmed = replacements.open_replacements().filter(state=ModelReplacement.State.CONFIRMED)
    for asked in confirmed.filter(Q(confirmed_at__lt=overdue) | ~Q(conflicts=""))[:MAX_ITEMS]:
        title, detail = f"The {asked} is waiting", asked.conflicts or "The successor is not cleared."
        yield Item("Model", title, detail, asked.confirmed_at, verb, asked.get_absolute_url())
    for request in moves.held_requests().exclude(signatures__signed_at__gt=overdue)[:MAX_ITEMS]:
        title, detail = f"The signed change of {request.tenant.name} is waiting", "Its new model is not cleared."
        yield Item("Model", title, detail, request.opened_at, verb, request.get_absolute_url())
