"""Rotations that someone, or a change to the register, asks for now."""

from collections.abc import Sequence

from django.db.models import Count
from django.utils import timezone

from audit.actions import audited_action
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from rotation.actions import emergencies, opening
from rotation.models import OPEN, Rotation
from rotation.queries.schedules import freezes_over, salt_in_use
from rotation.queries.work import salts_to_renew
from tenants.actions.selections import naming
from tenants.models import Tenant
from tenants.permissions import can_secure
from web.times import stamp


def rotate(tenant: Tenant, *, actor: Actor, reason: str, emergency: bool = False) -> Rotation:
    """Start replacing a tenant's salt, and with it that of any tenant that shares its cache."""
    if emergency:
        return emergencies.declare(actor=actor, reason=reason, tenant=tenant).rotations.get()
    return _rotate_routinely(tenant, actor=actor, reason=reason)


@audited_action(can_secure)
def rotate_tenants(tenants: Sequence[Tenant], *, actor: Actor, reason: str) -> list[Rotation]:
    """All or none. Tenants that share a salt get one rotation."""
    rotations: dict[int, Rotation] = {}
    for tenant in tenants:
        with naming(tenant):
            if (salt := salt_in_use(tenant).pk) not in rotations:
                rotations[salt] = _rotate_routinely(tenant, actor=actor, reason=reason)
    return list(rotations.values())


@audited_action(can_secure)
def _rotate_routinely(tenant: Tenant, *, actor: Actor, reason: str) -> Rotation:
    salt = salt_in_use(tenant)
    if running := salt.rotations.filter(status__in=OPEN).first():
        raise Conflict(f"A rotation is already {running.status}. Wait until it completes, or declare an emergency.")
    if salt.path and (freeze := freezes_over(salt).filter(starts_at__lte=timezone.now()).first()):
        raise Conflict(
            f"The change freeze “{freeze}” lasts until {stamp(freeze.ends_at)}. Wait, lift it, or declare an emergency."
        )
    rotation = opening.draft(salt, reason, asked_for=tenant, discreet_reason=opening.FOR_A_PARTNER)
    opening.open_rotations([rotation], actor=actor)
    return rotation


@audited_action(only_saltern)
def renew(salt_ids: Sequence[int], *, actor: Actor) -> None:
    """Open the rotations that the register asked for. Isolation depends on them, so no freeze holds them back."""
    drafts = []
    for salt in salts_to_renew().filter(pk__in=salt_ids).annotate(users=Count("tenants")):
        # The reason may be one member's new sensitivity, which is not its partners' business.
        discreet_reason = opening.FOR_A_MEMBER if salt.path and salt.users > 1 else ""
        drafts.append(opening.draft(salt, salt.renewal_reason, discreet_reason=discreet_reason))
    opening.open_rotations(drafts, actor=actor)
