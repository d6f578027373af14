"""Which routes the evidence lets be open, and whether that evidence is still current."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from gateway.contract import ROUTES
from isolation.inspection import predates_salts
from isolation.models import Release, RouteException, Standing
from isolation.probes.findings import MEASURED, UNSETTLED, Method, Outcome
from tenants.models import Isolation, ServedModel, Server
from tenants.rollout.history import closed_by_restore
from tenants.rollout.queries import Fleet


def policies_of(fleet: Fleet) -> list[str]:
    return sorted({replica.policy for replica in fleet.replicas if replica.policy})


def basis_of(server: Server, fleet: Fleet) -> dict[str, Any]:
    """All that evidence is gathered under. It is stale as soon as any of this differs."""
    return {
        "vllm_version": server.version,
        "urls": server.urls,
        "extra_fields": server.extra_fields,
        "gateway_policy": policies_of(fleet),
    }


def is_too_old_to_share(server: Server) -> bool:
    return server.isolation == Isolation.SHARED and predates_salts(server.version)


def exceptions_in_force() -> QuerySet[RouteException]:
    return RouteException.objects.filter(ended_at=None, expires_at__gt=timezone.now())


def standings() -> QuerySet[Standing]:
    """Those of the models on offer, each with `excepted`."""
    current = Standing.objects.filter(model__offered=True, model__server__retired_at=None)
    excepted = Exists(exceptions_in_force().filter(standing=OuterRef("pk")))
    return current.select_related("model__server").annotate(excepted=excepted)


def open_review(server: Server) -> Release | None:
    return server.releases.filter(state=Release.State.OPEN).select_related("previous").first()


def routes_to_clear(model: ServedModel) -> list[str]:
    if is_too_old_to_share(model.server):
        return []
    review = open_review(model.server)
    proven = model.standings.filter(proven=True).values_list("route", "checked_at")
    excepted = exceptions_in_force().filter(standing__model=model).values_list("standing__route", "granted_at")
    # A restored backup holds passes and exceptions that a later failure had overtaken.
    closed = closed_by_restore(model)
    allowed = {route for route, since in (*proven, *excepted) if since >= closed.get(route, since)}
    return sorted(allowed - set(review.held_routes if review else ()))


def is_stale(standing: Standing, basis: dict[str, Any]) -> bool:
    """A route that has never been reached has no evidence to be stale."""
    return standing.basis != basis and (standing.proven or bool(standing.basis))


def is_settled(standing: Standing, basis: dict[str, Any]) -> bool:
    return standing.basis == basis and standing.outcome not in UNSETTLED


def failed_by_timing(server: Server, model: str, route: str) -> bool:
    failed = Standing.objects.filter(failed_at__isnull=False, method=Method.TIMING)
    return failed.filter(model__server=server, model__name=model, route=route).exists()


def is_measurable(standing: Any) -> bool:
    """Whether a hit has been seen to show on this route. Takes one of `standings()`."""
    return standing.proven and standing.method in MEASURED and not standing.excepted


def usable_standings(server: Server, basis: dict[str, Any]) -> list[Standing]:
    """The open routes that a tenant can be verified on, first those where that is surest and cheapest."""

    def rank(standing: Standing) -> tuple[bool, int, int]:
        cost = MEASURED.index(standing.method) if is_measurable(standing) else len(MEASURED)
        return standing.outcome == Outcome.INCONCLUSIVE, cost, list(ROUTES).index(standing.route)

    found: list[Any] = list(standings().filter(model__server=server))
    return sorted((s for s in found if s.is_open and (s.basis == basis or s.excepted)), key=rank)
