"""Advances every rotation that is due. Any step may be repeated, so a crash at any point is resumed from the rows.

A pass takes one short batch through each step, most urgent rows first, so an emergency waits for one pass at most.
"""

import secrets
import time
from collections.abc import Callable
from functools import cache
from uuid import UUID

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from audit.actors import System
from audit.reconcilers import batched_wakeups
from audit.retries import Backoff
from audit.vault import vault
from gateway.contract import SALT_FIELD
from gateway.vault import VaultError
from rotation.actions import emergencies, planning, requests, steps
from rotation.models import OPEN, Emergency, Rotation, Stage
from rotation.queries import work
from rotation.queries.findings import FROZEN
from tenants.rollout.history import is_frozen
from tenants.rollout.queries import Fleet

ACTOR = System("rotation")
BACKOFF = Backoff(first=1, longest=30)
#: A batch of Vault calls ends after this long, however few it has made.
BATCH_SECONDS = 1.0


def reconcile() -> None:
    while advance():
        pass


def advance() -> bool:
    """Make one pass, and say whether anything moved."""
    for abandoned in Emergency.objects.filter(resume_at__lte=timezone.now()):
        emergencies.finish(abandoned, actor=ACTOR)
    # In two halves, so that gateways hear of a switch before the pass goes on to destroy old salts.
    with batched_wakeups():
        moved = [_open(), _store(), _switch()]
    with batched_wakeups():
        return any([*moved, _confirm(), _complete(), _retire()])


def _open() -> bool:
    if salts := list(work.salts_to_renew().values_list("pk", flat=True)[: work.BATCH]):
        requests.renew(salts, actor=ACTOR)
    return bool(salts)


def _store() -> bool:
    def write(rotation: Rotation) -> None:
        vault().create(rotation.path, {SALT_FIELD: secrets.token_urlsafe(32)})

    if stored := _with_vault(work.to_store(), write):
        steps.mark_stored(stored, actor=ACTOR)
    return bool(stored)


def _switch() -> bool:
    if stored := work.next_batch(work.at_stage(Stage.STORED)):
        held = [rotation.pk for rotation in stored if rotation.scheduled]
        if held and _may_be_restored():
            Rotation.objects.filter(pk__in=held).update(due_at=timezone.now() + planning.HOLD)
        else:
            held = []
        steps.switch([rotation.pk for rotation in stored if rotation.pk not in held], actor=ACTOR)
    return bool(stored)


def _may_be_restored() -> bool:
    """A backup can lack a change freeze, so no scheduled rotation switches until reconciling has put it back."""
    try:
        return is_frozen()
    except VaultError:
        return True


def _confirm() -> bool:
    published = work.at_stage(Stage.PUBLISHED)
    if confirmed := work.confirmed(Fleet.now(), published) if published.exists() else []:
        steps.mark_live(confirmed, actor=ACTOR)
    return bool(confirmed)


def _complete() -> bool:
    destroy = _destroyer()

    def destroy_predecessors(rotation: Rotation) -> None:
        for old in work.predecessors([rotation]):
            destroy(old)

    if done := _with_vault(work.to_complete(), destroy_predecessors):
        steps.complete(done, actor=ACTOR)
    return bool(done)


def _retire() -> bool:
    if not work.retired_salts().exists():
        return False
    rotating = work.retired_salts().filter(rotations__status__in=OPEN)
    if salts := list(rotating.values_list("pk", flat=True)[: work.BATCH]):
        steps.abandon(salts, actor=ACTOR)
    destroyed = _with_vault(work.to_destroy(), _destroyer())
    if moved := bool(destroyed) or work.emptied_salts().exists():
        steps.mark_destroyed(destroyed, actor=ACTOR)
    return moved or bool(salts)


def _destroyer() -> Callable[[Rotation], None]:
    """Destroys values for one batch, having checked once that the database was not restored."""
    frozen = cache(is_frozen)

    def destroy(rotation: Rotation) -> None:
        if frozen():
            raise VaultError(FROZEN)
        vault().destroy(rotation.path)

    return destroy


def _with_vault(queue: QuerySet[Rotation], call: Callable[[Rotation], None]) -> list[UUID]:
    """Make the call for a batch of the queue, and give the rows for which it worked.

    One quick failure may be that path's own. Two in a row, or one that ran into the timeout, are Vault's: then all
    that wait get the cause and the pause together, and do not each wait out a timeout of their own.
    """
    done, failed_before, began = [], False, time.monotonic()
    for rotation in work.next_batch(queue):
        if time.monotonic() - began > BATCH_SECONDS:
            break
        asked = time.monotonic()
        try:
            call(rotation)
        except VaultError as error:
            row = queue.filter(pk=rotation.pk)
            row.update(failed_at=timezone.now())
            if time.monotonic() - asked >= vault().access.timeout:
                _back_off([work.to_store(), work.to_complete(), work.to_destroy()], rotation.failures, error)
                break
            if failed_before:
                _back_off([queue.filter(due_at__lte=timezone.now())], rotation.failures, error)
                break
            _back_off([row], rotation.failures, error)
            failed_before = True
        else:
            done.append(rotation.pk)
            failed_before = False
    return done


def _back_off(queues: list[QuerySet[Rotation]], failures: int, error: VaultError) -> None:
    """Keep the cause for the page, and try again after a pause that doubles."""
    for queue in queues:
        # A row that an action holds is being superseded. Waiting for it could deadlock with that action.
        with transaction.atomic():
            free = queue.select_for_update(skip_locked=True, of=["self"]).values("pk")
            rows = Rotation.objects.filter(pk__in=free)
            rows.update(error=str(error), failures=F("failures") + 1, due_at=BACKOFF.retry_at(failures + 1))
