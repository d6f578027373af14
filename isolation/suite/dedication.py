"""Whether a dedicated server shares its cache with another server on record, as it does under a second name.

Gateways would give the two servers different salts, so these probes go straight to the endpoints, with a random one.
"""

import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from gateway.contract import ROUTES
from gateway.vault import VaultError
from isolation import inspection
from isolation.actions import runs
from isolation.models import Result
from isolation.probes.bodies import fields_for
from isolation.probes.client import Client, Unanswered
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import fitting, fresh_prompt
from isolation.suite.session import Subject, unanswered
from tenants.models import Endpoint, Isolation, Server
from tenants.tasks import api_key_of

#: Longer than the largest block that vLLM caches.
WORDS = 1200


def check_dedication(subject: Subject) -> None:
    """Compare each endpoint with those of other servers that list one of its models, if either side is dedicated."""
    server = subject.server
    others = Endpoint.objects.filter(server__retired_at=None, error="").exclude(server=server).select_related("server")
    if server.isolation != Isolation.DEDICATED:
        others = others.filter(server__isolation=Isolation.DEDICATED)
    with closing(Client()) as client:
        for endpoint in subject.endpoints:
            if not endpoint.error and not subject.caches[endpoint.url].confirmed_off:
                runs.store(subject.run, _compare_all(client, endpoint, list(others)), server=server, url=endpoint.url)


def shares_a_cache(server: Server) -> bool:
    """Whether its last comparison that could tell failed, against an endpoint that is still on record."""
    told = Result.objects.filter(kind=Check.DEDICATION, outcome__in=[Outcome.PASSED, Outcome.FAILED])
    results = told.filter(evidence__dedicated__in=server.urls).order_by("pk").values_list("evidence", "outcome")
    latest = {(evidence["dedicated"], evidence["other"]): outcome for evidence, outcome in results}
    failed = [other for (_, other), outcome in latest.items() if outcome == Outcome.FAILED]
    return Endpoint.objects.filter(server__retired_at=None, url__in=failed).exclude(server=server).exists()


def _compare_all(client: Client, endpoint: Endpoint, others: list[Endpoint]) -> Iterator[Finding]:
    for other in others:
        if common := sorted(endpoint.models.keys() & other.models.keys()):
            # The dedicated side is asked last, because its counters are the likelier to be quiet.
            pair = (other, endpoint) if endpoint.server.isolation == Isolation.DEDICATED else (endpoint, other)
            try:
                yield _compare(client, *pair, common[0])
            except (Unanswered, VaultError) as error:
                yield unanswered(Check.DEDICATION, error)


def _compare(client: Client, other: Endpoint, dedicated: Endpoint, model: str) -> Finding:
    """Put one prompt in the caches behind `other`. At `dedicated` the first copy must miss, and a repeat hit."""
    words = fitting(WORDS, dedicated.models[model])
    prompt = fresh_prompt(words)
    common = {"model": model, "cache_salt": secrets.token_urlsafe(32)}
    other_key, key = api_key_of(other.server), api_key_of(dedicated.server)
    for route in ("completions", "chat", "embeddings"):
        body = fields_for(route, prompt) | common
        if not client.request("POST", other.url + ROUTES[route], secret=other_key, body=body).is_error:
            break
    else:
        raise Unanswered(f"{other.url} served no probe for {model}.")
    for _ in range(2 * other.server.hidden_engines - 1):
        client.request("POST", other.url + ROUTES[route], secret=other_key, body=body)

    evidence = {"dedicated": dedicated.url, "other": other.url}
    first = _hits(client, dedicated, key, route, body)
    if first and _hits(client, dedicated, key, route, fields_for(route, fresh_prompt(words)) | common):
        summary = f"{dedicated.server} counts a new prompt as cached, so its hit says nothing about {other.server}."
        return Finding(Check.DEDICATION, Outcome.INCONCLUSIVE, summary, evidence=evidence)
    if first:
        summary = f"The dedicated server {dedicated.server} shares a cache with {other.server}."
        remedy = f"{dedicated.url} and {other.url} lead to one process or one external cache. Separate them."
        return Finding(Check.DEDICATION, Outcome.FAILED, summary, remedy, evidence=evidence)
    repeats = range(2 * dedicated.server.hidden_engines)
    if first is not None and any(_hits(client, dedicated, key, route, body) for _ in repeats):
        summary = f"The dedicated server {dedicated.server} missed a prompt that {other.server} had been sent."
        return Finding(Check.DEDICATION, Outcome.PASSED, summary, evidence=evidence)
    summary = f"A hit cannot be seen on {dedicated.server}, so it could not be told apart from {other.server}."
    remedy = "Start vLLM with --enable-prompt-tokens-details."
    return Finding(Check.DEDICATION, Outcome.INCONCLUSIVE, summary, remedy, Method.COUNTERS, evidence)


def _hits(client: Client, endpoint: Endpoint, key: str, route: str, body: dict[str, Any]) -> bool | None:
    """None if the reply reports no hit and other traffic has moved the counters, unless they show no hit at all."""
    before = inspection.cache_counters(endpoint.url, key, body["model"])
    reply = client.request("POST", endpoint.url + ROUTES[route], secret=key, body=body)
    if reply.is_error or reply.tokens is None:
        raise Unanswered(f"{endpoint.url} answered a probe with {reply}.")
    if reply.tokens.cached or b'"cached_tokens"' in reply.body:
        return bool(reply.tokens.cached)
    after = inspection.cache_counters(endpoint.url, key, body["model"])
    if not (before and after) or after[1] == before[1]:
        return False
    return True if after[0] - before[0] == reply.tokens.prompt else None
