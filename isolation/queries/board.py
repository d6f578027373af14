"""The present state of every server's evidence, in a fixed number of queries."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import OuterRef, Q, Subquery

from gateway.contract import ROUTES
from isolation.models import CheckRun, Release, Result, RouteException, Standing
from isolation.probes.findings import ROUTE_CHECKS, Check, Outcome
from isolation.queries.routes import basis_of, exceptions_in_force, is_stale, is_too_old_to_share, standings
from tenants.models import Server
from tenants.rollout.queries import Fleet

SERVER_CHECKS = (Check.DENIED_ROUTES, Check.ROTATION, Check.SCRAPING)


@dataclass(frozen=True)
class Row:
    standing: Standing
    #: For each of `ROUTE_CHECKS`, the worst result over the server's URLs.
    cells: list[Result | None]
    stale: bool
    held: bool
    exception: RouteException | None


@dataclass(frozen=True)
class Panel:
    server: Server
    rows: list[Row]
    checks: list[Result]
    reviewed: Release | None
    review: Release | None
    running: CheckRun | None

    @property
    def served(self) -> list[Row]:
        return [row for row in self.rows if row.standing.is_served]

    @property
    def unserved(self) -> list[Row]:
        return [row for row in self.rows if not row.standing.is_served]

    @property
    def is_too_old(self) -> bool:
        return is_too_old_to_share(self.server)

    @property
    def state(self) -> str:
        outcomes = [row.standing.outcome for row in self.rows] + [result.outcome for result in self.checks]
        if self.is_too_old or Outcome.FAILED in outcomes:
            return "failed"
        if not self.rows:
            return "unchecked"
        if any(row.stale for row in self.rows):
            return "stale"
        return "inconclusive" if Outcome.INCONCLUSIVE in outcomes else "current"

    @property
    def checked_at(self) -> datetime | None:
        return max((row.standing.checked_at for row in self.rows), default=None)


def panels(fleet: Fleet) -> list[Panel]:
    latest = Result.objects.filter(server=OuterRef("pk"), tenant=None).order_by("-id").values("run")
    last_runs = {f"last_{check}": Subquery(latest.filter(kind=check)[:1]) for check in SERVER_CHECKS}
    servers = list(Server.objects.filter(retired_at=None).select_related("check_schedule").annotate(**last_runs))
    known = [standing for standing in standings() if standing.route in standing.model.server.routes]
    runs = {standing.run_id for standing in known} | {getattr(s, name) for s in servers for name in last_runs}
    results = _worst_results(runs - {None})
    exceptions = {exception.standing_id: exception for exception in exceptions_in_force()}
    accepted = Release.objects.filter(state__in=[Release.State.FIRST, Release.State.SIGNED]).defer("surface")
    reviewed = {r.server_id: r for r in accepted.order_by("server_id", "-id").distinct("server_id")}
    reviews = {r.server_id: r for r in Release.objects.filter(state="open").select_related("previous", "server")}
    unfinished = CheckRun.objects.filter(Q(trigger="manual") | Q(server__isnull=False), status="running", tenant=None)
    running = {run.server_id: run for run in unfinished}

    by_server = defaultdict(list)
    for standing in sorted(known, key=lambda standing: (standing.model.name, list(ROUTES).index(standing.route))):
        by_server[standing.model.server_id].append(standing)
    found = []
    for server in servers:
        basis, review = basis_of(server, fleet), reviews.get(server.pk)
        held = review.held_routes if review else []
        rows = [
            Row(
                standing=s,
                cells=[results.get((s.run_id, server.pk, check, s.model.name, s.route)) for check in ROUTE_CHECKS],
                stale=is_stale(s, basis),
                held=s.route in held,
                exception=exceptions.get(s.pk),
            )
            for s in by_server[server.pk]
        ]
        wide = (results.get((getattr(server, f"last_{check}"), server.pk, check, "", "")) for check in SERVER_CHECKS)
        run = running.get(server.pk) or running.get(None)
        found.append(Panel(server, rows, list(filter(None, wide)), reviewed.get(server.pk), review, run))
    return found


def latest_of_replicas() -> Result | None:
    return Result.objects.filter(server=None, tenant=None, kind=Check.REPLICA_SALTS).defer("evidence").last()


def _worst_results(runs: set[Any]) -> dict[tuple[Any, ...], Result]:
    results = Result.objects.filter(run__in=runs, tenant=None).defer("evidence")
    found = {}
    for result in sorted(results, key=lambda result: -list(Outcome).index(Outcome(result.outcome))):
        where = (result.model, result.route) if result.kind in ROUTE_CHECKS else ("", "")
        found[result.run_id, result.server_id, result.kind, *where] = result
    return found
