"""What the reconciler has to do. Each query starts from an index of unfinished rows, so an idle pass stays cheap."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When
from django.utils import timezone

from audit.reconcilers import earliest
from rotation.models import OPEN, Emergency, Rotation, Stage
from tenants.models import Salt
from tenants.rollout.queries import Fleet

#: Rows in one transaction. Every other writer waits for it, a revocation included.
BATCH = 100


def salts_to_renew() -> QuerySet[Salt]:
    busy = Rotation.objects.filter(salt=OuterRef("pk"), status__in=OPEN)
    return Salt.objects.exclude(renewal_reason="").filter(~Exists(busy), retired_at=None)


def retired_salts() -> QuerySet[Salt]:
    return Salt.objects.filter(retired_at__isnull=False, destroyed_at=None)


def emptied_salts() -> QuerySet[Salt]:
    return retired_salts().filter(~Exists(Rotation.objects.filter(salt=OuterRef("pk"), destroyed_at=None)))


def at_stage(stage: Stage) -> QuerySet[Rotation]:
    return Rotation.objects.filter(status=stage, salt__retired_at=None)


def to_store() -> QuerySet[Rotation]:
    return at_stage(Stage.PENDING)


def to_complete() -> QuerySet[Rotation]:
    """Those whose grace period is over, including any that now wait out a backoff."""
    return at_stage(Stage.LIVE).filter(Q(due_at__lte=timezone.now()) | Q(failures__gt=0))


def to_destroy() -> QuerySet[Rotation]:
    return Rotation.objects.filter(salt__in=retired_salts(), destroyed_at=None).exclude(status__in=OPEN)


def next_due() -> datetime | None:
    """In the past while a rotation waits for a replica."""
    dues = [earliest(rows, "due_at") for rows in (Rotation.objects.filter(status__in=OPEN), to_destroy())]
    dues.append(earliest(Emergency.objects.all(), "resume_at"))
    return min(filter(None, dues), default=None)


def next_batch(queue: QuerySet[Rotation]) -> list[Rotation]:
    return list(_urgent_first(queue.filter(due_at__lte=timezone.now()))[:BATCH])


def confirmed(fleet: Fleet, rotations: QuerySet[Rotation]) -> list[UUID]:
    """A batch of the published rotations whose config every replica has applied and whose salt each has read."""
    if not fleet.replicas:
        return []
    applied = min(replica.applied or 0 for replica in fleet.replicas)
    unread = {path for replica in fleet.replicas for path in replica.unread_salts}
    applying = rotations & at_stage(Stage.PUBLISHED).filter(config_version__lte=applied)
    ids = _urgent_first(applying).values_list("pk", flat=True)[: BATCH + len(unread)]
    return [pk for pk in ids if Rotation.path_of(pk) not in unread][:BATCH]


def predecessors(rotations: Sequence[Rotation]) -> QuerySet[Rotation]:
    """The values that these live rotations replaced. One rotation is open per salt, so all the others are earlier."""
    others = Rotation.objects.filter(salt__in=[rotation.salt_id for rotation in rotations], destroyed_at=None)
    return others.exclude(status__in=OPEN).exclude(pk__in=[rotation.pk for rotation in rotations])


def _urgent_first(rotations: QuerySet[Rotation]) -> QuerySet[Rotation]:
    """The latest emergency, then tenants without any salt. A path that Vault failed on goes behind its peers."""
    return rotations.order_by(
        F("emergency__declared_at").desc(nulls_last=True),
        Case(When(kind=Rotation.Kind.INITIAL, then=0), default=1),
        F("failed_at").asc(nulls_first=True),
        "requested_at",
    )
