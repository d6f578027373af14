from django.utils import timezone

from audit.reconcilers import reconciler
from usage import ledger, running_totals, watch
from usage.models import Heartbeat


@reconciler(lock="watch_tenants")
def watch_tenants() -> None:
    watch.watch(timezone.now())
    # Each batch does this too, but none arrives while the gateways are idle.
    running_totals.follow_funders()


@reconciler()
def note_heartbeat() -> None:
    """Runs on the default queue, to show that the worker which revokes and rotates is taking jobs."""
    Heartbeat(Heartbeat.Job.WORKER, timezone.now()).save()


@reconciler()
def forget_old_batches() -> None:
    ledger.forget_old_batches()
