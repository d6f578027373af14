"""Checks each route of each model at each URL of a server, and has the routes opened or closed as it goes.

Routes that report their hits come first and open together. Those that must be timed follow, so they hold up nobody.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.contract import ROUTES
from isolation.actions.probes import SPENT_LIMITS
from isolation.actions.routes import ACTOR, Evidence, accept_evidence
from isolation.actions.runs import store
from isolation.probes import caches, comparison, guards, timing
from isolation.probes.client import Rejected, Unanswered, Unserved
from isolation.probes.comparison import Sighting
from isolation.probes.findings import MEASURED, Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge
from isolation.queries.routes import failed_by_timing, is_settled, standings
from isolation.suite.session import Session, Subject, probing, unanswered
from tenants.models import Isolation, ServedModel

Pair = tuple[ServedModel, str]

#: vLLM reports no `cached_tokens` on these.
POOLING = ("embeddings", "rerank")


class NeedsTiming(Exception):
    """No count tells a hit from a miss on this route."""


def pairs_to_check(subject: Subject, *, only_unsettled: bool) -> list[Pair]:
    server = subject.server
    known = standings().filter(model__server=server) if only_unsettled else []
    settled = {(standing.model, standing.route) for standing in known if is_settled(standing, subject.basis)}
    models = server.served_models.filter(offered=True)
    pairs = [(model, route) for route in ROUTES if route in server.routes for model in models]
    return [pair for pair in pairs if pair not in settled]


def check_routes(subject: Subject, pairs: Sequence[Pair]) -> None:
    for pair in _check_together(subject, pairs, timed=False):
        _check_together(subject, [pair], timed=True)


def _check_together(subject: Subject, pairs: Sequence[Pair], *, timed: bool) -> list[Pair]:
    """Gives those that are yet to be timed."""
    evidence: Evidence = {}
    to_time: list[Pair] = []
    waiting = list(pairs)
    try:
        with probing(subject) as session:
            counting = False
            while waiting:
                pair = waiting[0]
                try:
                    found = _check(session, *pair, timed=timed, counting=counting)
                except NeedsTiming:
                    to_time.append(pair)
                else:
                    findings = [finding for at_url in found.values() for finding in at_url]
                    counting = counting or any(finding.method == Method.COUNTERS for finding in findings)
                    for url, at_url in found.items():
                        store(subject.run, at_url, server=subject.server, url=url, model=pair[0].name, route=pair[1])
                    if any(finding.outcome == Outcome.FAILED for finding in findings):
                        accept_evidence(subject.run, {pair: findings}, subject.basis, actor=ACTOR)
                    else:
                        evidence[pair] = findings
                del waiting[0]
    except Unanswered as error:
        for model, route in waiting:
            evidence[model, route] = [unanswered(Check.CACHE_SEPARATION, error)]
            store(subject.run, evidence[model, route], server=subject.server, model=model.name, route=route)
    if evidence:
        accept_evidence(subject.run, evidence, subject.basis, actor=ACTOR)
    return to_time


def _check(
    session: Session, model: ServedModel, route: str, *, timed: bool, counting: bool
) -> dict[str, list[Finding]]:
    found: dict[str, list[Finding]] = {}
    for url in session.subject.server.urls:
        gauge = session.gauge(model, route, url, counting=counting or route in POOLING)
        at_url = found[url] = []
        try:
            # Collected one by one, so that a failure stands even if the server goes away before the next check.
            for finding in _findings(session, gauge, url, timed=timed):
                at_url.append(finding)
        except Unserved as error:
            at_url.append(Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, str(error), "", Method.UNSERVED))
        except Unanswered as error:
            done = {finding.check for finding in at_url}
            finding = unanswered(next(check for check in Check if check not in done), error)
            # An outage leaves a route as it is. This is none, and could keep one open on stale evidence for ever.
            rejected = replace(finding, method="", next_step="See the server's log for why it rejects the probe.")
            at_url.append(rejected if isinstance(error, Rejected) else finding)
        except NeedsTiming:
            if not any(finding.outcome == Outcome.FAILED for earlier in found.values() for finding in earlier):
                raise
    return found


def _findings(session: Session, gauge: Gauge, url: str, *, timed: bool) -> Iterator[Finding]:
    client, target, sender = session.client, gauge.target, session.sender
    yield from _cache_findings(session, gauge, url, timed=timed)
    yield guards.salt_secrecy(client, sender("a"), target, session.salt_of_a)
    strangers = {"a tenant without it": sender("c"), "a key without it": sender("narrowed")}
    yield guards.model_allowlist(client, strangers, target)
    yield guards.limits(client, {limit: sender(limit) for limit in SPENT_LIMITS}, target)


def _cache_findings(session: Session, gauge: Gauge, url: str, *, timed: bool) -> Iterator[Finding]:
    subject, target, a = session.subject, gauge.target, session.sender("a")
    dedicated = subject.server.isolation == Isolation.DEDICATED
    other = caches.forging(a) if dedicated else session.sender("b")
    sighting = comparison.by_timing(gauge, a, other) if timed else comparison.by_count(gauge, a, other)
    if sighting.shared is None and subject.caches[url].confirmed_off:
        yield from map(caches.caching_is_off, (Check.CACHE_SEPARATION, Check.CLIENT_SALT))
    elif sighting.shared is None and not timed:
        raise NeedsTiming
    elif dedicated:
        summary = "The server is dedicated to one tenant, so there is nobody to keep apart."
        yield Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, summary)
        yield caches.client_salt(comparison.expect_shared(gauge, a, other) if sighting.shared is False else sighting)
    else:
        finding = caches.separation(sighting)
        # The count may be what missed the leak, so it cannot clear a route that timing has failed.
        required = finding.method != Method.TIMING and failed_by_timing(subject.server, target.model, target.route)
        yield _deepened(finding, session, gauge, required=required) if subject.run.deep or required else finding
        yield _client_salt(session, gauge, sighting)


def _client_salt(session: Session, gauge: Gauge, separation: Sighting) -> Finding:
    if separation.shared is not False:
        summary = "No salt has been seen to have an effect on this route, so a client's would not show."
        return Finding(Check.CLIENT_SALT, Outcome.INCONCLUSIVE, summary, "See the route's cache separation.")
    a = session.sender("a")
    return caches.client_salt(comparison.expect_shared(gauge, a, caches.forging(a), after=separation))


def _deepened(counted: Finding, session: Session, gauge: Gauge, *, required: bool) -> Finding:
    """Timing finds a cache that the server does not count. If it cannot tell, the count stands unless `required`."""
    if counted.outcome == Outcome.FAILED or counted.method not in MEASURED:
        return counted
    sighting = comparison.by_timing(gauge, session.sender("a"), session.sender("b"), timing.DEEP_LOOKS)
    evidence = counted.evidence | sighting.evidence
    if required or sighting.shared or (sighting.shared is False and counted.outcome == Outcome.INCONCLUSIVE):
        return replace(caches.separation(sighting), evidence=evidence)
    addition = "Timing could not tell." if sighting.shared is None else "Timing agrees."
    return replace(counted, summary=f"{counted.summary} {addition}", evidence=evidence)
