"""Advances every rotation that is due. Any step may be repeated, so a crash at any point is resumed from the rows."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from audit.actors import System
from audit.errors import Conflict
from gateway.contract import SALT_FIELD
from gateway.vault import VaultError
from rotation import actions
from rotation.models import OPEN, Rotation, Stage
from tenants.models import Salt
from tenants.rollout.queries import Fleet
from tenants.vault import vault

ACTOR = System("rotation")
LONGEST_BACKOFF_SECONDS = 30


def reconcile() -> None:
    _destroy_retired_salts()
    _open_wanted_rotations()
    for rotation in _due(Stage.PENDING):
        _with_vault(_store, rotation)
    for rotation in _due(Stage.STORED):
        actions.switch(rotation, actor=ACTOR)
    if published := list(_due(Stage.PUBLISHED)):
        fleet = Fleet.now()
        for rotation in published:
            if fleet.rollout(rotation.config_version or 0, rotation.path).confirmed:
                actions.mark_live(rotation, fleet, actor=ACTOR)
    for rotation in _due(Stage.LIVE):
        _with_vault(_destroy_predecessors, rotation)


def _due(stage: Stage) -> QuerySet[Rotation]:
    return Rotation.objects.filter(status=stage, due_at__lte=timezone.now()).order_by("requested_at")


def _open_wanted_rotations() -> None:
    busy = Rotation.objects.filter(salt=OuterRef("pk"), status__in=OPEN)
    for salt in Salt.objects.exclude(renewal_reason="").filter(~Exists(busy), retired_at=None):
        with suppress(Conflict):  # Someone opened one, or retired the salt, in the meantime.
            actions.open_rotation(salt, actor=ACTOR, reason=salt.renewal_reason)


def _store(rotation: Rotation) -> None:
    vault().create(rotation.path, {SALT_FIELD: secrets.token_urlsafe(32)})
    actions.mark_stored(rotation, actor=ACTOR)


def _destroy_predecessors(rotation: Rotation) -> None:
    earlier = rotation.salt.rotations.filter(destroyed_at=None, requested_at__lt=rotation.requested_at)
    actions.complete(rotation, _destroy(earlier), actor=ACTOR)


def _destroy_retired_salts() -> None:
    for salt in Salt.objects.filter(retired_at__isnull=False, destroyed_at=None):
        for rotation in salt.rotations.filter(status__in=OPEN):
            actions.supersede(rotation, actor=ACTOR, reason="Its salt is no longer in use.")
        try:
            actions.mark_destroyed(salt, _destroy(salt.rotations.filter(destroyed_at=None)), actor=ACTOR)
        except VaultError:
            return


def _destroy(rotations: QuerySet[Rotation]) -> list[Rotation]:
    for rotation in rotations:
        vault().destroy(rotation.path)
    return list(rotations)


def _with_vault(step: Callable[[Rotation], None], rotation: Rotation) -> None:
    """Keep the cause of a failure for the page, and try again after a pause that doubles."""
    try:
        step(rotation)
    except VaultError as error:
        pause = timedelta(seconds=min(2 ** min(rotation.failures, 10), LONGEST_BACKOFF_SECONDS))
        Rotation.objects.filter(pk=rotation.pk, status=rotation.status).update(
            error=str(error), failures=rotation.failures + 1, due_at=timezone.now() + pause
        )
        if rotation.kind == Rotation.Kind.EMERGENCY:
            actions.withdraw_old_salt(rotation, actor=ACTOR)
