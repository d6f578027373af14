"""What config says is open at each endpoint, and the part of that which a gateway without endpoints can be told."""

from collections.abc import Collection, Sequence

from gateway import contract
from gateway.contract import Closure, Shape
from gateway.routes import ROUTE_TABLE
from tenants.models import ServedModel, Server

#: Starts the `Status.policy` of gateways that know only a server's `urls` and a model's `routes`.
POLICY_WITHOUT_SHAPES = "fence-1"


def endpoints_of(server: Server, models: Sequence[ServedModel]) -> list[contract.Endpoint]:
    return [
        contract.Endpoint(
            url=endpoint.url,
            version=endpoint.version,
            engines=endpoint.engines,
            routes=[
                contract.OpenRoute(model.name, route, closed)
                for model in models
                for route, closed in model.open_at(endpoint).items()
            ],
        )
        for endpoint in server.listed_endpoints
    ]


def can_carry(route: str, shapes: Collection[str]) -> bool:
    """A shape that the route's declaration does not rule out is taken to be possible."""
    declared = ROUTE_TABLE[route]
    possible = dict.fromkeys((Shape.IMAGE, Shape.AUDIO, Shape.VIDEO), declared.takes_media)
    possible[Shape.STRUCTURED] = bool(declared.output_caps)
    return any(possible.get(Shape(shape), True) for shape in shapes)


def common_routes(
    endpoints: Sequence[contract.Endpoint], refused_shapes: Collection[str]
) -> tuple[list[str], set[tuple[str, str]]]:
    """URLs, and the (model, route) pairs on which any request may go to any of them.

    It is the most pairs that can be had, at the most URLs. With no pair it is every URL, so that probes can pass.
    """
    whole = {
        endpoint.url: {
            (opened.model, opened.route)
            for opened in endpoint.routes
            if opened.route in contract.ROUTES
            and set(opened.closed_shapes.values()) <= {Closure.UNSUPPORTED}
            and not can_carry(opened.route, refused_shapes)
        }
        for endpoint in endpoints
    }
    choices = [([url for url in whole if whole[url] >= pairs], pairs) for pairs in whole.values()]
    return max(choices, key=lambda choice: (len(choice[1]), len(choice[0])), default=([], set()))
