import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from django.db.models.functions import Coalesce, Least
from django.utils import timezone

from audit.reconcilers import earliest, reconciler, try_advisory_lock
from gateway.vault import VaultError
from isolation import planning, retention, watching
from isolation.actions.load_tests import finish_load_test
from isolation.actions.routes import ACTOR
from isolation.actions.runs import finish_run, queue_run
from isolation.load import runner as load_runner
from isolation.models import CheckRun, LoadTest, ProbeTenants, RouteException, ServerSchedule, Trigger
from isolation.suite import monitoring, onboarding, runner, session
from tenants.discovery import DiscoveryError
from tenants.models import Server, Status, Tenant
from tenants.rollout.queries import open_divergences

logger = logging.getLogger(__name__)

#: Leaves threads of the slow worker free for onboarding, light probes, a load test and exports.
MAX_RUNS_AT_ONCE = 3
ABANDONED = "The worker stopped during the run."


@reconciler(lock="check planning")
def plan_checks() -> datetime | None:
    if _is_config_frozen():
        return None
    planning.plan()
    schedules = ServerSchedule.objects.filter(server__retired_at=None, server__discovery_error="")
    dues = [
        earliest(schedules, Least("due_at", "retry_at")),
        earliest(RouteException.objects.filter(ended_at=None), "expires_at"),
    ]
    return min(filter(None, dues), default=None)


@reconciler()
def run_checks() -> datetime | None:
    if _is_config_frozen():
        return None
    _remove_leftovers()
    _run_oldest()
    unfinished = CheckRun.objects.filter(status="running").exists() or ProbeTenants.objects.exists()
    return timezone.now() if unfinished else None


def _run_oldest() -> None:
    """Carry out the oldest run whose subject no other worker is checking. Its last commit wakes this again."""
    for run in CheckRun.objects.filter(status="running").exclude(trigger=Trigger.ONBOARDING).order_by("requested_at"):
        subject = "new endpoints" if run.trigger == Trigger.ENDPOINTS else run.tenant_id
        with try_advisory_lock(f"checks of {run.server_id} {subject}") as free:
            run.refresh_from_db()
            if not (free and run.is_running):
                continue
            if run.started_at:
                finish_run(run, actor=ACTOR, cut_short=ABANDONED)
                continue
            with _slot() as room:
                if room:
                    runner.execute(run)
            return


@reconciler(lock="onboarding")
def verify_tenants() -> datetime | None:
    """One run at a time, so that the tenants that become ready during one share the next."""
    for run in CheckRun.objects.filter(status="running", trigger=Trigger.ONBOARDING):
        finish_run(run, actor=ACTOR, cut_short=ABANDONED)
    while not _is_config_frozen() and (tenants := onboarding.ready_tenants()):
        runner.execute(queue_run(Trigger.ONBOARDING, actor=ACTOR), tenants)
    waiting = Tenant.objects.filter(status=Status.VERIFYING, cleared_at=None)
    return earliest(waiting, Coalesce("check_schedule__retry_at", "status_since"))


@reconciler(lock="light probes")
def probe_lightly() -> None:
    if not _is_config_frozen():
        monitoring.probe_lightly()


@reconciler()
def run_load_tests() -> datetime | None:
    """One at a time, so that they take one thread and do not disturb each other. It shares no lock with the checks."""
    unfinished = LoadTest.objects.filter(status="running")
    with try_advisory_lock("load tests") as free:
        if free:
            for test in unfinished.exclude(started_at=None):
                finish_load_test(test, actor=ACTOR, cut_short=ABANDONED)
            if not _is_config_frozen() and (oldest := unfinished.order_by("requested_at").first()):
                load_runner.execute(oldest)
            load_runner.destroy_salts()
    return timezone.now() if unfinished.exists() else None


@reconciler(lock="result pruning")
def prune_results() -> None:
    retention.prune()


@reconciler(lock="server watch")
def watch_servers() -> None:
    for server in Server.objects.filter(retired_at=None, discovery_error=""):
        try:
            watching.watch(server)
        except (DiscoveryError, VaultError) as error:
            logger.info("%s could not be looked at. %s", server, error)


def _is_config_frozen() -> bool:
    """Until a restore is reconciled no gateway is sent a probe key. Reconciling wakes these tasks again."""
    return open_divergences().exists()


def _remove_leftovers() -> None:
    """The probes of a run whose worker died, or that could not reach Vault to destroy its salts."""
    if leftover := ProbeTenants.objects.exclude(run__status="running").first():
        with try_advisory_lock("probe removal") as free:
            if free and ProbeTenants.objects.filter(pk=leftover.pk).exists():
                session.remove(leftover)


@contextmanager
def _slot() -> Iterator[bool]:
    for number in range(MAX_RUNS_AT_ONCE):
        with try_advisory_lock(f"check slot {number}") as free:
            if free:
                yield True
                return
    yield False
