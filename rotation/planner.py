"""Turns schedules into rotations and notices. It works from rows alone, so a missed or doubled wake-up is harmless."""

from collections.abc import Callable
from datetime import datetime

from django.db.models import Q, QuerySet
from django.utils import timezone

from audit.actors import System
from audit.models import ChangeRecord
from audit.reconcilers import batched_wakeups, earliest
from rotation import announcements
from rotation.actions import planning
from rotation.models import OPEN, Bookmark, Plan, Rotation
from rotation.queries import plans, work
from tenants.models import Tenant
from tenants.rollout.queries import open_divergences

ACTOR = System("schedule")
#: Batches of one kind in one wake-up, so that replanning ten thousand salts does not hold up one that is due.
MAX_BATCHES = 20


@batched_wakeups()
def follow_schedules() -> None:
    _read_changes()
    _in_batches(Plan.objects.filter(stale=True), planning.replan)
    _in_batches(plans.to_announce(), announcements.rotations_ahead)
    # After a restore the plans are out of date, and no gateway would get the new salts.
    if not open_divergences().exists() and (due := _batch(plans.startable())):
        planning.start_due(due, actor=ACTOR)
    announcements.stalled_and_overdue()
    announcements.rotations_live()  # Those that the previous release had not yet announced when it stopped.


def next_due() -> datetime | None:
    """In the past while a plan is stale or waits its turn, or a rotation is late and may stall."""
    late = Q(status__in=OPEN, due_at__lte=timezone.now()) | Q(failures__gt=0)
    if Plan.objects.filter(stale=True).exists() or Rotation.objects.filter(late, stall_reported=False).exists():
        return timezone.now()
    return earliest(plans.current(), "run_at")


def _read_changes() -> None:
    """A tenant's sensitivity and group decide its schedule, and the change records say whose may have changed."""
    bookmark, _ = Bookmark.objects.get_or_create(pk=1)
    head = ChangeRecord.objects.values_list("number", flat=True).first() or 0
    if head != bookmark.number:
        news = ChangeRecord.objects.filter(number__gt=bookmark.number, number__lte=head, subject_type="tenant")
        if news.exists():
            planning.note_changes(Tenant.objects.filter(slug__in=news.values("tenant")), actor=ACTOR)
        Bookmark.objects.update(number=head)


def _in_batches(queue: QuerySet[Plan], handle: Callable[[list[int]], object]) -> None:
    for _ in range(MAX_BATCHES):
        if not (batch := _batch(queue)):
            return
        handle(batch)


def _batch(queue: QuerySet[Plan]) -> list[int]:
    return list(queue.values_list("pk", flat=True)[: work.BATCH])
