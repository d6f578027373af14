import logging

from celery import shared_task

from audit import checkpoints, verification
from audit.reconcilers import alone
from gateway.vault import VaultError

logger = logging.getLogger(__name__)


@shared_task
def tend_chain() -> None:
    """Sign a checkpoint, and read the whole chain, whenever either is due."""
    with alone("chain") as free:
        if not free:
            return
        try:
            checkpoints.sign_if_due()
        except VaultError as error:
            logger.warning("No checkpoint was signed. %s", error)
        verification.verify_if_due()
