from celery import shared_task
from django.utils import timezone

from audit.reconcilers import alone
from usage import ledger, running_totals, watch
from usage.models import Heartbeat


@shared_task
def watch_tenants() -> None:
    with alone("watch_tenants") as is_alone:
        if is_alone:
            watch.watch(timezone.now())
            # Each batch does this too, but none arrives while the gateways are idle.
            running_totals.follow_funders()


@shared_task
def note_heartbeat() -> None:
    """Runs on the default queue, to show that the worker which revokes and rotates is taking jobs."""
    Heartbeat(Heartbeat.Job.WORKER, timezone.now()).save()


@shared_task
def forget_old_batches() -> None:
    ledger.forget_old_batches()
