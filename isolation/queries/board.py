"""The present state of every server's evidence, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from gateway.contract import ALL_ROUTES, Closure, Shape
from isolation.models import CheckRun, Release, Result, RouteException, Standing
from isolation.probes.bodies import COMBINATIONS
from isolation.probes.findings import ROUTE_CHECKS, Check, Outcome
from isolation.probes.separation import in_words
from isolation.queries.routes import basis_of, exceptions_in_force, is_stale, is_too_old_to_share, standings
from tenants.models import Endpoint, Isolation, ServedModel, Server
from tenants.rollout.queries import Fleet

SERVER_CHECKS = (Check.DENIED_ROUTES, Check.ROTATION, Check.SCRAPING)
#: The light probes that may go by without confirming an open route before the pages call it overdue.
OVERDUE_PROBES = 4


@dataclass(frozen=True)
class Row:
    standing: Standing
    #: For each of `ROUTE_CHECKS`, the latest result.
    cells: list[Result | None]
    stale: bool
    held: bool
    exception: RouteException | None

    @property
    def is_overdue(self) -> bool:
        """Whether the route is open although light probes have stopped confirming it."""
        standing, limit = self.standing, timedelta(seconds=OVERDUE_PROBES * settings.LIGHT_PROBE_SECONDS)
        is_probed = standing.is_open and standing.model.server.isolation == Isolation.SHARED
        return is_probed and (standing.confirmed_at or standing.checked_at) < timezone.now() - limit

    @property
    def leaking_shapes(self) -> str:
        return in_words(self.standing.shapes_closed_as(Closure.LEAKS))

    @property
    def unclear_shapes(self) -> str:
        return in_words(self.standing.shapes_closed_as(Closure.INCONCLUSIVE))


class _Rows:
    rows: list[Row]

    @property
    def served(self) -> list[Row]:
        return [row for row in self.rows if row.standing.is_served]

    @property
    def unserved(self) -> list[Row]:
        return [row for row in self.rows if not row.standing.is_served]


@dataclass(frozen=True)
class EndpointRows(_Rows):
    endpoint: Endpoint
    rows: list[Row]

    @property
    def failing(self) -> list[Standing]:
        """Whole routes first, then those on which only some shapes fail."""
        found = [row.standing for row in self.rows if row.standing.failing_since or row.standing.failed_at]
        return sorted(found, key=lambda standing: not standing.failed_at)

    @property
    def confirmed_at(self) -> datetime | None:
        """Of the open route that has gone unconfirmed the longest."""
        return min(filter(None, (row.standing.confirmed_at for row in self.rows if row.standing.is_open)), default=None)

    @property
    def open_count(self) -> int:
        return sum(row.standing.is_open for row in self.rows)

    @property
    def is_too_old(self) -> bool:
        return is_too_old_to_share(self.endpoint.server, self.endpoint.version)

    @property
    def state(self) -> str:
        if self.failing or self.is_too_old:
            return "failed"
        if self.endpoint.error:
            return "unreachable"
        if not self.rows:
            return "unchecked"
        if any(row.stale or row.is_overdue for row in self.rows):
            return "stale"
        return "inconclusive" if any(row.standing.outcome == Outcome.INCONCLUSIVE for row in self.rows) else "current"


@dataclass(frozen=True)
class Panel(_Rows):
    server: Server
    rows: list[Row]
    checks: list[Result]
    reviewed: Release | None
    review: Release | None
    running: CheckRun | None

    @property
    def endpoints(self) -> list[EndpointRows]:
        by_url = defaultdict(list)
        for row in self.rows:
            by_url[row.standing.url].append(row)
        return [EndpointRows(endpoint, by_url[endpoint.url]) for endpoint in self.server.listed_endpoints]

    @property
    def is_too_old(self) -> bool:
        return is_too_old_to_share(self.server)

    @property
    def state(self) -> str:
        outcomes = [row.standing.outcome for row in self.rows] + [result.outcome for result in self.checks]
        states = {*outcomes, *(endpoint.state for endpoint in self.endpoints)}
        return next((state for state in ("failed", "unchecked", "stale", "inconclusive") if state in states), "current")

    @property
    def checked_at(self) -> datetime | None:
        return max((row.standing.checked_at for row in self.rows), default=None)


def panels(fleet: Fleet) -> list[Panel]:
    latest = Result.objects.filter(server=OuterRef("pk"), tenant=None).order_by("-id").values("run")
    last_runs = {f"last_{check}": Subquery(latest.filter(kind=check)[:1]) for check in SERVER_CHECKS}
    active = Server.objects.filter(retired_at=None).select_related("check_schedule").prefetch_related("endpoints")
    servers = list(active.annotate(**last_runs))
    known = [standing for standing in standings() if standing.route in standing.model.server.offered_routes]
    runs = {standing.run_id for standing in known} | {getattr(s, name) for s in servers for name in last_runs}
    results = _worst_results(runs - {None})
    exceptions = {exception.standing_id: exception for exception in exceptions_in_force()}
    accepted = Release.objects.filter(state__in=[Release.State.FIRST, Release.State.SIGNED]).defer("surface")
    reviewed = {r.server_id: r for r in accepted.order_by("server_id", "-id").distinct("server_id")}
    reviews = {r.server_id: r for r in Release.objects.filter(state="open").select_related("previous", "server")}
    unfinished = CheckRun.objects.filter(Q(trigger="manual") | Q(server__isnull=False), status="running", tenant=None)
    running = {run.server_id: run for run in unfinished}

    by_server = defaultdict(list)
    for standing in sorted(known, key=lambda standing: (standing.model.name, list(ALL_ROUTES).index(standing.route))):
        by_server[standing.model.server_id].append(standing)
    found = []
    for server in servers:
        basis, review = basis_of(server, fleet), reviews.get(server.pk)
        held = review.held_routes if review else []
        rows = [
            Row(
                standing=s,
                cells=[
                    results.get((s.run_id, server.pk, check, s.url, s.model.name, s.route)) for check in ROUTE_CHECKS
                ],
                stale=is_stale(s, basis),
                held=s.route in held,
                exception=exceptions.get(s.pk),
            )
            for s in by_server[server.pk]
        ]
        wide = (
            results.get((getattr(server, f"last_{check}"), server.pk, check, "", "", "")) for check in SERVER_CHECKS
        )
        run = running.get(server.pk) or running.get(None)
        found.append(Panel(server, rows, list(filter(None, wide)), reviewed.get(server.pk), review, run))
    return found


@dataclass(frozen=True)
class TenantRoute:
    """A route as a tenant meets it, whichever endpoint serves it."""

    standing: Standing
    refused: str


def routes_of(models: Iterable[ServedModel]) -> list[TenantRoute]:
    by_route = defaultdict(list)
    for standing in standings().filter(model__in=models):
        if standing.route in standing.model.server.offered_routes and standing.is_served:
            by_route[standing.model, standing.route].append(standing)
    found = []
    for (model, route), at_endpoints in sorted(by_route.items(), key=lambda item: list(ALL_ROUTES).index(item[0][1])):
        best = min(at_endpoints, key=lambda s: (not s.is_open, bool(s.failing_since), len(s.closed_shapes)))
        everywhere = [s.closed_shapes for s in at_endpoints if s.is_open]
        shapes = (Shape.LONG, *(shape for shapes in COMBINATIONS[route] for shape in shapes))
        refused = [s for s in shapes if s in model.server.refused_shapes or all(s in closed for closed in everywhere)]
        found.append(TenantRoute(best, in_words(refused) if everywhere else ""))
    return found


def latest_of_replicas() -> Result | None:
    return Result.objects.filter(server=None, tenant=None, kind=Check.REPLICA_SALTS).defer("evidence").last()


def _worst_results(runs: set[Any]) -> dict[tuple[Any, ...], Result]:
    results = Result.objects.filter(run__in=runs, tenant=None).defer("evidence")
    found = {}
    for result in sorted(results, key=lambda result: -list(Outcome).index(Outcome(result.outcome))):
        where = (result.url, result.model, result.route) if result.kind in ROUTE_CHECKS else ("", "", "")
        found[result.run_id, result.server_id, result.kind, *where] = result
    return found
