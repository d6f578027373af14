from celery import shared_task

from audit.reconcilers import alone
from evidence import builder, reminders


@shared_task
def build_packs() -> None:
    """One at a time, which leaves the slow worker's other threads to the checks."""
    with alone("evidence packs") as free:
        if free:
            builder.build_due()


@shared_task
def tend_evidence() -> None:
    with alone("evidence upkeep") as free:
        if free:
            reminders.remind()
            builder.end_retention()
