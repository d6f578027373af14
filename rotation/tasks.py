from celery import shared_task

from audit.reconcilers import alone
from rotation.reconciler import reconcile


@shared_task
def advance_rotations() -> None:
    with alone("rotations") as free:
        if free:
            reconcile()
