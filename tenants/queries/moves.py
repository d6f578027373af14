"""Whether a model is ready to take over another's traffic, and what its tenants would notice.

Everything here is worded for the tenants' own people, so it names no URL, replica or other tenant.
"""

from collections.abc import Iterator, Sequence

from django.conf import settings
from django.db.models import F, QuerySet
from django.utils.module_loading import import_string

from gateway.contract import Closure
from tenants.models import ServedModel, Server, TenantRequest
from tenants.queries.approvals import open_requests
from tenants.queries.policy import models_named
from tenants.queries.servers import replicas_lacking_key
from tenants.rollout.queries import open_divergences
from web.money import price
from web.templatetags.display import plain, words

_PRICES = {"prompt": "prompt_price", "cached prompt": "effective_cached_price", "completion": "completion_price"}


def obstacle(model: ServedModel, replacing: ServedModel | None = None) -> str:
    """Why requests could fail if they moved to the model now. Empty once it is cleared for them.

    What works on the model that it is `replacing` must work here too, except what `differences` warns of.
    """
    server = model.server
    if server.discovery_error:
        return f"The server {server} is unreachable."
    if not model.offered:
        return f"The server {server} does not list {model.name}."
    if not (served := _served(model)):
        return f"No route of {model} has passed the isolation checks."
    for route, closed_before in _served(replacing).items() if replacing else ():
        if route not in server.offered_routes:
            continue
        if route not in served:
            return f"The route {route} of {model} has not passed the isolation checks."
        expected = {*closed_before, *server.refused_shapes}
        if shapes := [s for s, why in served[route].items() if s not in expected and why != Closure.UNSUPPORTED]:
            return f"The route {route} of {model} has not passed the isolation checks for: {words(plain(shapes))}."
    return _server_obstacle(server)


def is_unlike(old: ServedModel, new: ServedModel) -> bool:
    """As an embedding model is to a chat model. It would never be cleared for the other's traffic."""
    return bool(old.open_routes and new.open_routes) and set(old.open_routes).isdisjoint(new.open_routes)


def differences(old: ServedModel, new: ServedModel) -> list[str]:
    """What is worse or dearer on `new`, and will stay so however long the move waits."""
    return list(_differences(old, new))


def held_requests() -> QuerySet[TenantRequest]:
    return open_requests().filter(signed_revision=F("tenant__revision"))


def hold_for(request: TenantRequest) -> str:
    """Why applying the request now would take a working model from its tenant before another is ready."""
    leaving, arriving = _exchange(request)
    if not (request.tenant.cleared_at and any(model.open_routes for model in leaving)):
        return ""
    return next(filter(None, (obstacle(model, _namesake(model, leaving)) for model in arriving)), "")


def warnings_for(request: TenantRequest) -> list[str]:
    """What its signers should know of the models that it adds and takes."""
    leaving, arriving = _exchange(request)
    found = []
    if leaving and not request.terms.models:
        found.append("It leaves the tenant no model, so all its requests will be refused.")
    for model in arriving:
        old = _namesake(model, leaving)
        found += [obstacle(model, old), *(differences(old, model) if old else ())]
        if model.deprecated_at:
            found.append(f"{model} is deprecated.")
    if hold_for(request):
        kept = plain([model.reference for model in leaving])
        found.append(f"Once it is signed, the request waits for that, and {kept} keeps serving meanwhile.")
    return [warning for warning in found if warning]


def arriving_servers(request: TenantRequest) -> set[Server]:
    return {model.server for model in _exchange(request)[1]}


def _exchange(request: TenantRequest) -> tuple[list[ServedModel], list[ServedModel]]:
    """The models that the request takes from its tenant, and those that it gives."""
    tenant, wanted = request.tenant, request.terms.models
    held = list(ServedModel.objects.filter(tenants=tenant).select_related("server")) if tenant.is_approved else []
    return [m for m in held if m.reference not in wanted], [m for m in models_named(wanted) if m not in held]


def _namesake(model: ServedModel, others: Sequence[ServedModel]) -> ServedModel | None:
    return next((other for other in others if other.name == model.name), None)


def _served(model: ServedModel) -> dict[str, dict[str, str]]:
    """The routes that are open at an endpoint that answers, each with the shapes that are closed at all of them."""
    served: dict[str, dict[str, str]] = {}
    for endpoint in model.server.endpoints.all():
        for route, closed in {} if endpoint.error else model.open_at(endpoint).items():
            served[route] = {shape: why for shape, why in closed.items() if shape in served.get(route, closed)}
    return served


def _server_obstacle(server: Server) -> str:
    if open_divergences().exists():
        # Gateways would apply the half of a move that takes away, and not the other.
        return "Config is frozen until a restored database has been reconciled."
    if server.api_key_path and any(not replica.is_silent for replica in replicas_lacking_key(server)):
        return f"Not every gateway has read the API key of {server}."
    return next(filter(None, (import_string(name)(server) for name in settings.MOVE_GATES)), "")


def _differences(old: ServedModel, new: ServedModel) -> Iterator[str]:
    before, after = old.server, new.server
    if old.upstream_name != new.upstream_name:
        yield f"{new} is not the same model as {old}, so answers may differ."
    if "embeddings" in old.open_routes and old.upstream_name != new.upstream_name:
        yield "Stored embeddings cannot be compared with another model's."
    if old.max_tokens and new.max_tokens and new.max_tokens < old.max_tokens:
        yield f"The context falls from {old.max_tokens:,} to {new.max_tokens:,} tokens, so longer requests will fail."
    if routes := [route for route in old.open_routes if route not in after.routes]:
        yield f"{after} does not offer these routes, so requests on them will fail: {plain(routes)}."
    was, now = _served(old), _served(new)
    shapes = {
        s
        for route in was
        for s, why in now.get(route, {}).items()
        if why == Closure.UNSUPPORTED and s not in was[route]
    }
    if lost := sorted((shapes | set(after.refused_shapes)) - set(before.refused_shapes)):
        yield f"{after} does not take these kinds of request, so they will fail: {words(plain(lost))}."
    if allowed := [name for name in before.refusals if name not in after.refusals and after.isolation == "shared"]:
        yield f"{before} refuses {words(plain(allowed))}, whose caches no salt covers, and {after} does not."
    if set(before.media_hosts) - set(after.media_hosts):
        yield f"{after} may not fetch media from every host that {before} may, so such requests will fail."
    if set(before.extra_fields) - set(after.extra_fields):
        yield f"{after} is not passed every extra body field that {before} is."
    if after.simulated and not before.simulated:
        yield f"{after} is simulated, and runs no model."
    prices = [(kind, getattr(old, name), getattr(new, name)) for kind, name in _PRICES.items()]
    if rises := [f"{kind} from {price(a)} to {price(b)}" for kind, a, b in prices if b > a]:
        yield f"Prices of a million tokens rise: {', '.join(rises)}."
    if any(a for _, a, _ in prices) and not any(b for _, _, b in prices):
        yield f"{new} has no prices, so its usage will cost nothing and count against no budget."
