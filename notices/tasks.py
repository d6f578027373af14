from celery import shared_task

from audit.reconcilers import alone
from notices import outbox, reminders


@shared_task
def deliver_notices() -> None:
    with alone("outbox") as free:
        if free:
            outbox.deliver_due()


@shared_task
def tend_webhooks() -> None:
    with alone("webhooks") as free:
        if free:
            outbox.tend_webhooks()


@shared_task
def write_reminders() -> None:
    with alone("reminders") as free:
        if free:
            reminders.remind()
