import logging

from django.conf import settings

from audit import checkpoints, verification
from audit.models import ChangeRecord
from audit.reconcilers import reconciler, wake
from gateway.vault import VaultError
from web import idempotency

logger = logging.getLogger(__name__)

_last_head: str | None = None


@reconciler()
def resend_wakeups() -> None:
    """If anything has changed since the last run, wake every job that has a topic, in case a message was lost."""
    global _last_head
    head = ChangeRecord.objects.values_list("digest", flat=True).first()
    if head != _last_head:
        _last_head = head
        wake(*(name for name, job in settings.RECONCILERS.items() if job.topics))


@reconciler(lock="chain")
def sign_and_verify_chain() -> None:
    """Sign a checkpoint, and verify the whole chain, whenever either is due."""
    try:
        checkpoints.sign_if_due()
    except VaultError as error:
        logger.warning("No checkpoint was signed. %s", error)
    verification.verify_if_due()


@reconciler()
def forget_idempotency_keys() -> None:
    idempotency.forget_old_keys()
