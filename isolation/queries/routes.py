"""Which routes the evidence lets be open at each endpoint, and whether that evidence is still current."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from gateway.contract import ALL_ROUTES, Closure
from isolation.inspection import predates_salts
from isolation.models import Release, RouteException, Standing
from isolation.probes.findings import MEASURED, UNSETTLED, Method, Outcome
from tenants.models import Isolation, ServedModel, Server
from tenants.rollout.history import closed_by_restore
from tenants.rollout.queries import Fleet


def policies_of(fleet: Fleet) -> list[str]:
    return sorted({replica.policy for replica in fleet.replicas if replica.policy})


def basis_of(server: Server, fleet: Fleet) -> dict[str, Any]:
    """What evidence is gathered under, besides its endpoint. If it changes, routes stay open for their recheck."""
    return {
        "extra_fields": server.extra_fields,
        "hidden_engines": server.hidden_engines,
        "gateway_policy": policies_of(fleet),
    }


def is_too_old_to_share(server: Server, version: str | None = None) -> bool:
    """At the endpoint that has this version, or without one at every endpoint."""
    versions = server.version.split(", ") if version is None else [version]
    return server.isolation == Isolation.SHARED and all(map(predates_salts, versions))


def exceptions_in_force() -> QuerySet[RouteException]:
    return RouteException.objects.filter(ended_at=None, expires_at__gt=timezone.now())


def standings() -> QuerySet[Standing]:
    """Those of the models on offer at the present endpoints, each with `excepted`."""
    current = Standing.objects.filter(model__offered=True, model__server__retired_at=None, endpoint__isnull=False)
    excepted = Exists(exceptions_in_force().filter(standing=OuterRef("pk")))
    return current.select_related("model__server", "endpoint").annotate(excepted=excepted)


def open_review(server: Server) -> Release | None:
    return server.releases.filter(state=Release.State.OPEN).select_related("previous").first()


def clearances_of(model: ServedModel) -> dict[str, dict[str, dict[str, str]]]:
    """By URL, the routes that evidence, exceptions and the release review allow, each with its closed shapes."""
    review = open_review(model.server)
    held = review.held_routes if review else ()
    excepted = dict(exceptions_in_force().filter(standing__model=model).values_list("standing", "granted_at"))
    # A restored backup holds passes and exceptions that a later failure had overtaken.
    closed = closed_by_restore(model)
    clearances: dict[str, dict[str, dict[str, str]]] = {}
    for standing in model.standings.select_related("endpoint").exclude(route__in=held).exclude(endpoint=None):
        evidence_times = [standing.checked_at if standing.proven else None, excepted.get(standing.pk)]
        allowed = any(since >= closed.get(standing.route, since) for since in filter(None, evidence_times))
        if allowed and standing.is_of_present_endpoint and not is_too_old_to_share(model.server, standing.version):
            clearances.setdefault(standing.url, {})[standing.route] = standing.closed_shapes
    return clearances


def routes_to_clear(model: ServedModel) -> list[str]:
    """Those that may be open at one endpoint or more. Kept for programs of earlier releases."""
    return sorted({route for routes in clearances_of(model).values() for route in routes})


def is_current(standing: Standing, basis: dict[str, Any]) -> bool:
    return standing.basis == basis and standing.is_of_present_endpoint


def is_stale(standing: Standing, basis: dict[str, Any]) -> bool:
    """A route that has never been reached has no evidence to be stale."""
    return not is_current(standing, basis) and (standing.proven or bool(standing.basis))


def is_settled(standing: Standing, basis: dict[str, Any]) -> bool:
    undecided = {Closure.INCONCLUSIVE, Closure.PENDING} & set(standing.closed_shapes.values())
    doubted = standing.outcome in UNSETTLED or standing.recheck or undecided
    return is_current(standing, basis) and not doubted


def failed_by_timing(server: Server, model: str, route: str) -> bool:
    failed = Standing.objects.filter(failed_at__isnull=False, method=Method.TIMING)
    return failed.filter(model__server=server, model__name=model, route=route).exists()


def is_measurable(standing: Any) -> bool:
    """Whether a hit has been seen to show on this route. Takes one of `standings()`."""
    return standing.proven and standing.method in MEASURED and not standing.excepted


def usable_standings(server: Server, basis: dict[str, Any]) -> list[Standing]:
    """The open routes that a tenant can be verified on, first those where that is surest and cheapest."""

    def rank(standing: Any) -> tuple[bool, int, int, int]:
        shaky = standing.outcome == Outcome.INCONCLUSIVE or bool(standing.endpoint.error or standing.missed_probes)
        cost = MEASURED.index(standing.method) if is_measurable(standing) else len(MEASURED)
        return shaky, cost, standing.profile.get("caches", 1), list(ALL_ROUTES).index(standing.route)

    found: list[Any] = list(standings().filter(model__server=server))
    return sorted((s for s in found if s.is_open and (is_current(s, basis) or s.excepted)), key=rank)
