from datetime import datetime

from django.utils import timezone

from audit.reconcilers import earliest, reconciler
from notices import feeds, model_changes, outbox, reminders
from notices.models import Delivery


@reconciler(lock="outbox")
def deliver_notices() -> datetime | None:
    outbox.deliver_due()
    return earliest(Delivery.objects.filter(status=Delivery.Status.QUEUED), "due_at")


@reconciler(lock="change feeds")
def push_changes() -> datetime | None:
    return feeds.push_due()


@reconciler(lock="webhooks")
def sync_webhook_secrets() -> datetime | None:
    return None if outbox.sync_webhook_secrets() else timezone.now()


@reconciler(lock="reminders")
def write_reminders() -> None:
    reminders.remind()
    model_changes.remind()
