"""Which schedules, freezes and dates govern a salt."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q, QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404
from django.utils import timezone

from audit.errors import Conflict
from rotation.models import Freeze, OneOff, Schedule
from rotation.models.schedules import LONGEST_DAYS
from rotation.timetable import Run, Timetable, forecast
from tenants.models import Person, Salt, Sensitivity, SharingGroup, Tenant
from tenants.models.register import APPROVED, ENDED

#: Days between rotations, and the maximum age. The difference is the room for windows, freezes and postponing.
BUILT_IN = {
    Sensitivity.PUBLIC: (330, 365),
    Sensitivity.INTERNAL: (150, 180),
    Sensitivity.CONFIDENTIAL: (75, 90),
    Sensitivity.REGULATED: (21, 30),
}


def salt_in_use(tenant: Tenant) -> Salt:
    tenant.refresh_from_db()
    if not tenant.is_approved or tenant.salt is None:
        raise Conflict(f"{tenant} is {tenant.status}, so it has no salt to rotate.")
    return tenant.salt


def defaults() -> dict[str, Schedule]:
    """For each sensitivity, with the built-in one where none was saved."""
    saved = {schedule.sensitivity: schedule for schedule in Schedule.objects.exclude(sensitivity="")}
    return {
        level.value: saved.get(level) or Schedule(sensitivity=level.value, every_days=every, max_age_days=most)
        for level, (every, most) in BUILT_IN.items()
    }


def overrides() -> QuerySet[Schedule]:
    current = Schedule.objects.filter(sensitivity="").exclude(tenant__status__in=ENDED)
    return current.select_related("tenant", "group").order_by("-set_at")


def schedule_at(level: str, name: str) -> Schedule:
    """The schedule of a sensitivity, tenant or group. One that has none gets an empty, unsaved one."""
    target: dict[str, Tenant | SharingGroup]
    if level == "tenant":
        target = {"tenant": get_object_or_404(Tenant, slug=name)}
    elif level == "group":
        target = {"group": get_object_or_404(SharingGroup, name=name)}
    elif level == "sensitivity" and name in BUILT_IN:
        return defaults()[name]
    else:
        raise Http404
    return Schedule.objects.filter(**target).first() or Schedule(**target)


def governed_by(schedule: Schedule) -> QuerySet[Tenant]:
    if schedule.tenant_id:
        return Tenant.objects.filter(pk=schedule.tenant_id)
    chosen = Q(sensitivity=schedule.sensitivity) if schedule.sensitivity else Q(group=schedule.group)
    return Tenant.objects.filter(chosen, status__in=APPROVED)


def ceiling_for(schedule: Schedule) -> int:
    """The maximum age that an override cannot raise: that of the most sensitive tenant under it."""
    if schedule.sensitivity:
        return LONGEST_DAYS
    levels, by_level = governed_by(schedule).order_by().values_list("sensitivity", flat=True).distinct(), defaults()
    return min((by_level[level].max_age_days or LONGEST_DAYS for level in levels), default=LONGEST_DAYS)


def current_freezes() -> QuerySet[Freeze]:
    return Freeze.objects.filter(ends_at__gt=timezone.now()).select_related("tenant")


def freezes_over(salt: Salt) -> QuerySet[Freeze]:
    return current_freezes().filter(Q(tenant=None) | Q(tenant__salt=salt))


def freezes_for(viewer: Person) -> QuerySet[Freeze]:
    freezes = current_freezes()
    return freezes if viewer.sees_all else freezes.filter(Q(tenant=None) | Q(tenant__slug__in=viewer.tenant_slugs))


def one_offs_for(viewer: Person) -> QuerySet[OneOff]:
    dates = OneOff.objects.filter(tenant__status__in=APPROVED).select_related("tenant", "owner")
    return dates if viewer.sees_all else dates.filter(tenant__slug__in=viewer.tenant_slugs)


class Rulebook:
    """The schedules of some tenants, read in a fixed number of queries. `draft` is an override taken as saved."""

    def __init__(self, tenants: Sequence[Tenant], draft: Schedule | None = None) -> None:
        groups = {tenant.group_id for tenant in tenants if tenant.group_id}
        found = [*overrides().filter(Q(tenant__in=tenants) | Q(group__in=groups)), *filter(None, [draft])]
        self._defaults = defaults()
        self._of_tenant = {schedule.tenant_id: schedule for schedule in found if schedule.tenant_id}
        self._of_group = {schedule.group_id: schedule for schedule in found if schedule.group_id}

    def schedule(self, tenant: Tenant) -> Schedule:
        """Its own, or else its group's, or else that of its sensitivity."""
        return self._applying(tenant)[0]

    def max_age_days(self, tenant: Tenant) -> int:
        return min(schedule.max_age_days for schedule in self._applying(tenant) if schedule.max_age_days)

    def _applying(self, tenant: Tenant) -> list[Schedule]:
        of_group = self._of_group.get(tenant.group_id) if tenant.group_id else None
        return list(filter(None, [self._of_tenant.get(tenant.pk), of_group, self._defaults[tenant.sensitivity]]))


@dataclass(frozen=True)
class Timing:
    """All that decides when one salt is replaced. Each tenant that shares it brings a timetable."""

    born: datetime
    timetables: list[Timetable]
    one_offs: list[OneOff]

    @property
    def deadline(self) -> datetime:
        return self.born + self.timetables[0].max_age

    def runs(self, now: datetime, postponed_to: datetime | None, until: datetime | None = None) -> list[Run]:
        dates = [one_off.at for one_off in self.one_offs]
        return forecast(
            self.timetables, born=self.born, now=now, postponed_to=postponed_to, one_offs=dates, until=until
        )

    def opening(self, at: datetime) -> datetime:
        return min(timetable.opening(at) for timetable in self.timetables)


def timings(salt_ids: Iterable[int], draft: Schedule | None = None) -> dict[int, Timing]:
    """For those of the salts that are in use and have had a value."""
    in_use = Tenant.objects.filter(status__in=APPROVED, salt__in=salt_ids, salt__switched_at__isnull=False)
    tenants = list(in_use.select_related("salt").prefetch_related("one_offs"))
    rulebook = Rulebook(tenants, draft)
    freezes = list(current_freezes().filter(Q(tenant=None) | Q(tenant__in=tenants)))
    sharing = defaultdict(list)
    for tenant in tenants:
        sharing[tenant.salt].append(tenant)

    found = {}
    for salt, members in sharing.items():
        if salt and salt.switched_at:
            max_age = min(map(rulebook.max_age_days, members))
            frozen = [(each.starts_at, each.ends_at) for each in freezes if each.tenant in (None, *members)]
            timetables = [rulebook.schedule(member).timetable(max_age, frozen) for member in members]
            one_offs = [one_off for member in members for one_off in member.one_offs.all()]
            found[salt.pk] = Timing(salt.switched_at, timetables, sorted(one_offs, key=lambda each: each.at))
    return found
