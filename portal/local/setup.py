from datetime import timedelta
from typing import Any

import msgspec
from django.utils import timezone

from audit.actions import audited_transaction
from audit.actors import System
from gateway.contract import digest_of
from portal.local import examples
from portal.signin.links import link_for
from tenants.actions import people, servers
from tenants.actions.tokens import issue_token
from tenants.discovery import clean_urls
from tenants.models import ApiToken, DutyKind, Person, Role, Server
from tenants.queries.duties import vacant_duties
from tenants.rollout import actions as rollout
from tenants.rollout.models import GatewayCredential, Replica

ACTOR = System("local set-up")
ACCOUNTS = ("operator", "security", "owner", "auditor")
OPERATOR_DUTIES = (DutyKind.MONITORING, DutyKind.ALLOWLIST_REVIEW)


class Upstream(msgspec.Struct):
    url: str
    key: str
    simulated: bool
    engines: int | None = None


class Previous(msgspec.Struct):
    tokens: dict[str, str] = {}
    gateway_token: str = ""
    monitoring_token: str = ""
    upstream_key_digest: str = ""


class Wanted(msgspec.Struct):
    upstream: Upstream
    examples: bool
    replicas: list[str]
    previous: Previous | None = None
    #: `more_examples` follows, and issues the keys of the traffic.
    more_examples: bool = False


def prepare(wanted: Wanted) -> dict[str, Any]:
    """Safe to run at every start: what exists is kept, and so are the tokens that still work."""
    previous = wanted.previous or Previous()
    server = _server(wanted.upstream, previous)
    accounts = {name: _account(name) for name in ACCOUNTS}
    for kind in vacant_duties():
        if (holder := accounts["operator" if kind in OPERATOR_DUTIES else "security"]).is_active:
            people.assign_duty(kind, actor=ACTOR, holder=holder, reason="Local mode fills every duty.")
    for replica in Replica.objects.filter(retired_at=None, name__startswith="local-").exclude(name__in=wanted.replicas):
        rollout.retire_replica(replica, actor=ACTOR, reason="The local stack now runs fewer gateways.")
    gateway_token = previous.gateway_token
    if not GatewayCredential.presented(gateway_token):
        _, gateway_token = rollout.issue_gateway_credential(actor=ACTOR, name="local gateways")
    return {
        "tokens": {name: _token(person, previous.tokens.get(name, "")) for name, person in accounts.items()},
        "gateway_token": gateway_token,
        "monitoring_token": _token(_account("monitoring"), previous.monitoring_token),
        "upstream_key_digest": digest_of(wanted.upstream.key),
        "links": {name: link_for(person) for name, person in accounts.items()},
        "example": examples.load(server, accounts, actor=ACTOR) if wanted.examples else None,
        "senders": examples.senders(server, actor=ACTOR) if wanted.examples and not wanted.more_examples else [],
    }


@audited_transaction
def _account(name: str) -> Person:
    """Roles are given once, so that changes made in the portal last."""
    email = f"{name}@saltern.test"
    if person := Person.objects.filter(email=email).first():
        return person
    person = people.person_named(email, actor=ACTOR)
    if name == "monitoring":
        person.is_automation = True
        person.save()
    roles = {"owner": [], "monitoring": [Role.AUDITOR.value]}.get(name, [name])
    people.grant_roles(person, actor=ACTOR, roles=roles, reason="An account of the local stack.")
    return person


def _token(person: Person, previous: str) -> str:
    if ApiToken.presented(previous) or not person.is_active:
        return previous
    return issue_token(person, actor=ACTOR, name="local stack", expires_at=timezone.now() + timedelta(days=90))[1]


def _server(upstream: Upstream, previous: Previous) -> Server:
    name, urls = "simulator" if upstream.simulated else "upstream", clean_urls([upstream.url])
    namesakes = Server.objects.filter(name__regex=rf"^{name}(-[0-9]+)?$")
    server = namesakes.filter(retired_at=None).order_by("pk").first()
    if server is None:
        name = f"{name}-{namesakes.count() + 1}" if namesakes else name
        engines = 1 if upstream.simulated else upstream.engines  # The stack's own simulator is one engine.
        stated: dict[str, Any] = {"hidden_engines": engines} if engines else {}
        return servers.register_server(actor=ACTOR, name=name, urls=urls, api_key=upstream.key, **stated)
    if upstream.engines:
        reason = "The local stack was started with --upstream-engines."
        servers.change_server(server, actor=ACTOR, hidden_engines=upstream.engines, reason=reason)
    if server.urls != urls or previous.upstream_key_digest != digest_of(upstream.key):
        reason = "The local stack was started with another URL or key."
        servers.reconnect_server(server, actor=ACTOR, urls=urls, api_key=upstream.key, reason=reason)
    return server
