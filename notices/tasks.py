from datetime import datetime

from django.utils import timezone

from audit.reconcilers import earliest, reconciler
from notices import outbox, reminders
from notices.models import Delivery


@reconciler(lock="outbox")
def deliver_notices() -> datetime | None:
    outbox.deliver_due()
    return earliest(Delivery.objects.filter(status=Delivery.Status.QUEUED), "due_at")


@reconciler(lock="webhooks")
def tend_webhooks() -> datetime | None:
    return None if outbox.tend_webhooks() else timezone.now()


@reconciler(lock="reminders")
def write_reminders() -> None:
    reminders.remind()
