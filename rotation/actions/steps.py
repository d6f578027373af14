"""Each step of a batch of rotations as one transaction. `reconciler` calls them, with Vault's calls in between.

A step moves only the rows that are still where the caller saw them, which makes a doubled or late call harmless.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import F, OuterRef, Subquery
from django.utils import timezone

from audit.actions import audited_action, record
from audit.actors import Actor, only_saltern
from audit.bulk import Rows
from rotation import announcements
from rotation.actions import opening, planning
from rotation.actions.recording import record_each
from rotation.models import Rotation, Stage
from rotation.queries import work
from tenants.actions.lifecycle import begin_verifying
from tenants.models import Salt, Status, Tenant
from tenants.rollout.history import SALT_PUBLISHED
from tenants.rollout.publishing import publish_each
from tenants.rollout.queries import Fleet

#: Every successful step clears the failure state.
NO_FAILURES = {"error": "", "failures": 0, "failed_at": None, "stall_reported": False}


@audited_action(only_saltern)
def mark_stored(ids: Sequence[UUID], *, actor: Actor) -> None:
    record_each(_move(ids, Stage.PENDING, Stage.STORED, "stored_at"), "rotation.stored", actor)


@audited_action(only_saltern)
def switch(ids: Sequence[UUID], *, actor: Actor) -> None:
    """Publish the new paths. Only a routine rotation lets a gateway that cannot read one keep the old salt."""
    rotations = _move(planning.hold_frozen(ids), Stage.STORED, Stage.PUBLISHED, "published_at")
    changes = record_each(
        rotations,
        SALT_PUBLISHED,
        actor,
        lambda rotation, tenant: {"before": {"path": rotation.salt.path}, "after": {"path": rotation.path}},
    )
    for rotation in rotations:
        salt = rotation.salt
        salt.fallback_path = salt.path if rotation.kind == Rotation.Kind.ROUTINE else ""
        salt.path, salt.switched_at = rotation.path, rotation.published_at
    salts = [rotation.salt for rotation in rotations]
    Rows(salts, updating=["path", "fallback_path", "switched_at"]).save()
    publish_each(changes)
    newest = Tenant.objects.filter(salt=OuterRef("salt")).order_by("-config_version").values("config_version")[:1]
    _rows(rotations).update(config_version=Subquery(newest))
    planning.reset_plans(salts)


@audited_action(only_saltern)
def mark_live(ids: Sequence[UUID], *, actor: Actor) -> None:
    fleet = Fleet.now()
    names = [replica.name for replica in fleet.replicas]
    confirmed = work.confirmed(fleet, Rotation.objects.filter(pk__in=ids))
    rotations = _move(confirmed, Stage.PUBLISHED, Stage.LIVE, "live_at", confirmed_by=names)
    grace = timedelta(seconds=settings.ROTATION_GRACE_SECONDS)
    _rows(rotations).filter(kind=Rotation.Kind.ROUTINE).update(due_at=F("live_at") + grace)
    _rows(rotations).exclude(kind=Rotation.Kind.INITIAL).update(notice_owed=True)
    record_each(rotations, "rotation.live", actor, lambda rotation, tenant: {"after": {"confirmed_by": names}})
    announcements.rotations_live()


@audited_action(only_saltern)
def complete(ids: Sequence[UUID], *, actor: Actor) -> None:
    """Close rotations whose salts' earlier values are confirmed gone from Vault."""
    rotations = _move(ids, Stage.LIVE, Stage.COMPLETED, "closed_at")
    earlier, destroyed = work.predecessors(rotations), defaultdict(list)
    for old in earlier:
        destroyed[old.salt_id].append(old.path)
    earlier.update(destroyed_at=timezone.now())
    Salt.objects.filter(pk__in=[rotation.salt_id for rotation in rotations]).update(fallback_path="")
    changes = record_each(
        rotations,
        "rotation.completed",
        actor,
        lambda rotation, tenant: {"after": {"destroyed": destroyed[rotation.salt_id]}},
    )
    publish_each(changes)
    for tenant in changes:
        if tenant.status == Status.PROVISIONING:
            begin_verifying(tenant, actor=actor)


@audited_action(only_saltern)
def abandon(salt_ids: Sequence[int], *, actor: Actor) -> None:
    """Close the open rotations of salts that have been retired."""
    rotations = Rotation.objects.filter(salt__in=work.retired_salts().filter(pk__in=salt_ids))
    opening.supersede(rotations, actor=actor, reason="Its salt is no longer in use.")


@audited_action(only_saltern)
def mark_destroyed(ids: Sequence[UUID], *, actor: Actor) -> None:
    """Note that these values of retired salts are gone from Vault, and close each salt that has none left."""
    now = timezone.now()
    work.to_destroy().filter(pk__in=ids).update(destroyed_at=now, **NO_FAILURES)
    for salt in work.emptied_salts()[: work.BATCH]:
        Salt.objects.filter(pk=salt.pk).update(destroyed_at=now)
        planning.forget(salt)
        users = Tenant.objects.filter(rotations__salt=salt).distinct().values_list("slug", flat=True)
        for slug in users or [""]:
            # The row's number would tell a tenant how many salts there are.
            record(actor, "salt.destroyed", salt.rotations.first() or salt, tenant=slug, after={"path": salt.path})


def _move(ids: Sequence[UUID], source: Stage, stage: Stage, stamp: str, **values: Any) -> list[Rotation]:
    """A retired salt's rotation goes no further: its tenants have another salt by now."""
    now = timezone.now()
    movable = list(Rotation.objects.filter(pk__in=ids, status=source, salt__retired_at=None).only("pk"))
    _rows(movable).update(status=stage, due_at=now, **{stamp: now}, **NO_FAILURES, **values)
    return list(_rows(movable).select_related("salt").order_by("requested_at"))


def _rows(rotations: Sequence[Rotation]) -> Any:
    return Rotation.objects.filter(pk__in=[rotation.pk for rotation in rotations])
