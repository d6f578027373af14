from datetime import datetime

from audit.reconcilers import earliest, reconciler
from rotation import comparison, key_delivery, planner
from rotation.models import Comparison
from rotation.queries import work
from rotation.reconciler import reconcile


@reconciler(lock="rotations")
def advance_rotations() -> datetime | None:
    reconcile()
    return work.next_due()


@reconciler(lock="rotation schedules")
def follow_schedules() -> datetime | None:
    planner.follow_schedules()
    return planner.next_due()


@reconciler(lock="key delivery")
def deliver_keys() -> datetime | None:
    return key_delivery.deliver_due()


@reconciler(lock="vault comparison")
def compare_with_vault() -> datetime | None:
    comparison.compare_if_due()
    return earliest(Comparison.objects.all(), "due_at")
