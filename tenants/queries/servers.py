from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from gateway.contract import Closure, OpenRoute
from tenants.models import Endpoint, Server, Tenant
from tenants.models.register import APPROVED
from tenants.rollout.endpoints import POLICY_WITHOUT_SHAPES, endpoints_of
from tenants.rollout.models import ConfigEntry, Replica
from tenants.rollout.queries import Fleet


@dataclass(frozen=True)
class EndpointRoutes:
    """An endpoint, with the routes that config opens there."""

    endpoint: Endpoint
    routes: list[OpenRoute]

    @property
    def closed_shapes(self) -> list[str]:
        """Those that a check has closed on any route, leaving out what the server would not accept anyway."""
        closures = (closure for route in self.routes for closure in route.closed_shapes.items())
        return sorted({shape for shape, why in closures if why != Closure.UNSUPPORTED})


def servers_with_endpoints() -> QuerySet[Server]:
    return Server.objects.select_related("dedicated_to").prefetch_related("served_models", "endpoints")


def endpoint_routes(server: Server) -> list[EndpointRoutes]:
    published = endpoints_of(server, [] if server.retired_at else list(server.served_models.all()))
    return [EndpointRoutes(row, entry.routes) for row, entry in zip(server.listed_endpoints, published, strict=True)]


def tenants_on(server: Server) -> QuerySet[Tenant]:
    # Given the ids, PostgreSQL knows whether the models have tenants. With a join it would try every tenant in turn.
    models = list(server.served_models.values_list("pk", flat=True))
    allowed = Tenant.allowlist.through.objects.filter(servedmodel__in=models, tenant=OuterRef("pk"))
    return Tenant.objects.filter(Exists(allowed), status__in=APPROVED).order_by("slug")


def replicas_lacking_key(server: Server) -> list[Replica]:
    naming_it = ConfigEntry.objects.filter(kind="server", name=server.name, body__contains=server.api_key_path)
    return Fleet.now().rollout(naming_it.earliest("since").since, server.api_key_path).waiting_for


def replicas_without_shapes() -> list[Replica]:
    """These cannot refuse one shape of request, so config closes the whole route for them."""
    return [replica for replica in Fleet.now().replicas if replica.policy.partition("/")[0] == POLICY_WITHOUT_SHAPES]
