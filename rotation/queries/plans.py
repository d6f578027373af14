from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, F, OuterRef, Prefetch, Q, QuerySet
from django.utils import timezone

from rotation.models import OPEN, Plan, PlannedRun, Rotation, Stage
from tenants.models import Person, Tenant
from tenants.models.register import APPROVED


def current() -> QuerySet[Plan]:
    return Plan.objects.filter(salt__retired_at=None, run_at__isnull=False)


def overdue(plans: QuerySet[Plan]) -> QuerySet[Plan]:
    return plans.filter(deadline__lt=timezone.now()).order_by("deadline")


def late(plans: QuerySet[Plan]) -> QuerySet[Plan]:
    """Not overdue yet, but held past their maximum age."""
    return plans.filter(deadline__gte=timezone.now(), run_at__gt=F("deadline")).order_by("deadline")


def soon(plans: QuerySet[Plan]) -> QuerySet[Plan]:
    return plans.filter(run_at__lte=timezone.now() + timedelta(hours=settings.ROTATION_NOTICE_HOURS)).order_by("run_at")


def to_announce() -> QuerySet[Plan]:
    """Those that are near, and however far off, those that have moved from the time that their owners were told."""
    untold = current().filter(stale=False, announced=False)
    return soon(untold) | untold.filter(announced_for__isnull=False).exclude(announced_for=F("run_at"))


def startable() -> QuerySet[Plan]:
    """Due and announced, on no server where another scheduled rotation is about to make a cache cold or just has."""
    now = timezone.now()
    switching = Q(status=Stage.PENDING) | Q(status=Stage.STORED, due_at__lte=now)
    just_switched = Q(published_at__gt=now - timedelta(seconds=settings.ROTATION_STAGGER_SECONDS))
    cooling = Rotation.objects.filter(switching | just_switched, scheduled=True).values("tenants__allowlist__server")
    in_the_way = Tenant.objects.filter(salt=OuterRef("pk"), allowlist__server__in=cooling)
    rotating = Rotation.objects.filter(salt=OuterRef("pk"), status__in=OPEN)
    due = current().filter(stale=False, announced=True, run_at__lte=now)
    return due.filter(~Exists(rotating), ~Exists(in_the_way)).order_by("deadline")


def plans_for(viewer: Person) -> QuerySet[Plan]:
    """Each with only those of its salt's tenants that the viewer may see."""
    plans = current().select_related("salt").prefetch_related(Prefetch("salt__tenants", _visible(viewer)))
    return (plans if viewer.sees_all else plans.filter(salt__in=_visible(viewer).values("salt"))).order_by("run_at")


def runs_for(viewer: Person) -> QuerySet[PlannedRun]:
    runs = PlannedRun.objects.filter(plan__salt__retired_at=None).select_related("plan__salt")
    runs = runs.prefetch_related(Prefetch("plan__salt__tenants", _visible(viewer)))
    return runs if viewer.sees_all else runs.filter(plan__salt__in=_visible(viewer).values("salt"))


def _visible(viewer: Person) -> QuerySet[Tenant]:
    tenants = Tenant.objects.filter(status__in=APPROVED)
    return tenants if viewer.sees_all else tenants.filter(slug__in=viewer.tenant_slugs)
