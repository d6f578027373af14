from collections.abc import Callable

from celery import shared_task

from audit.reconcilers import alone
from rotation import comparison, planner, reconciler


@shared_task
def advance_rotations() -> None:
    _run_alone("rotations", reconciler.reconcile)


@shared_task
def follow_schedules() -> None:
    _run_alone("rotation schedules", planner.follow_schedules)


@shared_task
def compare_with_vault() -> None:
    _run_alone("vault comparison", comparison.compare_if_due)


def _run_alone(name: str, job: Callable[[], None]) -> None:
    with alone(name) as free:
        if free:
            job()
