"""Checks each route of each model at each endpoint of a server, and has the routes opened or closed as it goes.

Each endpoint has a thread, so one that hangs holds up no other. The threads only send requests: the caller's thread
stores what they find.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue

from gateway.contract import ALL_ROUTES, AUDIO_ROUTES, Closure
from isolation.actions.probes import SPENT_LIMITS
from isolation.actions.routes import ACTOR, Evidence, accept_by_endpoint, retry_soon
from isolation.actions.runs import store
from isolation.models import Standing
from isolation.probes import audio, caches, comparison, guards
from isolation.probes.client import Client, Rejected, Unanswered, Unserved
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge, Probe
from isolation.probes.profile import Leak
from isolation.probes.separation import RUN_MISS_CHANCE, Pool, RouteProber, trials_for
from isolation.queries.routes import failed_by_timing, is_settled, is_too_old_to_share, policies_of, standings
from isolation.suite.session import Session, Subject, probing, published_urls, unanswered
from isolation.weighing import fails_whole_route
from tenants.models import Endpoint, Isolation, ServedModel
from tenants.rollout.queries import Fleet

MAX_ENDPOINTS_AT_ONCE = 16
#: Routes that pass within this time open together, in one change. Later ones open as they pass.
GATHERING_SECONDS = 12
#: Between looks at whether the run's evidence would still count.
BASIS_SECONDS = 2
_DEDICATED = "The server is dedicated to one tenant, so there is nobody to keep apart."


class OutdatedRun(Exception):
    """What the run would go on to measure is stale already, and new tenants would wait for it in vain."""


@dataclass(frozen=True)
class Place:
    endpoint: Endpoint
    model: ServedModel
    route: str


@dataclass(frozen=True)
class _Report:
    place: Place
    findings: list[Finding]
    #: False for a leak that is reported at once, while the probes go on to find out which shape has it.
    is_final: bool = True


def places_to_check(subject: Subject, *, only_unsettled: bool) -> list[Place]:
    """Route by route, so that every model gets its most used route first."""
    server = subject.server
    known = standings().filter(model__server=server) if only_unsettled else []
    settled = {(s.endpoint_id, s.model_id, s.route) for s in known if is_settled(s, subject.basis)}
    models = list(server.served_models.filter(offered=True))
    endpoints = [endpoint for endpoint in subject.endpoints if not is_too_old_to_share(server, endpoint.version)]
    routes = [route for route in ALL_ROUTES if route in server.offered_routes]
    places = [Place(endpoint, model, route) for route in routes for model in models for endpoint in endpoints]
    return [place for place in places if (place.endpoint.pk, place.model.pk, place.route) not in settled]


def new_places(subject: Subject) -> list[Place]:
    """Those at endpoints that answer and have not been checked as they now are."""
    known = standings().filter(model__server=subject.server)
    checked = {(s.endpoint_id, s.model_id, s.route) for s in known if s.is_of_present_endpoint and s.basis}
    places = (place for place in places_to_check(subject, only_unsettled=False) if not place.endpoint.error)
    return [place for place in places if (place.endpoint.pk, place.model.pk, place.route) not in checked]


def check_routes(subject: Subject, places: Sequence[Place]) -> None:
    try:
        with probing(subject) as session:
            _check_places(session, places)
            pending = standings().filter(run=subject.run, proven=True, closed_shapes__long=Closure.PENDING)
            postponed = set(pending.values_list("endpoint", "model", "route"))
            _check_places(session, [p for p in places if (p.endpoint.pk, p.model.pk, p.route) in postponed])
    except Unanswered as error:
        _accept(subject, [_stored(subject, _Report(p, [unanswered(Check.CACHE_SEPARATION, error)])) for p in places])


def blame_route(session: Session, standing: Standing, finding: Finding) -> Finding:
    """A hit across tenants may be the route's fault and not the gateways'. That is checked first, for every model."""
    if finding.outcome != Outcome.FAILED:
        return finding
    if standing.pk not in session.rechecked:
        session.rechecked.add(standing.pk)
        places = places_to_check(session.subject, only_unsettled=False)
        _check_places(session, [p for p in places if (p.endpoint.url, p.route) == (standing.url, standing.route)])
    if not Standing.objects.filter(pk=standing.pk, failed_at__isnull=False).exists():
        return finding
    summary = f"The {standing.route} route that this check used does not keep salts apart, and has been closed."
    remedy = "Nothing is wrong with the tenant or the gateways. The check is repeated without being asked."
    return Finding(finding.check, Outcome.INCONCLUSIVE, summary, remedy, Method.ROUTE_LEAKS)


def _require_same_gateways(subject: Subject) -> None:
    if (policies := policies_of(Fleet.now())) and policies != subject.basis["gateway_policy"]:
        retry_soon(subject.server)
        raise OutdatedRun("The gateways' release changed during the run, so another run takes its place.")


def _check_places(session: Session, places: Sequence[Place]) -> None:
    subject, reports = session.subject, SimpleQueue[_Report]()
    chance = RUN_MISS_CHANCE / max(sum(trials_for(place.route) for place in places), 1) / subject.servers_in_run
    earlier = Standing.objects.filter(model__server=subject.server).select_related("model")
    history = {(s.url, s.model_id, s.route): (_leak_of(s), s.shapes_closed_as(Closure.LEAKS)) for s in earlier}
    clients = {place.endpoint: session.new_client() for place in {p.endpoint: p for p in places}.values()}

    def report_leak(place: Place, finding: Finding) -> None:
        reports.put(_Report(place, [finding], is_final=False))

    def work(endpoint: Endpoint) -> None:
        cache = subject.caches[endpoint.url]
        pools: dict[ServedModel, Pool] = {}
        for place in (place for place in places if place.endpoint == endpoint):
            pool = Pool(subject.server.hidden_engines, chance, cache.ranks, cache.confirmed_off, subject.run.deep)
            leak, shapes = history.get((endpoint.url, place.model.pk, place.route), (None, []))
            prober = partial(
                RouteProber,
                is_first=(endpoint.url, place.model.pk, place.route) not in history,
                pool=pools.setdefault(place.model, pool),
                leak=leak,
                leaking_shapes=shapes,
                on_leak=partial(report_leak, place),
            )
            reports.put(_Report(place, _check(session, clients[endpoint], place, prober)))

    held: list[_Report] = []
    gathering_ends, next_look = time.monotonic() + GATHERING_SECONDS, time.monotonic() + BASIS_SECONDS
    with ThreadPoolExecutor(MAX_ENDPOINTS_AT_ONCE) as threads:
        jobs = [threads.submit(work, endpoint) for endpoint in clients]
        try:
            while not (all(job.done() for job in jobs) and reports.empty()):
                # An older gateway finds an endpoint by its index in a list that changes as routes open and close.
                by_index = len(subject.endpoints) > 1 and any(client.went_by_index for client in clients.values())
                with suppress(Empty):
                    report = reports.get(timeout=0.05)
                    if by_index and published_urls(subject.server) != session.urls:
                        moved = Unanswered("The gateways are too old to keep probes on one endpoint. Upgrade them.")
                        report = replace(report, findings=[unanswered(Check.CACHE_SEPARATION, moved)])
                    held.append(_stored(subject, report))
                failed = [report for report in held if any(f.outcome == Outcome.FAILED for f in report.findings)]
                due = held if time.monotonic() > gathering_ends and not by_index else failed
                if due and due is held:  # Each change records all of a model's endpoints, so a large fleet makes fewer.
                    gathering_ends = time.monotonic() + len(subject.endpoints) // 10
                _accept(subject, due)
                held = [report for report in held if report not in due]
                if time.monotonic() > next_look:
                    _require_same_gateways(subject)
                    next_look = time.monotonic() + BASIS_SECONDS
        finally:
            for client in clients.values():
                client.close()
    _accept(subject, held)
    for job in jobs:
        job.result()


def _leak_of(standing: Standing) -> Leak | None:
    if standing.leak or not standing.failed_at:
        return Leak.load(standing.leak) if standing.leak else None
    return Leak(timed=failed_by_timing(standing.model.server, standing.model.name, standing.route))


def _stored(subject: Subject, report: _Report) -> _Report:
    place = report.place
    where = {"server": subject.server, "url": place.endpoint.url, "model": place.model.name, "route": place.route}
    store(subject.run, report.findings if report.is_final else [], **where)
    return report


def _accept(subject: Subject, reports: Sequence[_Report]) -> None:
    evidence: dict[Endpoint, Evidence] = {}
    for report in reports:
        evidence.setdefault(report.place.endpoint, {})[report.place.model, report.place.route] = report.findings
    if evidence:
        accept_by_endpoint(subject.run, evidence, subject.basis, actor=ACTOR)


def _check(session: Session, client: Client, place: Place, new_prober: Callable[..., RouteProber]) -> list[Finding]:
    found: list[Finding] = []
    try:
        if place.endpoint.error:
            raise Unanswered(place.endpoint.error)
        if place.model.upstream_name not in place.endpoint.models:
            raise Unserved("The endpoint does not list the model.")
        gauge = session.gauge(place.model, place.route, place.endpoint.url, client=client)
        # Collected one by one, so that a failure stands even if the server goes away before the next check.
        for finding in _findings(session, gauge, place, new_prober):
            found.append(finding)
    except Unserved as error:
        found.append(Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, str(error), "", Method.UNSERVED))
    except Unanswered as error:
        done = {finding.check for finding in found}
        finding = unanswered(next(check for check in Check if check not in done), error)
        # An outage leaves a route as it is. This is none, and could keep one open on stale evidence for ever.
        rejected = replace(finding, method="", next_step="See the server's log for why it rejects the probe.")
        found.append(rejected if isinstance(error, Rejected) else finding)
    return found


def _findings(
    session: Session, gauge: Gauge, place: Place, new_prober: Callable[..., RouteProber]
) -> Iterator[Finding]:
    client, target, sender = gauge.client, gauge.target, session.sender
    if place.route in AUDIO_ROUTES:
        yield (finding := _audio_finding(session, gauge, place))
        if finding.method == Method.UNSALTED:
            return
        for check in (Check.CLIENT_SALT, Check.SALT_SECRECY):
            yield Finding(check, Outcome.NOT_APPLICABLE, "The route takes no salt.")
    else:
        yield from _cache_findings(session, gauge, new_prober(gauge, sender("crowd")))
        yield guards.salt_secrecy(client, sender("a"), target, session.salt_of_a)
    strangers = {"a tenant without it": sender("c"), "a key without it": sender("narrowed")}
    yield guards.model_allowlist(client, strangers, target)
    yield guards.limits(client, {limit: sender(limit) for limit in SPENT_LIMITS}, target)


def _audio_finding(session: Session, gauge: Gauge, place: Place) -> Finding:
    subject, sender = session.subject, session.sender("a")
    if subject.server.isolation == Isolation.DEDICATED:
        gauge.send([Probe(sender, "probe")])
        return Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, _DEDICATED)
    endpoint = place.endpoint.url, subject.api_key, place.model.upstream_name
    return audio.no_prefix_cache(gauge, sender, *endpoint, engines=subject.server.hidden_engines)


def _cache_findings(session: Session, gauge: Gauge, prober: RouteProber) -> Iterator[Finding]:
    a, b, profile = session.sender("a"), session.sender("b"), prober.profile
    if is_dedicated := session.subject.server.isolation == Isolation.DEDICATED:
        profile.caches = profile.caches if prober.is_counted else profile.engines
        evidence = {"profile": profile.as_json()}
        separation = Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, _DEDICATED, evidence=evidence)
    else:
        separation = prober.check()
    method = separation.method or prober.method
    gauge, sighting = profile.tune(gauge, method), Sighting(None, Method(method))
    if not (is_dedicated or method == Method.CACHING_OFF or _shows_no_salt(separation)):
        # The trials took their salts from one tenant, so they cannot see a gateway that gives two tenants one.
        sighting = comparison.compare(gauge, a, b, after=sighting)
        separation = caches.tenants_apart(sighting) if sighting.shared else separation
    yield separation
    if _shows_no_salt(separation):
        summary = "No salt has been seen to have an effect on this route, so a client's would not show."
        yield Finding(Check.CLIENT_SALT, Outcome.INCONCLUSIVE, summary, "See the route's cache separation.")
    elif method == Method.CACHING_OFF:
        yield caches.caching_is_off(Check.CLIENT_SALT)
    else:
        yield caches.client_salt(gauge, a, b, after=sighting)


def _shows_no_salt(separation: Finding) -> bool:
    return fails_whole_route(separation) or separation.outcome == Outcome.INCONCLUSIVE
