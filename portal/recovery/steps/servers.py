"""Routes that were closed, servers that were moved or retired, and rules of the policy that were tightened."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db.models import Q

from audit.actions import record, update
from audit.actors import Actor
from audit.errors import Conflict
from portal.recovery.evidence import VAULT, Evidence
from portal.recovery.facts import CONNECTION, KEY_PATHS, SERVER_LISTS, narrowed_routes
from portal.recovery.steps import Loss, Step, source_of
from tenants.actions import servers as actions
from tenants.actions.endpoints import sync_endpoints
from tenants.models import Isolation, ServedModel, Server
from tenants.models.servers import REFUSABLE
from tenants.queries.policy import rules
from tenants.rollout.history import ROUTES_CLOSED
from tenants.rollout.publishing import publish
from web.templatetags.display import plain, words


def servers(evidence: Evidence) -> Iterator[Step | Loss]:
    on_record = {server.name: server for server in Server.objects.all()}
    for name, fact in sorted(evidence.of("server").items()):
        server, values = on_record.get(name), fact.values
        step = partial(Step, "Server", name, source=source_of(fact))
        if server is None:
            if not values.get("retired_at"):
                yield Loss("Server", name, "The backup lacks it. An operator must register it again.")
        elif not server.retired_at and values.get("retired_at"):
            yield step("Retire", run=partial(_retire, server))
        elif not server.retired_at:
            for field in SERVER_LISTS:
                current = getattr(server, field)
                if gone := [item for item in current if item not in values.get(field, current)]:
                    kept: dict[str, Any] = {field: [item for item in current if item not in gone]}
                    yield step(
                        f"Take {plain(gone)} off its {words(field)}", run=partial(actions.change_server, server, **kept)
                    )
            if lost := _lost_refusals(server, values):
                refuse = partial(actions.set_refusals, server, refuse=[*server.refusals, *lost])
                yield step(f"Refuse {words(plain(lost))}", run=refuse)
            if server.audio_accepted and values.get("audio_accepted") is False:
                yield step("Close transcription and translation", run=partial(_withdraw_audio, server))
            elif values.get("audio_accepted") and not server.audio_accepted:
                yield Loss("Server", name, "Audio was accepted on it. A security owner must accept it again.")
            if (engines := values.get("hidden_engines", 0)) > server.hidden_engines:
                resize = partial(actions.change_server, server, hidden_engines=engines)
                yield step(f"Check for up to {engines} engines behind a URL", run=resize)
            if connection := _connection(server, values):
                place = connection.get("source", server.source) or plain(connection.get("urls", server.urls))
                change = f"Use {place} with the API key that was last set"
                yield step(change, run=partial(_reconnect, server, connection))
            elif values.get("rekeyed" if server.source else "moved") and "urls" not in values:
                yield Loss("Server", name, "Gateways reach it at other URLs than the backup has. Reconnect it first.")


def routes(evidence: Evidence) -> Iterator[Step]:
    known = evidence.of("servedmodel")
    for model in ServedModel.objects.filter(server__retired_at=None).select_related("server") if known else ():
        if (fact := known.get(model.reference)) is None:
            continue
        # What was open at a URL that has left goes with it, and closes nothing at the others.
        of_server = evidence.of("server").get(model.server.name)
        urls = (_connection(model.server, of_server.values) if of_server else {}).get("urls", model.server.urls)
        narrowed = narrowed_routes(model.clearances, fact.values.get("clearances", model.clearances), urls)
        still_open = set(fact.values.get("cleared_routes", model.cleared_routes)) - narrowed
        if shut := [route for route in model.cleared_routes if route not in still_open]:
            run = partial(_close, model, shut)
            yield Step("Model", model.reference, f"Close {plain(shut)} until a check passes", source_of(fact), run)


def policy(evidence: Evidence) -> Iterator[Loss]:
    """A rule is not tightened automatically, because the tenants' changes that met it were lost too."""
    for sensitivity, fact in evidence.of("sensitivityrule").items():
        rule = rules()[sensitivity]
        if any(getattr(rule, name) != value for name, value in fact.values.items()):
            yield Loss(
                "Policy", str(rule), f"{VAULT} has it as {plain(fact.values)}. A security owner must set it again."
            )


def _lost_refusals(server: Server, values: dict[str, Any]) -> list[str]:
    refused = set(values.get("refused_shapes", ())) if server.isolation == Isolation.SHARED else set()
    return [name for name, shapes in REFUSABLE.items() if refused & set(shapes) and name not in server.refusals]


def _withdraw_audio(server: Server, *, actor: Actor, reason: str) -> None:
    server.refresh_from_db()
    actions.set_refusals(server, actor=actor, reason=reason, refuse=server.refusals, accept_audio=False)


def _connection(server: Server, values: dict[str, Any]) -> dict[str, Any]:
    """The backup's API key may have been withdrawn, so the later connection is taken, but never another server's."""
    changed = {
        name: values[name] for name in CONNECTION if values.get(name, getattr(server, name)) != getattr(server, name)
    }
    if changed.get("source", server.source):
        # The pods of the lost history may be gone, and their addresses another's. The source says which there are.
        changed.pop("urls", None)
        changed |= {"urls": []} if "source" in changed else {}
    paths = [path for name, path in changed.items() if name in KEY_PATHS and path]
    taken = Server.objects.exclude(pk=server.pk).filter(Q(api_key_path__in=paths) | Q(previous_api_key_path__in=paths))
    return {} if paths and taken.exists() else changed


def _close(model: ServedModel, shut: list[str], *, actor: Actor, reason: str) -> None:
    """At every endpoint, because the evidence of which ones are sound was lost too."""
    model.refresh_from_db()
    record(actor, ROUTES_CLOSED, model, after={"routes": shut}, reason=reason)
    still_open = [route for route in model.cleared_routes if route not in shut]
    actions.clear_routes(model, actor=actor, routes=still_open, reason=reason)


def _reconnect(server: Server, values: dict[str, Any], *, actor: Actor, reason: str) -> None:
    server.refresh_from_db()
    change = record(actor, "server.reconnected", server, reason=reason, **update(server, **values))
    sync_endpoints(server, actor=actor)
    publish(change, servers=[server])


def _retire(server: Server, *, actor: Actor, reason: str) -> None:
    try:
        actions.retire_server(server, actor=actor, reason=reason)
    except Conflict:
        # A request in the backup still names it. With no route open it serves nobody, and can be retired later.
        actions.change_server(server, actor=actor, reason=reason, routes=[])
