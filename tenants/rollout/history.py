"""Whether the database still holds the history that Vault and the gateways remember."""

from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from audit import marks
from audit.actors import System
from audit.errors import Conflict, Unavailable
from audit.models import ChangeRecord
from gateway.contract import Frozen, Version
from gateway.vault import VaultError
from tenants.models import ServedModel
from tenants.rollout.actions import raise_divergence
from tenants.rollout.models import ConfigVersion, Divergence, Replica
from tenants.rollout.queries import config_at, newest_version, open_divergences, version_at

ACTOR = System("recovery")
#: Actions that a higher app records and a lower one looks for.
SALT_PUBLISHED = "rotation.published"
ROUTES_CLOSED = "restore.routes_closed"
FROZEN = "The portal's database was restored or rewritten, and has not been reconciled yet."


def is_frozen() -> bool:
    """Whether a restore waits to be reconciled. Ask before sending config or destroying anything in Vault.

    It reads Vault, so it raises `VaultError` and must not be called inside an action.
    """
    if settings.VAULT.url:
        compare(marks.read())
    return open_divergences().exists()


def check_before_sending(held: Version | None) -> None:
    """A replica that is new, or has been away, cannot tell a backup from the present. Vault can.

    One that lacks only the last moments' changes is not made to wait for Vault, so a revocation never is.
    """
    recently = timezone.now() - timedelta(seconds=settings.REPLICA_SILENCE_SECONDS)
    if held and held.number:
        missed = ConfigVersion.objects.filter(pk__gt=held.number).order_by("change_id")
        if (missed.values_list("change__at", flat=True).first() or recently) >= recently:
            return
    try:
        if is_frozen():
            raise Conflict(FROZEN)
    except VaultError as error:
        vouching = Replica.objects.filter(last_seen__gt=recently, applied__gt=0)
        if not (held and held.number) and not vouching.exists():
            raise Unavailable(f"Neither Vault nor a replica can rule out a restored database. {error}") from None


def compare(mark: marks.Mark | None) -> Divergence | None:
    """Raise the alarm if the chain lacks the mark, and give the divergence, which may be reconciled already."""
    if mark is None or mark.is_in_chain():
        return None
    lost = Divergence.objects.filter(number=mark.number, digest=mark.digest)
    divergence = lost.first() or raise_divergence(mark.number, mark.digest, actor=ACTOR)
    if not divergence.in_vault:
        lost.update(in_vault=True)
    return divergence


def frozen_reply(
    held: Version | None, *, is_lost: bool, unconfirmed_for: int | None, narrowed_to: Version | None
) -> Frozen:
    """What a replica is told in place of config. It takes from `ceiling` only what narrows the config that it holds."""
    if held is None:
        return Frozen(FROZEN, wants_held=False)
    ceiling = None
    if unconfirmed_for is not None:
        # A backup ends before the last confirmation of a lost version, and every change since the restore follows it.
        since = version_at(timezone.now() - timedelta(seconds=unconfirmed_for)) if is_lost and not narrowed_to else held
        ceiling = config_at(newest_version(), narrowed_to or since)
    if is_lost:
        detail = f"Version {held.number} is not in the portal's history. Keep it until that is reconciled."
        untold = open_divergences().filter(number=held.number, digest=held.digest, held="")
        return Frozen(detail, ceiling, wants_held=untold.exists())
    # Any token can claim a lost version. Without Vault's word, that must not end the other replicas' config.
    return Frozen(FROZEN, ceiling, renews=not open_divergences().filter(in_vault=True).exists(), wants_held=False)


def closed_by_restore(model: ServedModel) -> dict[str, datetime]:
    """When reconciling last closed each route. Earlier evidence was superseded in the lost history."""
    closings = ChangeRecord.objects.filter(action=ROUTES_CLOSED, subject_id=str(model.pk)).order_by("number")
    return {route: change.at for change in closings for route in change.after["routes"]}
