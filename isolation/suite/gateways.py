"""The checks that hold for a server as a whole: denied routes, rotation, scraping, and the replicas' salts."""

import time

from django.conf import settings

from isolation.actions.releases import release_in_use
from isolation.actions.runs import store
from isolation.probes import caches, reach
from isolation.probes.client import Unanswered
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.queries.routes import is_measurable, usable_standings
from isolation.suite.routes import blame_route
from isolation.suite.scraping import scraping
from isolation.suite.session import Session, Subject, probing, unanswered
from tenants.rollout.queries import Fleet, newest_version

#: A replica reads a new salt well within this.
SETTLING_SECONDS = 15
POLL_SECONDS = 0.25


def check_gateways(subject: Subject) -> None:
    """The rotation is also the config reload that the denials must outlast."""
    try:
        with probing(subject) as session:
            before = try_denied_routes(session)
            _check_rotation(session)
            after = try_denied_routes(session, " after a reload")
            store_denials(subject, {url: before[url] + after[url] for url in before})
    except Unanswered as error:
        store(subject.run, [unanswered(Check.DENIED_ROUTES, error)], server=subject.server)
    for url, cache in subject.caches.items():
        store(subject.run, [scraping(url, has_metrics=cache.has_metrics)], server=subject.server, url=url)


def try_denied_routes(session: Session, moment: str = "") -> dict[str, list[reach.Attempt]]:
    """At every address that tenants are given, working or not, and at every replica that the worker can reach."""
    paths, key = _paths(session.subject), session.issued.probe_keys["a"]
    addresses = dict.fromkeys([*settings.GATEWAY_URLS, *session.gateways])
    return {url: reach.try_paths(session.client, url, key, paths, moment) for url in addresses}


def store_denials(subject: Subject, attempts: dict[str, list[reach.Attempt]]) -> None:
    for url, at_gateway in attempts.items():
        store(subject.run, [reach.denied_routes(at_gateway, _paths(subject))], server=subject.server, url=url)


def replica_salts() -> Finding:
    """By the replicas' own reports. The roll call of tenants measures it."""
    version, deadline = newest_version().number, time.monotonic() + SETTLING_SECONDS
    # Replicas list servers' unread API keys there too.
    unread = {r.name: {path for path in r.unread_salts if path.startswith("salts/")} for r in Fleet.now().replicas}
    while True:
        replicas = Fleet.now().replicas
        # Only what stays unread counts, since other tenants' salts come and go meanwhile.
        unread = {r.name: lacking for r in replicas if (lacking := unread.get(r.name, set()) & set(r.unread_salts))}
        behind = [replica for replica in replicas if replica.is_silent or not replica.has(version)]
        unsettled = [r for r in replicas if not r.is_silent and (r.name in unread or r in behind)]
        if not unsettled or time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    evidence = {"answers": [f"{r}: config {r.applied}, {len(unread.get(r.name, ()))} salts unread" for r in replicas]}
    if unread:
        summary = f"{', '.join(unread)} cannot read every current salt, and uses a stand-in or an old one."
        remedy = "See that Vault is unsealed and that the gateway's AppRole may read salts."
        return Finding(Check.REPLICA_SALTS, Outcome.FAILED, summary, remedy, evidence=evidence)
    if behind or not replicas:
        summary = f"{', '.join(map(str, behind)) or 'A gateway'} has yet to report on config version {version}."
        remedy = "Start the replica, or retire it on the Gateways page if it is gone for good."
        return Finding(Check.REPLICA_SALTS, Outcome.INCONCLUSIVE, summary, remedy, evidence=evidence)
    summary = f"Every replica reports config version {version} or later, with every salt read from Vault."
    return Finding(Check.REPLICA_SALTS, Outcome.PASSED, summary, evidence=evidence)


def _check_rotation(session: Session) -> None:
    subject = session.subject
    standing = next(filter(is_measurable, usable_standings(subject.server, subject.basis)), None)
    if standing is None:
        session.rotate()
        summary = "No open route shows its cache hits, so there is no old cache to look for."
        store(subject.run, [Finding(Check.ROTATION, Outcome.NOT_APPLICABLE, summary)], server=subject.server)
        return
    url, gauge, timed = standing.url, session.gauge_for(standing), standing.method == Method.TIMING
    try:
        finding = caches.rotation(gauge, session.sender("a"), session.sender("b"), session.rotate, timed=timed)
        finding = blame_route(session, standing, finding)
    except Unanswered as error:
        finding = unanswered(Check.ROTATION, error)
    store(subject.run, [finding], server=subject.server, url=url, model=standing.model.name, route=standing.route)


def _paths(subject: Subject) -> list[str]:
    release = release_in_use(subject.server)
    return reach.paths_to_deny(release.surface if release else ())
