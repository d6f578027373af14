"""Keeps a server's endpoints and its models' clearances in step. The caller holds the writers' lock and publishes."""

from collections.abc import Collection, Mapping
from typing import Any

from django.utils import timezone

from audit.actions import record, update
from audit.actors import Actor
from audit.models import ChangeRecord
from tenants.addresses import address_of
from tenants.discovery import Answer, Discovery, DiscoveryError
from tenants.models import Endpoint, Isolation, ServedModel, Server
from tenants.models.servers import join_versions, split_versions
from tenants.sources import Member


def sync_endpoints(server: Server, *, actor: Actor, members: Mapping[str, Member] | None = None) -> list[Endpoint]:
    """Give each URL a row, and no other. A URL that leaves loses its clearances, so it is new if it returns.

    So does one at which `members` names another pod or process than before.
    """
    rows = Endpoint.objects.filter(server=server)
    present = {url: Member(name, instance) for url, name, instance in rows.values_list("url", "name", "instance")}
    wanted = {url: (members or present).get(url, Member()) for url in server.urls}
    if changed := {url for url, _ in present.items() ^ wanted.items()}:
        rows.filter(url__in=changed).delete()
        new = (Endpoint(server=server, url=url, **vars(wanted[url])) for url in wanted if url in changed)
        Endpoint.objects.bulk_create(new)
        close_endpoints(server, changed, actor=actor, reason="The server's URLs changed.")
    return list(rows)


def conflicting_addresses(server: Server) -> dict[object, Server]:
    """The addresses that it may not have, with their servers: a dedicated one would serve another's tenants too."""
    others = Server.objects.filter(retired_at=None).exclude(pk=server.pk)
    if server.isolation != Isolation.DEDICATED:
        others = others.filter(isolation=Isolation.DEDICATED)
    return {address_of(url): other for other in others for url in other.urls}


def accept_answer(endpoint: Endpoint, found: Discovery) -> dict[str, Any]:
    """Save what the endpoint said. Gives `before` and `after` if more than its health has changed."""
    same_for_all = Answer(found.models, split_versions(found.version), found.simulated)
    answer = found.endpoints.get(endpoint.url) if found.endpoints else same_for_all
    if answer is None:  # The URL was added while the others were being asked.
        return {}
    if isinstance(answer, DiscoveryError):
        update(endpoint, error=str(answer))
        return {}
    update(endpoint, error="", discovered_at=endpoint.discovered_at or timezone.now())
    found_now = {"models": answer.models, "engines": answer.engines or endpoint.engines}
    if answer.versions is None:
        return update(endpoint, **found_now)
    return update(endpoint, **found_now, version=join_versions(answer.versions), simulated=answer.simulated)


def close_endpoints(server: Server, urls: Collection[str], *, actor: Actor, reason: str) -> None:
    for model in ServedModel.objects.filter(server=server, clearances__has_any_keys=list(urls)) if urls else ():
        kept = {url: routes for url, routes in model.clearances.items() if url not in urls}
        save_clearances(model, kept, actor=actor, reason=reason)


def save_clearances(
    model: ServedModel, clearances: Mapping[str, Mapping[str, Mapping[Any, Any]]], *, actor: Actor, reason: str
) -> ChangeRecord | None:
    stored = {
        url: {route: {str(shape): str(why) for shape, why in closed.items()} for route, closed in routes.items()}
        for url, routes in clearances.items()
        if routes and url in model.server.urls
    }
    anywhere = sorted({route for routes in stored.values() for route in routes})
    changed = update(model, clearances=stored, cleared_routes=anywhere)
    return record(actor, "model.routes_changed", model, reason=reason, **changed) if changed else None
