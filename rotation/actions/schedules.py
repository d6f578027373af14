"""What people decide about when salts are replaced."""

from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.utils import timezone

from audit.actions import audited_action, record
from audit.actors import Actor
from audit.errors import Conflict
from rotation.actions import planning
from rotation.models import Freeze, OneOff, Plan, Rotation, Schedule, Stage
from rotation.models.schedules import LONGEST_DAYS, WEEKDAYS
from rotation.queries import schedules, work
from rotation.queries.schedules import salt_in_use
from rotation.timetable import DAY, Run, TimetableError, forecast
from tenants.actions.placing import SHARING
from tenants.models import Person, Tenant
from tenants.models.register import APPROVED
from tenants.permissions import can_secure, owns
from web.times import stamp

MAX_ONE_OFFS = 20
MAX_FREEZES = 100
LONGEST_FREEZE_DAYS = 120


def can_postpone(person: Person, tenant: Tenant) -> bool:
    """Only the tenant's owner or a security owner can postpone its rotation."""
    return owns(person, tenant) or person.is_security


def preview(target: Schedule, **rule: Any) -> list[Run]:
    """The next five runs if the rule were saved: of the tenant's or group's salt, or else of a new one."""
    now, schedule = timezone.now(), _drafted(target, rule)
    if target.pk and schedule.rule == target.rule:
        schedule = target  # Saving it would change nothing, not even the time from which it counts.
    tenant = None if schedule.sensitivity else schedules.governed_by(schedule).select_related("salt").first()
    salt = tenant.salt if tenant else None
    if salt and (timing := schedules.timings([salt.pk], schedule).get(salt.pk)):
        return timing.runs(now, Plan.objects.filter(pk=salt.pk).values_list("postponed_to", flat=True).first())
    freezes = schedules.freezes_over(salt) if salt else schedules.current_freezes().filter(tenant=None)
    timetable = schedule.timetable(_max_age_days(schedule), list(freezes.values_list("starts_at", "ends_at")))
    return forecast([timetable], born=now, now=now)


@audited_action(can_secure)
def set_schedule(target: Schedule, *, actor: Actor, reason: str, **rule: Any) -> Schedule:
    """Replace the whole rule of a sensitivity, tenant or group. `rule` holds fields of `Schedule.RULE`."""
    current = schedules.schedule_at(target.level, target.name)
    if current.tenant and current.tenant.has_ended:
        raise Conflict(f"{current.tenant} is {current.tenant.status}, and has no more rotations.")
    schedule = _drafted(current, rule)
    if current.pk and schedule.rule == current.rule:
        return current
    schedule.save()
    before = current.rule if current.pk or current.sensitivity else None
    record(actor, "schedule.set", schedule, before=before, after=schedule.rule, reason=reason)
    _replan(schedules.governed_by(schedule))
    return schedule


@audited_action(can_secure)
def remove_schedule(target: Schedule, *, actor: Actor, reason: str) -> None:
    """Go back to the group's or the sensitivity's schedule, or for a sensitivity to the built-in one."""
    schedule = schedules.schedule_at(target.level, target.name)
    if not schedule.pk:
        raise Conflict(f"No {schedule} has been set.")
    record(actor, "schedule.removed", schedule, before=schedule.rule, reason=reason)
    schedule.delete()
    _replan(schedules.governed_by(schedule))


@audited_action(can_secure)
def add_freeze(
    *, actor: Actor, reason: str, name: str, starts_at: datetime, ends_at: datetime, tenant: Tenant | None = None
) -> Freeze:
    freeze = draft_freeze(name=name, starts_at=starts_at, ends_at=ends_at, tenant=tenant)
    if schedules.current_freezes().filter(tenant=tenant).count() >= MAX_FREEZES:
        raise Conflict(f"{MAX_FREEZES} such freezes are already planned. Lift one first.")
    save_freeze(freeze, actor=actor, reason=reason)
    return freeze


def draft_freeze(*, name: str, starts_at: datetime, ends_at: datetime, tenant: Tenant | None = None) -> Freeze:
    """A valid, unsaved freeze."""
    _require_ahead("ends_at", ends_at)
    if not starts_at < ends_at:
        raise ValidationError({"ends_at": "A freeze must end after it starts."})
    if ends_at - starts_at > LONGEST_FREEZE_DAYS * DAY:
        raise ValidationError({"ends_at": f"A freeze lasts at most {LONGEST_FREEZE_DAYS} days."})
    freeze = Freeze(name=name, tenant=tenant, starts_at=starts_at, ends_at=ends_at)
    freeze.clean_fields()
    return freeze


@audited_action(can_secure)
def save_freeze(freeze: Freeze, *, actor: Actor, reason: str) -> None:
    """Save a freeze that has been validated, now or before a restore lost it."""
    freeze.save(force_insert=True)
    after = {"starts_at": freeze.starts_at, "ends_at": freeze.ends_at}
    record(actor, "freeze.added", freeze, after=after, reason=reason)
    _replan(_frozen_by(freeze))


@audited_action(can_secure)
def lift_freeze(freeze: Freeze, *, actor: Actor, reason: str) -> None:
    if not Freeze.objects.filter(pk=freeze.pk).delete()[0]:
        raise Conflict("That freeze has already been lifted.")
    before = {"starts_at": freeze.starts_at, "ends_at": freeze.ends_at}
    record(actor, "freeze.lifted", freeze, before=before, reason=reason)
    _replan(_frozen_by(freeze))


@audited_action(can_secure)
def add_one_off(tenant: Tenant, *, actor: Actor, reason: str, at: datetime) -> OneOff:
    """Rotate once more on a chosen date, inside the maintenance window or not."""
    salt = salt_in_use(tenant)
    _require_ahead("at", at)
    if freeze := schedules.freezes_over(salt).filter(starts_at__lte=at, ends_at__gt=at).first():
        raise ValidationError({"at": f"The change freeze “{freeze}” covers that, until {stamp(freeze.ends_at)}."})
    if tenant.one_offs.count() >= MAX_ONE_OFFS:
        raise Conflict(f"A tenant can have {MAX_ONE_OFFS} one-off dates. Cancel one, or use a cron expression.")
    owner = actor if isinstance(actor, Person) else None
    one_off = OneOff.objects.create(tenant=tenant, at=at, reason=reason, owner=owner)
    record(actor, "one_off.added", one_off, after={"at": at}, reason=reason)
    planning.replan([salt.pk])
    return one_off


@audited_action(can_secure)
def cancel_one_off(one_off: OneOff, *, actor: Actor, reason: str) -> None:
    if not OneOff.objects.filter(pk=one_off.pk).delete()[0]:
        raise Conflict("That rotation has already begun or been cancelled.")
    record(actor, "one_off.cancelled", one_off, before={"at": one_off.at}, reason=reason)
    _replan(Tenant.objects.filter(pk=one_off.tenant_id))


@audited_action(can_postpone)
def postpone(tenant: Tenant, *, actor: Actor, reason: str, until: datetime) -> None:
    """Move the next run of the schedule later, but not past the salt's maximum age. One-off dates stand."""
    salt, now = salt_in_use(tenant), timezone.now()
    _require_ahead("until", until)
    begun = Rotation.objects.filter(salt=salt, status__in=[Stage.PENDING, Stage.STORED]).exists()
    if begun or not (coming := planning.replan([salt.pk])):
        raise Conflict("The salt is being replaced now, so it is too late to postpone.")
    timing, plan = coming[salt.pk][0], Plan.objects.get(pk=salt.pk)
    (planned,) = forecast(timing.timetables, born=timing.born, now=now, postponed_to=plan.postponed_to, runs=1)
    if until <= planned.at:
        raise ValidationError({"until": f"Choose a time after {stamp(planned.at)}, when it is planned now."})
    if (run_at := timing.opening(until)) > timing.deadline:
        first = f"The first window after that opens at {stamp(run_at)}. " if until < run_at else ""
        raise ValidationError({"until": f"{first}The salt reaches its maximum age at {stamp(timing.deadline)}."})
    Plan.objects.filter(pk=salt.pk).update(postponed_to=until)
    planning.replan([salt.pk])
    moved: dict[str, Any] = {"before": {"run_at": planned.at}, "after": {"run_at": run_at}}
    record(actor, "rotation.postponed", tenant, reason=reason, **moved)
    for partner in salt.tenants.filter(status__in=APPROVED).exclude(pk=tenant.pk):
        record(SHARING, "rotation.postponed", partner, reason="A tenant that shares this cache asked for it.", **moved)


def check_override(rule: dict[str, Any], *, ceiling: int) -> None:
    """Refuse what `set_schedule` would, for a tenant whose sensitivity allows `ceiling` days. It need not exist yet."""
    _drafted(Schedule(), rule, ceiling)


def _drafted(target: Schedule, rule: dict[str, Any], ceiling: int | None = None) -> Schedule:
    """A valid, unsaved schedule for the same target."""
    where = {"pk": target.pk, "sensitivity": target.sensitivity, "tenant": target.tenant, "group": target.group}
    schedule = Schedule(**where, **rule, set_at=timezone.now())
    schedule.cron = " ".join(schedule.cron.split())
    schedule.clean_fields()
    schedule.window_days = [day for day in WEEKDAYS if day in schedule.window_days]
    if bool(schedule.cron) == bool(schedule.every_days):
        problem = "Give either a number of days or a cron expression, and leave the other empty."
        raise ValidationError({"every_days": problem})
    if (schedule.window_start is None) != (schedule.window_end is None):
        raise ValidationError({"window_end": "Give both when the window opens and when it closes, or neither."})
    if schedule.window_start is not None and schedule.window_start == schedule.window_end:
        raise ValidationError({"window_end": "It never fires: the window closes as it opens."})
    if schedule.sensitivity and not schedule.max_age_days:
        raise ValidationError({"max_age_days": "The default of a sensitivity needs a maximum age."})
    try:
        schedule.timetable(_max_age_days(schedule, ceiling)).check(timezone.now())
    except TimetableError as error:
        raise ValidationError({error.field: str(error)}) from None
    return schedule


def _max_age_days(schedule: Schedule, ceiling: int | None = None) -> int:
    ceiling = ceiling or schedules.ceiling_for(schedule)
    if (schedule.max_age_days or 0) > ceiling:
        raise ValidationError(
            {"max_age_days": f"The sensitivity allows {ceiling} days. An override can only lower it."}
        )
    return schedule.max_age_days or ceiling


def _require_ahead(field: str, moment: datetime) -> None:
    now = timezone.now()
    if moment <= now:
        raise ValidationError({field: "That moment has passed."})
    if moment > now + LONGEST_DAYS * DAY:
        raise ValidationError({field: f"Choose a moment within the next {LONGEST_DAYS} days."})


def _frozen_by(freeze: Freeze) -> QuerySet[Tenant]:
    return Tenant.objects.filter(Q(pk=freeze.tenant_id) if freeze.tenant_id else Q(status__in=APPROVED))


def _replan(tenants: QuerySet[Tenant]) -> None:
    """One batch now, so that the page that follows is right. The planner does the rest, and starts none before."""
    planning.mark_stale(tenants)
    stale = Plan.objects.filter(stale=True, salt__in=tenants.values("salt"))
    planning.replan(stale.values_list("pk", flat=True)[: work.BATCH])
