"""What the evidence does not show, worked out from the same snapshot as the rest of the pack."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import Enum

from django.conf import settings
from django.db.models import Count, Exists, Max, OuterRef

from evidence.models import Kind
from evidence.pack.scope import Scope
from evidence.pack.table import CHUNK, Row, table
from evidence.queries import Requirement, requirements
from isolation.models import CheckRun, LoadTest, Result, Trigger
from isolation.probes.findings import Check, Method, Outcome
from isolation.queries.board import SERVER_CHECKS, Panel
from rotation.models import Emergency, Rotation
from rotation.models.rotations import stalled
from rotation.queries import plans
from rotation.queries.findings import open_findings
from tenants.models import Isolation, Key, Status, TenantRequest
from tenants.models.credentials import usable
from tenants.models.register import APPROVED
from tenants.queries.duties import vacant_duties
from tenants.queries.policy import PolicyFacts, violations
from tenants.queries.register import terms_of, with_terms
from tenants.rollout.queries import newest_version, open_divergences, replica_state
from web.templatetags.display import words

#: Something was found wrong; something is not shown; something that a reader should weigh.
SEVERITIES = FAULT, UNPROVEN, NOTE = "fault", "unproven", "note"


class Gap(Enum):
    CHAIN_BROKEN = FAULT, "Chain of change records broken"
    RESTORED = FAULT, "Restored database not reconciled"
    CHECK_FAILED = FAULT, "Check failed"
    POLICY = FAULT, "Terms against the policy"
    ROTATION_OVERDUE = FAULT, "Rotation overdue"
    ROTATION_STALLED = FAULT, "Rotation stalled"
    VAULT = FAULT, "Vault differs from the register"
    KEY = FAULT, "Key known to someone who left"
    LOAD_TEST_FAILED = FAULT, "Load test failed"
    SIMULATED = UNPROVEN, "Checked only against the simulator"
    CHECK_MISSING = UNPROVEN, "Check missing"
    CHECK_STALE = UNPROVEN, "Check stale"
    CHECK_INCONCLUSIVE = UNPROVEN, "Check inconclusive"
    EXCEPTION = UNPROVEN, "Route open by exception"
    REVIEW = UNPROVEN, "Review unsigned"
    STATEMENT_MISSING = UNPROVEN, "Statement missing"
    STATEMENT_EXPIRED = UNPROVEN, "Statement expired"
    LOAD_UNMEASURED = UNPROVEN, "Load test stated but not measured"
    DUTY = UNPROVEN, "Duty vacant"
    GATEWAY = UNPROVEN, "Config not confirmed"
    CHAIN_UNANCHORED = UNPROVEN, "Chain checked only in part"
    FAILED_IN_PERIOD = NOTE, "Check failed during the period"
    PAST_EXCEPTION = NOTE, "Exception during the period"
    UNSALTED = NOTE, "Caches that no salt covers"
    CACHING_OFF = NOTE, "Prefix caching off"
    STATEMENT_DOUBTED = NOTE, "Statement predates a change"


Found = tuple[Gap, object, str, datetime | None]


@table("Gaps", "severity* gap* subject* detail* since*")
def gaps(scope: Scope) -> Iterator[Row]:
    """What was found wrong, what is not shown, and what else a reader should weigh."""
    for source in (
        _chain,
        _servers,
        _endpoints,
        _unsalted,
        _latest_results,
        _period,
        _tenants,
        _salts,
        _accountability,
        _gateways,
    ):
        for gap, subject, detail, since in source(scope):
            yield {"severity": gap.value[0], "gap": gap.value[1], "subject": subject, "detail": detail, "since": since}


def _chain(scope: Scope) -> Iterator[Found]:
    if not scope.chain.ok:
        detail = "A record is missing or was altered." if scope.tenant else scope.chain.problem
        yield Gap.CHAIN_BROKEN, "change records", detail, None
    if scope.chain.warning:
        yield Gap.CHAIN_UNANCHORED, "change records", scope.chain.warning, None
    if lost := open_divergences().first():
        yield Gap.RESTORED, "change records", "Changes that were once made are not in the database.", lost.noticed_at


def _servers(scope: Scope) -> Iterator[Found]:
    if not scope.panels:
        yield Gap.CHECK_MISSING, "servers", "No server is in use, so there is no present evidence of isolation.", None
    for panel in scope.panels:
        server = panel.server
        if server.simulated:
            yield Gap.SIMULATED, server, "It is Saltern's simulator. Its results say nothing of a real vLLM.", None
        if panel.is_too_old:
            yield Gap.CHECK_FAILED, server, f"It is shared, and vLLM {server.version} has no cache salt.", None
        if server.discovery_error:
            yield Gap.CHECK_STALE, server, "It cannot be reached, so its version is unknown.", server.discovered_at
        if panel.review:
            detail = f"The release review of vLLM {panel.review.version} is open."
            yield Gap.REVIEW, server, detail, panel.review.seen_at
        made = {result.kind for result in panel.checks}
        if unmade := [words(check) for check in SERVER_CHECKS if check not in made]:
            yield Gap.CHECK_MISSING, server, f"These have never been checked: {', '.join(unmade)}.", None
        for result in panel.checks:
            yield from _unless_passed(scope, result, server)
        yield from _routes(scope, panel)


def _endpoints(scope: Scope) -> Iterator[Found]:
    """By number, since a tenant's pack holds no address."""
    for server in scope.servers().filter(retired_at=None, discovery_error="").prefetch_related("endpoints"):
        for number, endpoint in enumerate(server.listed_endpoints, 1):
            if endpoint.error:
                detail = f"Its endpoint {number} cannot be reached, so its version is unknown."
                yield Gap.CHECK_STALE, server, detail, endpoint.discovered_at


def _unsalted(scope: Scope) -> Iterator[Found]:
    for server in scope.servers().filter(retired_at=None, isolation=Isolation.SHARED):
        media, structured = (
            "refused" if name in server.refusals else f"not refused, so its tenants share the {cache} cache"
            for name, cache in (("media", "media"), ("structured_output", "grammar"))
        )
        if server.audio_accepted:
            media += ". A security owner accepts that for transcription and translation, which take no salt"
        suffix = "If it runs with suffix decoding, which Saltern cannot see or refuse, they share that cache."
        yield Gap.UNSALTED, server, f"Media is {media}. Structured output is {structured}. {suffix}", None


def _routes(scope: Scope, panel: Panel) -> Iterator[Found]:
    known = Counter((row.standing.model_id, row.standing.route) for row in panel.rows)
    for model in scope.models().filter(server=panel.server, offered=True):
        if unchecked := [
            route for route in panel.server.offered_routes if known[model.pk, route] < len(panel.server.urls)
        ]:
            yield Gap.CHECK_MISSING, model, f"These routes lack a check at some URL: {', '.join(unchecked)}.", None
    oldest = scope.taken_at - timedelta(seconds=2 * settings.CHECK_INTERVAL_SECONDS)
    for row in panel.served:
        standing = row.standing
        said = standing.explanation if scope.tenant else f"At {standing.url}: {standing.summary}"
        detail = f"{said} The route is {'open' if standing.is_open else 'closed'}."
        if failed_at := standing.failed_at or standing.failing_since:
            yield Gap.CHECK_FAILED, standing, detail, failed_at
        elif standing.outcome == Outcome.INCONCLUSIVE:
            yield Gap.CHECK_INCONCLUSIVE, standing, detail, standing.checked_at
        elif standing.method == Method.CACHING_OFF:
            yield Gap.CACHING_OFF, standing, detail, standing.checked_at
        if row.stale or row.is_overdue or standing.checked_at < oldest:
            detail = "The server or the gateways have changed since." if row.stale else "Its next check is overdue."
            yield Gap.CHECK_STALE, standing, detail, standing.checked_at


def _latest_results(scope: Scope) -> Iterator[Found]:
    """Of the checks that belong to no server's panel: of tenants, of the replicas, and from outside."""
    of_tenants = scope.results().filter(tenant__status__in=APPROVED)
    for results, place in (
        (of_tenants, ("tenant_id", "server_id", "kind")),
        (scope.results().filter(tenant=None, server=None), ("kind", "url")),
    ):
        latest = results.select_related("tenant").defer("evidence").order_by(*place, "-id").distinct(*place)
        for result in latest.iterator(chunk_size=CHUNK):
            yield from _unless_passed(scope, result, result.tenant or result.url or "gateways")
    separated = Exists(Result.objects.filter(tenant=OuterRef("pk"), kind=Check.TENANT_SEPARATION))
    for tenant in scope.tenants().filter(~separated, status=Status.LIVE).iterator(chunk_size=CHUNK):
        yield Gap.CHECK_MISSING, tenant, "It is live, and its separation has never been checked.", tenant.live_at


def _unless_passed(scope: Scope, result: Result, subject: object) -> Iterator[Found]:
    if result.outcome in (Outcome.FAILED, Outcome.INCONCLUSIVE):
        gap = Gap.CHECK_FAILED if result.outcome == Outcome.FAILED else Gap.CHECK_INCONCLUSIVE
        summary = "" if scope.tenant and result.tenant_id is None else result.summary
        yield gap, subject, f"The latest check of {words(result.kind)}. {summary}".strip(), result.at


def _period(scope: Scope) -> Iterator[Found]:
    results = scope.results().filter(scope.during("at"))
    if pruned := CheckRun.objects.filter(scope.during("requested_at"), pruned_at__isnull=False).first():
        detail = "Results up to this time are past their retention. The runs, their counts and their failures remain."
        yield Gap.CHECK_MISSING, "check results", detail, pruned.requested_at
    for server in scope.servers().filter(retired_at=None).filter(~Exists(results.filter(server=OuterRef("pk")))):
        yield Gap.CHECK_MISSING, server, "No check of it was made in the period.", None
    if not CheckRun.objects.filter(scope.during("requested_at"), trigger=Trigger.OUTSIDE).exists():
        yield Gap.CHECK_MISSING, "network", "No check from an outside host was uploaded in the period.", None
    failed = results.filter(outcome=Outcome.FAILED).values_list("server__name", "kind")
    for name, kind, count, last in failed.annotate(Count("id"), Max("at")).order_by("server__name", "kind"):
        yield Gap.FAILED_IN_PERIOD, name or "gateways", f"Failed results of {words(kind)}: {count}.", last
    for exception in scope.exceptions():
        ended = min(exception.ended_at or exception.expires_at, exception.expires_at)
        gap = Gap.EXCEPTION if ended > scope.taken_at else Gap.PAST_EXCEPTION
        detail = f"{exception.granted_by} let it be open without a pass until {ended:%Y-%m-%d %H:%M %Z}."
        yield gap, exception.standing, detail, exception.granted_at


def _tenants(scope: Scope) -> Iterator[Found]:
    facts = PolicyFacts()
    for tenant in with_terms(scope.tenants().filter(status__in=APPROVED)).iterator(chunk_size=CHUNK):
        for violation in violations(tenant, terms_of(tenant), facts):
            yield Gap.POLICY, tenant, (scope.tenant and violation.discreet_reason) or violation.reason, None
    reopened = TenantRequest.objects.filter(state="open", tenant__status__in=APPROVED).exclude(review="")
    for request in scope.own(reopened).select_related("tenant").iterator(chunk_size=CHUNK):
        yield Gap.REVIEW, request.tenant, f"Its terms must be signed again. {request.review}", request.opened_at
    keys = scope.own(Key.objects.filter(usable(), probe=False)).select_related("tenant", "owner")
    for key in keys.prefetch_related("tenant__maintainers").iterator(chunk_size=CHUNK):
        if key.needs_replacing:
            yield Gap.KEY, key.tenant, f"The key {str(key.pk)[:8]} still works, and has not been replaced.", None


def _salts(scope: Scope) -> Iterator[Found]:
    overdue = scope.tenants().filter(status__in=APPROVED, salt__plan__in=plans.overdue(plans.current()))
    for slug, deadline in overdue.values_list("slug", "salt__plan__deadline").iterator(chunk_size=CHUNK):
        yield Gap.ROTATION_OVERDUE, slug, "Its salt is past its maximum age.", deadline
    for rotation in scope.own(Rotation.objects.filter(stalled()), "tenants__slug").iterator(chunk_size=CHUNK):
        yield Gap.ROTATION_STALLED, rotation, rotation.hold_up, rotation.requested_at
    for emergency in scope.own(Emergency.objects.filter(reviewed_at=None), "rotations__tenants__slug").distinct():
        subject = scope.tenant or emergency
        yield Gap.REVIEW, subject, "An emergency rotation has not been reviewed.", emergency.declared_at
    for finding in scope.own(open_findings(), "salt__tenants__slug").iterator(chunk_size=CHUNK):
        yield Gap.VAULT, finding.path, finding.meaning, finding.noticed_at


def _accountability(scope: Scope) -> Iterator[Found]:
    for required in requirements(scope.servers().filter(retired_at=None)):
        statement, title = required.statement, f"{required.kind.label}."
        if statement is None:
            yield Gap.STATEMENT_MISSING, required.subject, title, None
        elif statement.state == "expired":
            yield Gap.STATEMENT_EXPIRED, required.subject, title, statement.expires_at
        elif statement.doubt:
            yield Gap.STATEMENT_DOUBTED, required.subject, f"{title} {statement.doubt}", None
        if required.kind == Kind.LOAD_TEST:
            yield from _load(required)
    for duty in vacant_duties():
        yield Gap.DUTY, duty.label, "Nobody is accountable for it.", None


def _load(required: Requirement) -> Iterator[Found]:
    """A test that was stopped or inconclusive does not outweigh an earlier result."""
    decided = LoadTest.objects.filter(server=required.server, status__in=[Outcome.PASSED, Outcome.FAILED]).first()
    if decided and decided.status == Outcome.FAILED:
        detail = f"An objective was missed at {decided.factor.normalize():f} times the load, and none has passed since."
        yield Gap.LOAD_TEST_FAILED, required.subject, detail, decided.finished_at
    elif required.statement and not decided:
        yield Gap.LOAD_UNMEASURED, required.subject, "It is signed for, but none has passed in Saltern.", None


def _gateways(scope: Scope) -> Iterator[Found]:
    if not scope.fleet.replicas:
        yield Gap.GATEWAY, "gateways", "No gateway replica is reporting.", None
    elif tenant := scope.tenant:
        path = tenant.salt.path if tenant.salt else ""
        if tenant.is_approved and not scope.fleet.rollout(tenant.config_version, path).confirmed:
            yield Gap.GATEWAY, tenant, "Not every gateway replica has confirmed its config and its salt.", None
    else:
        newest = newest_version()
        for replica in scope.fleet.replicas:
            if (state := replica_state(replica, newest)) != "current":
                yield Gap.GATEWAY, replica, f"The replica was {state} when the pack was taken.", replica.last_seen
