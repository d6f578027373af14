from datetime import datetime

from audit.reconcilers import earliest, reconciler
from evidence import builder, reminders
from evidence.models import Pack


@reconciler(lock="evidence packs")
def build_packs() -> datetime | None:
    """One at a time, which leaves the slow worker's other threads to the checks."""
    builder.build_due()
    return earliest(Pack.objects.filter(status__in=Pack.UNFINISHED), "due_at")


@reconciler(lock="evidence upkeep")
def remind_and_expire() -> datetime | None:
    reminders.remind()
    builder.end_retention()
    return earliest(Pack.objects.filter(status=Pack.Status.READY), "kept_until")
