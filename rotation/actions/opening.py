"""How a rotation begins, whoever asked for it. Callers hold the transaction and have checked permission."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import QuerySet
from django.utils import timezone

from audit.actors import Actor
from audit.models import ChangeRecord
from rotation.actions.recording import record_each
from rotation.models import OPEN, Rotation, Stage
from tenants.models import DutyKind, Person, Salt, Tenant
from tenants.models.register import APPROVED
from tenants.queries.duties import holder_of

FOR_A_PARTNER = "The cache is shared, and another of its tenants needed a new salt."
FOR_A_MEMBER = "One of the tenants that share this cache needed a new salt."


def draft(salt: Salt, reason: str, **values: object) -> Rotation:
    kind = Rotation.Kind.ROUTINE if salt.path else Rotation.Kind.INITIAL
    return Rotation(**{"salt": salt, "kind": kind, "reason": reason, **values})


def open_rotations(drafts: Sequence[Rotation], *, actor: Actor) -> dict[Tenant, ChangeRecord]:
    """Each is owned by whoever asked for it, or else by the holder of the salt rotation duty."""
    salts = [rotation.salt_id for rotation in drafts]
    owner = actor if isinstance(actor, Person) else holder_of(DutyKind.SALT_ROTATION)
    for rotation in drafts:
        rotation.requested_by, rotation.owner = actor.actor_name, rotation.owner or owner
    Rotation.objects.bulk_create(drafts, batch_size=1000)

    members = defaultdict(list)
    for salt, tenant in Tenant.objects.filter(salt__in=salts, status__in=APPROVED).values_list("salt", "pk"):
        members[salt].append(tenant)
    link = Rotation.tenants.through
    link.objects.bulk_create(
        link(rotation_id=rotation.pk, tenant_id=tenant) for rotation in drafts for tenant in members[rotation.salt_id]
    )
    Salt.objects.filter(pk__in=salts).exclude(renewal_reason="").update(renewal_reason="")
    return record_each(
        drafts,
        "rotation.requested",
        actor,
        lambda rotation, tenant: {
            "after": {"kind": rotation.kind, "path": rotation.path, "owner": rotation.owner},
            "reason": rotation.reason_for(tenant),
        },
    )


def supersede(rotations: QuerySet[Rotation], *, actor: Actor, reason: str) -> None:
    """Close those that are open. Their values are destroyed by the next rotation to complete, or with their salt."""
    running, now = list(rotations.filter(status__in=OPEN)), timezone.now()
    rows = Rotation.objects.filter(pk__in=[rotation.pk for rotation in running])
    rows.update(status=Stage.SUPERSEDED, closed_at=now, due_at=now, error="", failures=0, stall_reported=False)
    record_each(running, "rotation.superseded", actor, lambda rotation, tenant: {"reason": reason})
