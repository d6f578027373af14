"""Runs and their results. Runs are for staff: a tenant's people see that tenant's own results and no others."""

from dataclasses import dataclass
from uuid import UUID

from django.db.models import Case, F, QuerySet, When
from django.http import Http404
from django.shortcuts import get_object_or_404

from isolation.models import CheckRun, Result, ServerSchedule
from isolation.probes.findings import Outcome, worst
from tenants.models import Person, Tenant

#: Server, model, route and check.
Place = tuple[str, str, str, str]


@dataclass(frozen=True)
class Difference:
    server: str
    model: str
    route: str
    check: str
    #: None where that run did not make the check.
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Comparison:
    against: CheckRun
    differences: list[Difference]


def runs_for(viewer: Person) -> QuerySet[CheckRun]:
    runs = CheckRun.objects.select_related("server", "tenant")
    return runs if viewer.sees_all else runs.none()


def results_for(viewer: Person) -> QuerySet[Result]:
    results = Result.objects.select_related("server", "tenant")
    return results if viewer.sees_all else results.filter(tenant__slug__in=viewer.tenant_slugs)


def worst_first(results: QuerySet[Result]) -> QuerySet[Result]:
    rank = Case(*(When(outcome=outcome, then=position) for position, outcome in enumerate(Outcome)))
    return results.order_by(rank, F("tenant_id").asc(nulls_first=True), "id")


def miss_chance(run: CheckRun) -> float | None:
    """The most that a route which the run passed has a leak all the same. None if it passed none by trials."""
    chances = run.results.filter(evidence__has_key="miss_chance").values_list("evidence__miss_chance", flat=True)
    return sum(chances) if chances else None


def history_of(viewer: Person, tenant: Tenant) -> QuerySet[Result]:
    return results_for(viewer).filter(tenant=tenant).order_by("-id")


def comparisons(run: CheckRun, other: str) -> list[Comparison]:
    """With the run that has the id `other`, or without one with the baselines."""
    if not other:
        return against_baselines(run)
    try:
        return [compare(run, get_object_or_404(CheckRun, pk=UUID(other)))]
    except ValueError:
        raise Http404 from None


def against_baselines(run: CheckRun) -> list[Comparison]:
    """One for each baseline that a server of the run has, unless that is this run."""
    schedules = ServerSchedule.objects.filter(server__name__in=run.vllm_versions).exclude(baseline=run)
    servers: dict[CheckRun, list[str]] = {}
    for schedule in schedules.select_related("baseline", "server"):
        if schedule.baseline:
            servers.setdefault(schedule.baseline, []).append(schedule.server.name)
    return [compare(run, baseline, names) for baseline, names in servers.items()]


def compare(run: CheckRun, other: CheckRun, servers: list[str] | None = None) -> Comparison:
    """Runs that have no server in common, as of staging and production, are matched by model and route alone."""
    servers = servers or [name for name in run.vllm_versions if name in other.vllm_versions]
    before, after = _outcomes(other, servers), _outcomes(run, servers)
    # A retry or an onboarding makes few of the checks, and has not lost the others.
    places = after | before if run.is_whole else after
    differences = [Difference(*place, before.get(place), after.get(place)) for place in places]
    return Comparison(other, [found for found in differences if found.before != found.after])


def _outcomes(run: CheckRun, servers: list[str]) -> dict[Place, str]:
    results = run.results.filter(tenant=None, server__isnull=False)
    results = results.filter(server__name__in=servers) if servers else results
    found: dict[Place, str] = {}
    for server, model, route, check, outcome in results.values_list(
        "server__name", "model", "route", "kind", "outcome"
    ):
        # The rotation check takes whichever route is cheapest.
        where = ("", "") if check == "rotation" else (model, route)
        place = (server if servers else "", *where, check)
        found[place] = worst([outcome, found.get(place, outcome)]).value
    return found
