"""Checks real tenants on one server, each on one of its open routes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from django.db.models import QuerySet

from gateway.contract import AUDIO_ROUTES
from isolation.actions.runs import store
from isolation.models import Standing
from isolation.probes.client import Sender, Unanswered
from isolation.probes.findings import UNSETTLED, Check, Finding, Method, Outcome
from isolation.probes.roll_call import Member, RollCall
from isolation.queries.routes import is_measurable, usable_standings
from isolation.suite import gateways
from isolation.suite.routes import blame_route
from isolation.suite.session import Session, Subject, await_replicas, probing, unanswered
from tenants.models import CacheScope, Isolation, Tenant
from tenants.rollout.queries import Fleet

#: After this many tenants, the roll call makes sure that its prompt has not been evicted.
BATCH = 20

#: One tenant answers for its group, so the others are shown apart from strangers only by sharing that one's cache.
GATING = (Check.TENANT_SEPARATION, Check.REPLICA_SALTS, Check.GROUP_SHARING)

#: Tenants that hold one salt, and the route to call them on.
Party = tuple[Standing, list[Tenant]]


def with_models(tenants: QuerySet[Tenant]) -> QuerySet[Tenant]:
    return tenants.select_related("salt").prefetch_related("allowlist__server")


def as_served(tenants: QuerySet[Tenant]) -> list[Tenant]:
    """Read them, and give the replicas time to catch up with what was read. One that does not shows in the results."""
    found = list(with_models(tenants))
    if found:
        with suppress(Unanswered):
            await_replicas(max(t.config_version for t in found), *{t.salt.path for t in found if t.salt})
    return found


def check_tenants(subject: Subject, tenants: Sequence[Tenant], *, with_denied_routes: bool = False) -> None:
    """With `with_denied_routes`, the denied routes are checked as well."""
    unreached = list(_parties(subject, tenants))
    if not (unreached or with_denied_routes):
        return
    prompts: dict[Standing, str] = {}
    try:
        with probing(subject) as session:
            if with_denied_routes:
                gateways.store_denials(subject, gateways.try_denied_routes(session))
            while unreached:
                standing = unreached[0][0]
                batch = [members for route, members in unreached[:BATCH] if route == standing]
                for tenant, findings in _call(session, standing, batch, prompts).items():
                    _store(subject, tenant, [blame_route(session, standing, findings[0]), *findings[1:]], standing)
                del unreached[: len(batch)]
    except Unanswered as error:
        for standing, members in unreached:
            for tenant in members:
                _store(subject, tenant, [unanswered(Check.TENANT_SEPARATION, error)], standing)


def reported_salt(tenant: Tenant, fleet: Fleet) -> Finding:
    path = tenant.salt.path if tenant.salt else ""
    if path and fleet.rollout(tenant.config_version, path).confirmed:
        return Finding(Check.REPLICA_SALTS, Outcome.PASSED, "Every replica reports the current salt from Vault.")
    summary = "Not every replica has confirmed the current salt."
    return Finding(Check.REPLICA_SALTS, Outcome.INCONCLUSIVE, summary, "See that Vault and the gateways are up.")


def _parties(subject: Subject, tenants: Sequence[Tenant]) -> Iterator[Party]:
    """In order of route. Tenants that cannot be measured get their result here."""
    usable = usable_standings(subject.server, subject.basis)
    dedicated = subject.server.isolation == Isolation.DEDICATED
    by_salt: dict[int | None, list[Tenant]] = {}
    for tenant in tenants:
        by_salt.setdefault(tenant.salt_id, []).append(tenant)
    parties: dict[tuple[int, int | None], list[Tenant]] = {}
    for salt, holders in by_salt.items():
        own = {tenant: [s for s in usable if s.model in tenant.allowlist.all()] for tenant in holders}
        common = [s for s in usable if is_measurable(s) and all(s in routes for routes in own.values())]
        for tenant, routes in own.items():
            if not routes:
                continue
            standing = (common or routes)[0]
            if is_measurable(standing) and not dedicated:
                # Only a group may hold one salt. Anyone else who does is called apart, and then fails.
                party = salt if tenant.cache_scope == CacheScope.GROUP else -tenant.pk
                parties.setdefault((usable.index(standing), party), []).append(tenant)
            else:
                _store(subject, tenant, [_unmeasured(standing, dedicated=dedicated)], standing)
    for (rank, _), members in sorted(parties.items(), key=lambda item: item[0][0]):
        yield usable[rank], members


def _unmeasured(standing: Standing, *, dedicated: bool) -> Finding:
    if dedicated:
        summary = "The server is dedicated to this tenant, so there is nobody to keep apart."
    elif standing.route in AUDIO_ROUTES:
        summary = standing.explanation
    elif standing.method == Method.CACHING_OFF and standing.proven:
        summary = "Prefix caching is off and timing found no other cache, so there is none to share."
    else:
        summary = "Separation could not be measured. The route is open under a security owner's exception."
    return Finding(Check.TENANT_SEPARATION, Outcome.NOT_APPLICABLE, summary)


def _call(
    session: Session, standing: Standing, parties: Sequence[list[Tenant]], prompts: dict[Standing, str]
) -> dict[Tenant, list[Finding]]:
    """One prompt serves all the batches of a route, so their tenants are set apart from each other too."""
    gauge, timed = session.gauge_for(standing), standing.method == Method.TIMING
    keys = session.keys_of([tenant for party in parties for tenant in party])
    prompt = prompts.setdefault(standing, gauge.prompt())
    roll_call = RollCall(gauge, session.sender("a"), session.gateways, prompt, timed=timed)
    found: dict[Tenant, list[Finding]] = {}
    for party in parties:
        keyed = [tenant for tenant in party if tenant.slug in keys]
        try:
            findings = (
                roll_call.call([_member(session, tenant, keys[tenant.slug]) for tenant in keyed]) if keyed else []
            )
        except Unanswered as error:
            findings = [unanswered(Check.TENANT_SEPARATION, error)]
        if any(finding.outcome == Outcome.FAILED for finding in findings) and not all(map(_is_steady, keyed)):
            findings = [unanswered(Check.TENANT_SEPARATION, Unanswered("The salt was changing during the check."))]
        found |= dict.fromkeys(keyed, findings)
    if not roll_call.held_throughout():
        return {tenant: [_doubted(findings[0]), *findings[1:]] for tenant, findings in found.items()}
    return found


def _doubted(finding: Finding) -> Finding:
    if finding.outcome != Outcome.PASSED:
        return finding
    summary = "The server evicted the prompt during the check, so the tenant's miss may have been for that."
    return replace(finding, outcome=Outcome.INCONCLUSIVE, summary=summary, next_step="Check again when it is quieter.")


def _is_steady(tenant: Tenant) -> bool:
    """A rotation or a change of group between two probes makes a miss, or a hit, that is nobody's fault."""
    salt = tenant.salt
    unchanged = salt is not None and Tenant.objects.filter(pk=tenant.pk, salt=salt, salt__path=salt.path).exists()
    return unchanged and reported_salt(tenant, Fleet.now()).outcome == Outcome.PASSED


def _member(session: Session, tenant: Tenant, keys: Sequence[str]) -> Member:
    first, *others = (Sender(session.gateways[0], secret) for secret in keys)
    if tenant.cache_scope == CacheScope.USER:
        return Member(first, replace(first, user="another probe"))
    return Member(first, *others)


def _store(subject: Subject, tenant: Tenant, findings: Sequence[Finding], standing: Standing) -> None:
    if not any(finding.check == Check.REPLICA_SALTS for finding in findings):
        findings = [*findings, reported_salt(tenant, Fleet.now())]
    store(subject.run, findings, server=subject.server, tenant=tenant, model=standing.model.name, route=standing.route)
    # Over the whole run, so that a pass on one server does not wipe out a failure on another.
    unsettled = subject.run.results.filter(tenant=tenant, kind__in=GATING, outcome__in=UNSETTLED)
    served = Tenant.objects.filter(pk=tenant.pk, cleared_at__isnull=False)
    if failure := next((result for result in unsettled if result.outcome == Outcome.FAILED), None):
        served.update(verification_note=f"The check of {failure.get_kind_display()} failed. {failure.summary}")
    elif findings[0].method == Method.ROUTE_LEAKS:
        served.update(verification_note=f"{findings[0].summary} The tenant will be checked again.")
    elif not unsettled:
        served.exclude(verification_note="").update(verification_note="")
