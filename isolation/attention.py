from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.urls import reverse
from django.utils import timezone

from isolation.actions.releases import can_review
from isolation.models import Result
from isolation.probes.findings import Outcome
from isolation.queries.board import EndpointRows, Panel, latest_of_replicas, panels
from isolation.queries.runs import results_for
from tenants.models import Person, Status
from tenants.rollout.queries import Fleet
from web.attention import MAX_ITEMS, Item

EXPIRY_WARNING = timedelta(days=3)
#: An upload has no schedule that would ever clear its failure, unless someone runs it again.
OUTSIDE_MEMORY = timedelta(days=30)


def waiting_for(viewer: Person) -> Iterator[Item]:
    yield from map(_failure, _lasting_failures(viewer))
    if viewer.sees_all:
        found = panels(Fleet.now())
        yield from islice((item for panel in found for item in _review(viewer, panel)), MAX_ITEMS)
        yield from sorted((item for panel in found for item in _evidence(panel)), key=lambda i: not i.urgent)[
            :MAX_ITEMS
        ]
        if (replicas := latest_of_replicas()) and replicas.outcome == Outcome.FAILED:
            yield _failure(replicas)


def _lasting_failures(viewer: Person) -> list[Result]:
    """Those of tenants and of outside hosts that no later pass has answered."""
    failed = results_for(viewer).filter(outcome=Outcome.FAILED).order_by("-id").defer("evidence")
    later = Result.objects.filter(kind=OuterRef("kind"), id__gt=OuterRef("id")).exclude(outcome=Outcome.INCONCLUSIVE)
    of_tenants = failed.filter(
        ~Exists(later.filter(tenant=OuterRef("tenant"), server=OuterRef("server"))),
        tenant__status__in=[Status.VERIFYING, Status.LIVE],
    )
    from_outside = failed.filter(
        ~Exists(later.filter(server=None, tenant=None, run__trigger="outside", url=OuterRef("url"))),
        run__trigger="outside",
        at__gt=timezone.now() - OUTSIDE_MEMORY,
    )
    return [*of_tenants[:MAX_ITEMS], *from_outside[:MAX_ITEMS]]


def _failure(result: Result) -> Item:
    subject = result.tenant.name if result.tenant else result.server or result.url or "the gateways"
    title = f"The check of {result.get_kind_display()} failed for {subject}"
    return Item("Check", title, result.summary, result.at, "See the evidence", result.get_absolute_url(), urgent=True)


def _review(viewer: Person, panel: Panel) -> Iterator[Item]:
    if review := panel.review:
        verb = "Review and sign" if can_review(viewer) else "Inspect"
        detail = "What is new stays closed until it is signed."
        yield Item("Release", f"{review} needs a review", detail, review.seen_at, verb, review.get_absolute_url())


def _evidence(panel: Panel) -> Iterator[Item]:
    server, url, now = panel.server, f"{reverse('isolation:board')}#{panel.server.name}", timezone.now()
    if panel.is_too_old:
        detail = f"vLLM {server.version} has no cache_salt, so its routes are closed."
        yield Item("Check", f"{server} is too old to be shared", detail, server.discovered_at, "Inspect", url, True)
        return
    yield from (_failure(result) for result in panel.checks if result.outcome == Outcome.FAILED)
    for group in panel.endpoints:
        yield from _endpoint(group, url)
    for row in panel.served:
        if row.exception and row.exception.expires_at < now + EXPIRY_WARNING:
            title, detail = f"The {row.exception} ends soon", "The route closes then, unless a check has passed."
            yield Item("Check", title, detail, row.exception.granted_at, "Inspect", url)
    if panel.running:
        return
    unclear = [row.standing for row in panel.served if row.standing.may_be_excepted and not row.exception]
    overdue = panel.checked_at and now - panel.checked_at > timedelta(seconds=2 * settings.CHECK_INTERVAL_SECONDS)
    if overdue or any(row.stale for row in panel.rows):
        detail = "It is overdue." if overdue else "The server or the gateways have changed since."
        yield Item("Check", f"The evidence for {server} is stale", detail, panel.checked_at, "Run the checks", url)
    elif unclear:
        title = f"Checks of {len(unclear)} of the routes of {server} are inconclusive"
        yield Item("Check", title, unclear[0].summary, unclear[0].checked_at, "Inspect", url)


def _endpoint(group: EndpointRows, url: str) -> Iterator[Item]:
    """One line for an endpoint, since its models and routes mostly fail for one cause."""
    endpoint = group.endpoint
    if failing := group.failing:
        first = min(failing, key=lambda standing: standing.failing_since or standing.checked_at)
        others = f" and {len(failing) - 1} more" if failing[1:] else ""
        title, since = f"The route {first}{others} failed at {endpoint}", first.failing_since or first.failed_at
        yield Item("Check", title, first.summary, since, "See the evidence", url, urgent=True)
    elif group.is_too_old:
        detail = f"vLLM {endpoint.version} has no cache_salt, so its routes are closed."
        yield Item("Check", f"{endpoint} is too old to be shared", detail, endpoint.discovered_at, "Inspect", url, True)
    elif overdue := [row.standing for row in group.rows if row.is_overdue]:
        detail = "See that the slow worker runs and can reach the gateways. Until then a leak would go unnoticed."
        if any(standing.missed_probes for standing in overdue):
            detail = "The endpoint leaves them unanswered. If that goes on, its routes close."
        title, since = f"Light probes have stopped confirming {endpoint}", overdue[0].confirmed_at
        yield Item("Check", title, detail, since, "Inspect", url, urgent=True)
