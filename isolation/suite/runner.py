"""The order in which a run makes its checks."""

import logging
from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from gateway.vault import VaultError
from isolation.actions import runs
from isolation.actions.routes import ACTOR, settle_server
from isolation.models import CheckRun, ServerSchedule, Trigger
from isolation.probes.findings import UNSETTLED, Check, Finding, Method, Outcome
from isolation.queries.routes import basis_of, is_settled, is_too_old_to_share, standings
from isolation.suite import dedication, gateways, monitoring, onboarding, routes
from isolation.suite.session import Subject, unanswered
from isolation.suite.tenants import as_served, check_tenants
from isolation.watching import refresh_server
from tenants.discovery import DiscoveryError
from tenants.models import Server, Status, Tenant
from tenants.rollout.queries import Fleet

logger = logging.getLogger(__name__)


def execute(run: CheckRun, newcomers: list[Tenant] | None = None) -> None:
    """The caller makes sure that no other worker has the run."""
    runs.begin_run(run)
    try:
        if tenants := [run.tenant] if run.tenant else newcomers:
            onboarding.verify(run, tenants)
        else:
            _check_servers(run)
    except routes.OutdatedRun as error:
        runs.finish_run(run, actor=ACTOR, cut_short=str(error))
    except Exception:
        logger.exception("The %s failed with an unexpected error.", run)
        runs.finish_run(
            run, actor=ACTOR, cut_short="The run failed with an unexpected error. See the log of the slow worker."
        )
    else:
        runs.finish_run(run, actor=ACTOR)


def _check_servers(run: CheckRun) -> None:
    servers = [run.server] if run.server else list(Server.objects.filter(retired_at=None))
    for server in servers:
        try:
            refresh_server(server)
            monitoring.ensure_monitor(server, renew=run.trigger == Trigger.SCHEDULE)
            subject = Subject.of(run, server, len(servers))
        except (DiscoveryError, VaultError) as error:
            runs.store(run, [unanswered(Check.SERVER_VERSION, error)], server=server)
        else:
            _check_server(subject)
        runs.note_server(run, server)
        _schedule(run, server)
    if servers and run.trigger != Trigger.ENDPOINTS:
        runs.store(run, [gateways.replica_salts()])


def _check_server(subject: Subject) -> None:
    run, server = subject.run, subject.server
    runs.note_server(run, server)
    settle_server(server, reason=f"The server runs vLLM {server.version}.")
    for endpoint in subject.endpoints:
        if is_too_old_to_share(server, endpoint.version):
            summary = f"vLLM {endpoint.version} has no cache_salt, so it cannot be shared. All its routes are closed."
            remedy = "Upgrade to 0.9.0 or later, or register it again as a dedicated server."
            finding = Finding(Check.SERVER_VERSION, Outcome.FAILED, summary, remedy)
            runs.store(run, [finding], server=server, url=endpoint.url)
    if is_too_old_to_share(server):
        return
    retrying, tenants = run.trigger == Trigger.RETRY, _tenants_on(server)
    joining = run.trigger == Trigger.ENDPOINTS
    if places := routes.new_places(subject) if joining else routes.places_to_check(subject, only_unsettled=retrying):
        routes.check_routes(subject, places)
    if joining:
        dedication.check_dedication(subject)
        return
    gateways.check_gateways(subject)
    dedication.check_dedication(subject)
    check_tenants(subject, as_served(tenants.exclude(verification_note="") if retrying else tenants))


def _tenants_on(server: Server) -> QuerySet[Tenant]:
    """Those being served. The ones that are not yet cleared have a run of their own."""
    served = Tenant.objects.filter(status__in=[Status.VERIFYING, Status.LIVE], cleared_at__isnull=False)
    return served.filter(allowlist__server=server).distinct()


def _schedule(run: CheckRun, server: Server) -> None:
    """What is unsettled is retried, since that is how a closed route reopens without anyone asking."""
    schedule, _ = ServerSchedule.objects.get_or_create(server=server)
    results, basis = run.results.filter(server=server, tenant=None), basis_of(server, Fleet.now())
    known = standings().filter(model__server=server, route__in=server.offered_routes)
    offered = [s for s in known if s.endpoint and not is_too_old_to_share(server, s.endpoint.version)]
    unsettled = (
        results.filter(outcome__in=UNSETTLED).exists()
        or not all(is_settled(standing, basis) for standing in offered)
        or _tenants_on(server).exclude(verification_note="").exists()
    )
    is_doubt_new = any(standing.recheck and standing.run_id != run.pk for standing in offered)
    schedule.retries = schedule.retries + 1 if unsettled else 0
    schedule.retry_at = runs.next_retry_at(schedule.retries) if unsettled else None
    if is_doubt_new and not results.filter(method=Method.UNANSWERED, route="").exists():
        schedule.retry_at = timezone.now()
    if run.trigger not in (Trigger.RETRY, Trigger.ENDPOINTS):
        schedule.due_at = timezone.now() + timedelta(seconds=settings.CHECK_INTERVAL_SECONDS)
        # A retry covers routes, and not the tenants that a run which broke off did not reach.
        if schedule.retry_at and results.filter(method=Method.UNANSWERED, route="").exists():
            schedule.due_at = min(schedule.due_at, schedule.retry_at)
    schedule.save(update_fields=["retries", "retry_at", "due_at"])
