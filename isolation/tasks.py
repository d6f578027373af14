import logging
from collections.abc import Iterator
from contextlib import contextmanager

from celery import shared_task

from audit.reconcilers import alone
from gateway.vault import VaultError
from isolation import planning, watching
from isolation.actions.routes import ACTOR
from isolation.actions.runs import finish_run, queue_run
from isolation.models import CheckRun, ProbeTenants, Trigger
from isolation.suite import onboarding, runner, session
from tenants.discovery import DiscoveryError
from tenants.models import Server
from tenants.rollout.queries import open_divergences

logger = logging.getLogger(__name__)

#: Leaves threads of the slow worker free for onboarding and exports.
MOST_RUNS_AT_ONCE = 3
ABANDONED = "The worker stopped during the run."


@shared_task
def plan_checks() -> None:
    with alone("check planning") as free:
        if free and not _is_config_frozen():
            planning.plan()


@shared_task
def run_checks() -> None:
    """Carry out the oldest run whose subject no other worker is checking. Its last commit wakes this again."""
    if _is_config_frozen():
        return
    _remove_leftovers()
    for run in CheckRun.objects.filter(status="running").exclude(trigger=Trigger.ONBOARDING).order_by("requested_at"):
        with alone(f"checks of {run.server_id} {run.tenant_id}") as free:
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


@shared_task
def verify_tenants() -> None:
    """One run at a time, so that the tenants that become ready during one share the next."""
    with alone("onboarding") as free:
        for run in CheckRun.objects.filter(status="running", trigger=Trigger.ONBOARDING) if free else ():
            finish_run(run, actor=ACTOR, cut_short=ABANDONED)
        while free and not _is_config_frozen() and (tenants := onboarding.ready_tenants()):
            runner.execute(queue_run(Trigger.ONBOARDING, actor=ACTOR), tenants)


@shared_task
def watch_servers() -> None:
    with alone("server watch") as free:
        for server in Server.objects.filter(retired_at=None, discovery_error="") if free else ():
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
        with alone("probe removal") as free:
            if free and ProbeTenants.objects.filter(pk=leftover.pk).exists():
                session.remove(leftover)


@contextmanager
def _slot() -> Iterator[bool]:
    for number in range(MOST_RUNS_AT_ONCE):
        with alone(f"check slot {number}") as free:
            if free:
                yield True
                return
    yield False
