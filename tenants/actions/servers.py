"""Servers and their models. Discovery and Vault are called first, and only then is the transaction opened."""

import re
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.crypto import salted_hmac

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, only_saltern, require
from audit.errors import Conflict, Unavailable
from audit.reconcilers import wake_on_commit
from audit.vault import vault
from gateway.contract import API_KEY_FIELD
from gateway.vault import VaultError
from tenants.actions.endpoints import (
    accept_answer,
    close_endpoints,
    conflicting_addresses,
    save_clearances,
    sync_endpoints,
)
from tenants.addresses import address_of
from tenants.discovery import (
    MAX_URLS,
    NO_ENDPOINT,
    Discovery,
    DiscoveryError,
    KeyRefused,
    all_models,
    ask_endpoints,
    clean_urls,
    known_versions,
    summarise,
)
from tenants.models import Endpoint, Isolation, ServedModel, Server
from tenants.models.register import ENDED
from tenants.models.servers import REFUSABLE, join_versions
from tenants.permissions import can_operate, can_secure
from tenants.queries.approvals import open_requests
from tenants.queries.replacements import involving, tenants_of
from tenants.queries.servers import replicas_lacking_key
from tenants.rollout.publishing import publish
from tenants.sources import Member, Source, SourceError, members_of

SETTINGS = ("routes", "extra_fields", "media_hosts", "monthly_cost", "hidden_engines", "capacity", "fair_router")


def register_server(
    *, actor: Actor, name: str, urls: Sequence[str] = (), source: str = "", api_key: str = "", **settings: Any
) -> Server:
    require(actor, can_operate)
    source, members = _locate(urls, source, {})
    server = Server(name=name, urls=list(members), source=source, **settings)
    server.full_clean()
    found = _discover(server.urls, api_key, {}, source)
    server.api_key_path = _store(api_key)
    _register(server, found, members, actor=actor)
    return server


def reconnect_server(
    server: Server, *, actor: Actor, urls: Sequence[str] = (), source: str = "", api_key: str = "", reason: str
) -> None:
    """Change a server's URLs, source or API key. The key is given each time, so a stored one never goes elsewhere.

    The server must accept a new key already, beside the old one: gateways go on with the old until they have read
    the new from Vault.
    """
    require(actor, can_operate)
    source, members = _locate(urls, source, dict(server.endpoints.values_list("url", "instance")))
    found = _discover(list(members), api_key, known_versions(server), source)
    server.refresh_from_db()
    path = _store(api_key, in_use=server.api_key_path)
    _reconnect(server, found, source, members, path, actor=actor, reason=reason)


@audited_action(can_operate)
def change_server(server: Server, *, actor: Actor, reason: str, **settings: Any) -> None:
    _reload(server)
    if changed := update(server, **{name: settings[name] for name in SETTINGS if name in settings}):
        server.clean()
        publish(record(actor, "server.changed", server, reason=reason, **changed), servers=[server])


@audited_action(can_secure)
def set_refusals(
    server: Server, *, actor: Actor, refuse: Collection[str], reason: str, accept_audio: bool | None = None
) -> None:
    """Have gateways refuse these kinds of request, named in `REFUSABLE`, and allow the others again.

    Without `accept_audio` that decision stays as it is, unless media are refused.
    """
    _reload(server)
    if unknown := set(refuse) - set(REFUSABLE):
        raise ValidationError({"refuse": f"Choose from {', '.join(REFUSABLE)}, not {', '.join(sorted(unknown))}."})
    if accept_audio and "media" in refuse:
        raise ValidationError({"accept_audio": "Audio is media. Either accept it or refuse media."})
    if (refuse or accept_audio) and server.isolation != Isolation.SHARED:
        raise Conflict(f"{server} is dedicated, so no other tenant shares its caches.")
    shapes = [shape.value for name in REFUSABLE if name in refuse for shape in REFUSABLE[name]]
    accepted = (server.audio_accepted if accept_audio is None else accept_audio) and "media" not in refuse
    if changed := update(server, refused_shapes=shapes, audio_accepted=accepted):
        publish(record(actor, "server.refusals_changed", server, reason=reason, **changed), servers=[server])


@audited_action(can_operate)
def drop_previous_api_key(server: Server, *, actor: Actor, reason: str) -> None:
    """End a replacement of the API key, once every replica has the new one. The server can then refuse the old."""
    _reload(server)
    if not server.previous_api_key_path:
        raise Conflict(f"{server} has no former API key.")
    if lacking := replicas_lacking_key(server):
        names = ", ".join(replica.name for replica in lacking[:10])
        raise Conflict(f"These replicas still need the former key, as they have not read the new one: {names}.")
    changed = update(server, previous_api_key_path="")
    publish(record(actor, "server.previous_key_dropped", server, reason=reason, **changed), servers=[server])


@audited_action(can_operate)
def request_discovery(server: Server, *, actor: Actor) -> None:
    """Have the worker look at the server now. The web process cannot, as it may not read the API key."""
    _reload(server)
    update(server, discovery_due=timezone.now())
    record(actor, "server.discovery_requested", server)


@audited_action(can_operate)
def retire_server(server: Server, *, actor: Actor, reason: str) -> None:
    _reload(server)
    if in_use := [model.name for model in server.served_models.all() if _is_in_use(model)]:
        raise Conflict(f"Tenants use or have asked for {', '.join(in_use)}. Replace or retire those models first.")
    changed = update(server, retired_at=timezone.now(), api_key_path="", previous_api_key_path="", dedicated_to=None)
    publish(record(actor, "server.retired", server, reason=reason, **changed), servers=[server])


@audited_action(can_operate, reload=True)
def change_model(model: ServedModel, *, actor: Actor, reason: str, **values: Any) -> None:
    """Set a model's public name or prices. New prices hold from when a gateway applies them."""
    if values.get("name", model.name) != model.name:
        if _is_in_use(model):
            raise ValidationError({"name": "Tenants call the model by its present name, so it cannot change."})
        if model.server.served_models.filter(name=values["name"]).exists():
            raise ValidationError({"name": f"{model.server} already has a model of that name."})
    if changed := update(model, **values):
        publish(record(actor, "model.changed", model, reason=reason, **changed), servers=[model.server])


@audited_action(only_saltern, reload=True)
def clear_routes(model: ServedModel, *, actor: Actor, routes: Sequence[str], reason: str) -> None:
    """Set the routes on which a model may be used. One that is new opens at every URL, and all others close."""
    new: dict[str, dict[str, str]] = {route: {} for route in routes if route not in model.cleared_routes}
    clearances = {
        url: {route: closed for route, closed in model.clearances.get(url, {}).items() if route in routes} | new
        for url in model.server.urls
    }
    set_clearances(model, actor=actor, clearances=clearances, reason=reason)


@audited_action(only_saltern, reload=True)
def set_clearances(
    model: ServedModel, *, actor: Actor, clearances: Mapping[str, Mapping[str, Mapping[Any, Any]]], reason: str
) -> None:
    """Set what verification has opened, as {url: {route: {closed shape: why}}}. Everything else is closed."""
    if change := save_clearances(model, clearances, actor=actor, reason=reason):
        publish(change, servers=[model.server])


def rediscover(server: Server, api_key: str, *, actor: Actor) -> None:
    """Ask the endpoints now and save what they say. Raises `DiscoveryError` afterwards if none answered."""
    found = ask_endpoints(server.urls, api_key, known_versions(server))
    accept_discovery(server, found, actor=actor)
    found.require_an_answer()


def accept_discovery(server: Server, found: Discovery, *, actor: Actor) -> None:
    """Bring the endpoints up to date. One that shows a version that it did not have is closed until it passes."""
    _accept_changes(server, found, actor=actor)
    # That the same answer came again is no change, so it takes no lock.
    if not server.discovery_error:
        server.discovered_at = timezone.now()
        Server.objects.filter(pk=server.pk).update(discovered_at=server.discovered_at)
        answering = Endpoint.objects.filter(server=server, error="", discovered_at__isnull=False)
        answering.update(discovered_at=server.discovered_at)


@audited_action(can_operate, optimistic=True, reload=True)
def _accept_changes(server: Server, found: Discovery, *, actor: Actor) -> None:
    endpoints = sync_endpoints(server, actor=actor)
    known = {endpoint.url: endpoint.versions for endpoint in endpoints if endpoint.discovered_at}
    down = {endpoint.url for endpoint in endpoints if endpoint.error or server.discovery_error}
    changes = {endpoint.url: changed for endpoint in endpoints if (changed := accept_answer(endpoint, found))}
    if all(endpoint.error or not endpoint.discovered_at for endpoint in endpoints):
        errors = [endpoint.error for endpoint in endpoints if endpoint.error]
        update(server, discovery_error=summarise(errors) or NO_ENDPOINT)
        return
    if any(endpoint.url in down and not endpoint.error for endpoint in endpoints):
        wake_on_commit(Server)  # Its checks have been waiting, and health has no record that would wake them.
    seen = [endpoint for endpoint in endpoints if endpoint.discovered_at]
    version = join_versions(version for endpoint in seen for version in endpoint.versions)[:200]
    models = all_models(endpoint.models for endpoint in seen)
    for name in server.served_models.exclude(retired_at=None).values_list("upstream_name", flat=True):
        models.pop(name, None)
    offered = dict(server.served_models.filter(offered=True).values_list("upstream_name", "max_tokens"))
    before, after = {"version": server.version, "models": offered}, {"version": version, "models": models}
    simulated = any(endpoint.simulated for endpoint in seen)
    update(server, version=version, simulated=simulated, discovery_error="")
    if before == after and not changes:
        return
    before["endpoints"] = {url: changed["before"] for url, changed in changes.items()}
    after["endpoints"] = {url: changed["after"] for url, changed in changes.items()}
    change = record(actor, "server.discovered", server, before=before, after=after)
    _offer(server, models, actor=actor)
    new = [endpoint.url for endpoint in seen if not endpoint.versions <= known.get(endpoint.url, set())]
    close_endpoints(server, new, actor=actor, reason=f"A new version answers at {', '.join(new)}.")
    publish(change, servers=[server])


@audited_transaction
def _register(server: Server, found: Discovery, members: Mapping[str, Member], *, actor: Actor) -> None:
    server.validate_unique()
    _refuse_shared_address(server, server.urls)
    server.save()
    after = {name: getattr(server, name) for name in ("urls", "source", "isolation", "api_key_path", *SETTINGS)}
    record(actor, "server.registered", server, after=after)
    sync_endpoints(server, actor=actor, members=members)
    accept_discovery(server, found, actor=actor)


@audited_transaction
def _reconnect(
    server: Server,
    found: Discovery,
    source: str,
    members: Mapping[str, Member],
    path: str,
    *,
    actor: Actor,
    reason: str,
) -> None:
    _reload(server)
    # While the source stays, its endpoints are left to the worker, whose list may be newer than this one.
    is_followed = bool(source) and source == server.source
    urls = server.urls if is_followed else list(members)
    _refuse_shared_address(server, [url for url in urls if url not in server.urls])
    former = server.previous_api_key_path if path == server.api_key_path else server.api_key_path
    if (source and not is_followed) or not set(urls) <= set(server.urls):
        former = ""
    elif server.previous_api_key_path and former != server.previous_api_key_path and replicas_lacking_key(server):
        # These replicas still serve with the oldest key, so it is the one between that gives way.
        former = server.previous_api_key_path
    if changed := update(server, urls=urls, source=source, api_key_path=path, previous_api_key_path=former):
        change = record(actor, "server.reconnected", server, reason=reason, **changed)
        if not is_followed:
            update(server, source_error="")
            sync_endpoints(server, actor=actor, members=members)
        publish(change, servers=[server])
    accept_discovery(server, found, actor=actor)


def _refuse_shared_address(server: Server, urls: list[str]) -> None:
    taken = conflicting_addresses(server)
    for url in urls:
        if other := taken.get(address_of(url)):
            problem = f"{url} already belongs to the {other.isolation} server {other}."
            raise ValidationError({"urls": f"{problem} A dedicated server cannot share an address with another."})


def _reload(server: Server) -> None:
    server.refresh_from_db()
    if server.retired_at:
        raise Conflict(f"{server} is retired.")


def _locate(urls: Sequence[str], source: str, known: Mapping[str, str]) -> tuple[str, dict[str, Member]]:
    if bool(urls) == bool(source):
        raise ValidationError({"urls": f"Give either between 1 and {MAX_URLS} URLs, or a source to follow."})
    if urls:
        return "", dict.fromkeys(clean_urls(list(urls)), Member())
    try:
        source, members = str(Source.parse(source)), members_of(source, known)
    except SourceError as error:
        raise ValidationError({"source": str(error)}) from None
    if not members:
        raise ValidationError({"source": f"{NO_ENDPOINT} Check its name, and that a pod is ready."})
    if len(members) > MAX_URLS:
        raise ValidationError({"source": f"It lists {len(members)} endpoints, and a server has at most {MAX_URLS}."})
    return source, members


def _discover(urls: list[str], api_key: str, known: Mapping[str, set[str]], source: str) -> Discovery:
    """One URL that answers is enough: the others may still be loading, and get no traffic until they have passed."""
    if not re.fullmatch(r"[!-~]{0,1000}", api_key):
        raise ValidationError({"api_key": "An API key is up to 1,000 ASCII characters, without spaces."})
    found = ask_endpoints(urls, api_key, known)
    if refusals := [str(error) for error in found.errors.values() if isinstance(error, KeyRefused)]:
        raise ValidationError({"api_key": summarise(refusals)})
    try:
        found.require_an_answer()
    except DiscoveryError as error:
        raise ValidationError({"source" if source else "urls": str(error)}) from None
    return found


def _store(api_key: str, in_use: str = "") -> str:
    """The key that is in use keeps its path, so gateways are not left without one while they read it again."""
    if not api_key:
        return ""
    path = _path(uuid.uuid4().hex, api_key)
    try:
        if in_use == _path(in_use.removeprefix("servers/").partition("-")[0], api_key) and vault().holds(in_use):
            return in_use
        vault().create(path, {API_KEY_FIELD: api_key})
    except VaultError as error:
        raise Unavailable(f"The API key could not be stored, so nothing was changed. {error}") from None
    return path


def _path(name: str, api_key: str) -> str:
    """The tag lets this process, which may not read the key, recognise it. Without SECRET_KEY it tells nothing."""
    return f"servers/{name}-{salted_hmac(name, api_key, algorithm='sha256').hexdigest()[:16]}"


def _offer(server: Server, models: Mapping[str, int | None], *, actor: Actor) -> None:
    """A model that has vanished stays on record, marked as such."""
    known = {model.upstream_name: model for model in server.served_models.all()}
    for model in known.values():
        if (listed := model.upstream_name in models) != model.offered and tenants_of(model).exists():
            record(actor, "model.relisted" if listed else "model.unlisted", model)
    server.served_models.exclude(upstream_name__in=models).update(offered=False)
    for upstream_name, max_tokens in models.items():
        model = known.get(upstream_name) or _new_model(server, upstream_name)
        model.offered, model.max_tokens = True, max_tokens
        model.save()


def _new_model(server: Server, upstream_name: str) -> ServedModel:
    name = re.sub(r"[\s,;]+", "-", upstream_name)[:190]
    if server.served_models.filter(name=name).exists():
        name = f"{name}-{uuid.uuid4().hex[:6]}"
    return ServedModel(server=server, name=name, upstream_name=upstream_name)


def _is_in_use(model: ServedModel) -> bool:
    requested = open_requests().filter(content__models__contains=[model.reference])
    return model.tenants.exclude(status__in=ENDED).exists() or requested.exists() or involving(model).exists()
