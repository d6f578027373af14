"""Whether the database still holds the history that Vault and the gateways remember."""

from django.conf import settings

from audit import marks
from audit.actors import System
from tenants.rollout.actions import raise_divergence
from tenants.rollout.models import Divergence
from tenants.rollout.queries import open_divergences

ACTOR = System("recovery")


def is_frozen() -> bool:
    """Whether a restore waits to be reconciled. Ask before sending config or destroying anything in Vault.

    It reads Vault, so it raises `VaultError` and must not be called inside an action.
    """
    if settings.VAULT.url:
        compare(marks.read())
    return open_divergences().exists()


def compare(mark: marks.Mark | None) -> Divergence | None:
    """Raise the alarm if the chain lacks the mark, and give the divergence, which may be reconciled already."""
    if mark is None or mark.is_in_chain():
        return None
    known = Divergence.objects.filter(number=mark.number, digest=mark.digest).first()
    return known or raise_divergence(mark.number, mark.digest, actor=ACTOR)
