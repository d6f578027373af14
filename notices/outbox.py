"""Works through the deliveries that are due. Each is sent at least once: a crash after sending repeats it."""

import time
from contextlib import suppress

from django.utils import timezone

from audit.retries import Backoff
from audit.vault import vault
from gateway.vault import VaultError, VaultMissingError
from notices import webhooks
from notices.errors import DeliveryError
from notices.mail import MailServer
from notices.models import Delivery, Webhook

#: A delivery is given up after about a day.
BACKOFF = Backoff(first=15, factor=4, longest=8 * 3600, max_attempts=9)
#: A run ends after this many seconds, so that it never keeps a thread of the slow worker for long.
RUN_SECONDS = 30
BATCH = 500

Status = Delivery.Status


def deliver_due() -> None:
    due = Delivery.objects.filter(status=Status.QUEUED, due_at__lte=timezone.now())
    deadline = time.monotonic() + RUN_SECONDS
    server = MailServer()
    try:
        for delivery in due.select_related("notice__tenant", "person", "webhook").order_by("due_at")[:BATCH]:
            if time.monotonic() > deadline:
                break
            # Claimed by moving it into the future, so a delivery that crashes the worker does not block the others.
            if due.filter(pk=delivery.pk).update(due_at=BACKOFF.retry_at(2)):
                _attempt(delivery, server)
    finally:
        server.disconnect()


def sync_webhook_secrets() -> bool:
    """Destroy removed webhooks' secrets, and cache the others' before Vault fails. False if Vault did not answer."""
    try:
        for webhook in Webhook.objects.filter(removed_at__isnull=False, destroyed_at=None):
            vault().destroy(webhook.path)
            webhooks.target.cache_clear()
            Webhook.objects.filter(pk=webhook.pk).update(destroyed_at=timezone.now())
        for webhook in Webhook.objects.filter(removed_at=None):
            with suppress(VaultMissingError):
                webhooks.target(webhook.path)
    except VaultError:
        return False
    return True


def _attempt(delivery: Delivery, server: MailServer) -> None:
    row = Delivery.objects.filter(pk=delivery.pk, status=Status.QUEUED)
    if delivery.person and not delivery.person.is_active:
        row.update(status=Status.CANCELLED, closed_at=timezone.now(), error="The recipient has left.")
        return
    tried = {"attempts": delivery.attempts + 1, "tried_at": timezone.now()}
    try:
        if delivery.webhook:
            webhooks.deliver(delivery, delivery.webhook.path)
        else:
            server.deliver(delivery)
    except DeliveryError as error:
        now = timezone.now()
        if error.final or BACKOFF.gives_up(delivery.attempts + 1):
            row.update(status=Status.FAILED, closed_at=now, error=str(error), **tried)
        else:
            row.update(due_at=BACKOFF.retry_at(delivery.attempts + 1), error=str(error), **tried)
        if not (error.final or error.personal):
            # Back off the receiver's other deliveries too, or its timeouts would delay every other receiver.
            later = now + BACKOFF.first_pause
            Delivery.objects.filter(status=Status.QUEUED, webhook=delivery.webhook, due_at__lte=now).update(
                due_at=later
            )
    else:
        row.update(status=Status.DELIVERED, closed_at=timezone.now(), error="", **tried)
