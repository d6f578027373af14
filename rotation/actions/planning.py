"""Keeps each salt's plan in step with the schedules, and starts the rotations that are due."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from audit.actions import audited_action, audited_transaction
from audit.actors import Actor, only_saltern
from rotation.actions import opening
from rotation.models import OneOff, Plan, PlannedRun, Rotation, Stage
from rotation.queries import plans
from rotation.queries.schedules import Timing, timings
from rotation.timetable import Run
from tenants.models import Salt, Tenant

BY_SCHEDULE = "Due under the rotation schedule."
#: How often a held rotation looks again, in case the freeze was lifted or the window moved.
HOLD = timedelta(seconds=30)
#: Frequent runs are worked out this far ahead, which covers this month and the next.
CALENDAR = timedelta(days=62)


def mark_stale(tenants: QuerySet[Tenant]) -> None:
    """Have the planner work these tenants' plans out again."""
    salts = Salt.objects.filter(pk__in=tenants.values("salt"), retired_at=None, switched_at__isnull=False)
    Plan.objects.filter(salt__in=salts).update(stale=True)
    unplanned = salts.filter(plan=None).values_list("pk", flat=True)
    Plan.objects.bulk_create([Plan(salt_id=pk) for pk in unplanned], batch_size=1000)


def reset_plans(salts: Sequence[Salt]) -> None:
    """A new value starts without the last one's postponement or notices."""
    Plan.objects.filter(salt__in=salts).delete()
    Plan.objects.bulk_create(Plan(salt=salt) for salt in salts)


def forget(salt: Salt) -> None:
    Plan.objects.filter(salt=salt).delete()


@audited_action(only_saltern)
def note_changes(tenants: QuerySet[Tenant], *, actor: Actor) -> None:
    mark_stale(tenants)


@audited_transaction
def replan(salt_ids: Iterable[int]) -> dict[int, tuple[Timing, Run]]:
    """Work out these salts' plans, and give each one's next run. A plan is derived, so it has no change record."""
    now, salt_ids = timezone.now(), list(salt_ids)
    governing, earlier = timings(salt_ids), Plan.objects.in_bulk(salt_ids)
    made, runs, first = [], [], {}
    for pk, timing in governing.items():
        plan = earlier.get(pk) or Plan(salt_id=pk)
        coming = timing.runs(now, plan.postponed_to, until=now + CALENDAR)
        _revise(plan, coming[0].at, timing.deadline, now)
        plan.moved = coming[0].moved
        made.append(plan)
        runs += [
            PlannedRun(plan=plan, at=run.at, one_off=run.one_off, moved=run.moved, is_next=run is coming[0])
            for run in coming
        ]
        first[pk] = (timing, coming[0])
    Plan.objects.filter(pk__in=salt_ids).delete()
    Plan.objects.bulk_create(made)
    PlannedRun.objects.bulk_create(runs)
    return first


@audited_action(only_saltern)
def start_due(salt_ids: Sequence[int], *, actor: Actor) -> None:
    """Start at most one rotation on each server. A run whose window has closed meanwhile moves to the next."""
    due = list(plans.startable().filter(pk__in=salt_ids).select_related("salt"))
    coming, servers = replan(plan.pk for plan in due), defaultdict(set)
    placed = Tenant.objects.filter(salt__in=list(coming), allowlist__isnull=False)
    for salt, server in placed.values_list("salt", "allowlist__server"):
        servers[salt].add(server)

    drafts, now = [], timezone.now()
    taken: set[int] = set()
    for plan in due:
        if plan.pk in coming and coming[plan.pk][1].at <= now and not servers[plan.pk] & taken:
            taken |= servers[plan.pk]
            drafts.append(_draft(plan.salt, *coming[plan.pk], now))
    opening.open_rotations(drafts, actor=actor)


def hold_frozen(ids: Sequence[UUID]) -> list[UUID]:
    """Give the rotations that may switch now. Vault may have kept a scheduled one past its window, or into a freeze."""
    # A rotation is not held if a rise in sensitivity is waiting for it to finish.
    scheduled = list(Rotation.objects.filter(pk__in=ids, scheduled=True, status=Stage.STORED, salt__renewal_reason=""))
    governing = timings(rotation.salt_id for rotation in scheduled) if scheduled else {}
    now, held = timezone.now(), set()
    for rotation in scheduled:
        if timing := governing.get(rotation.salt_id):
            one_off = rotation.asked_for_id is not None
            if (timing.timetables[0].thaw(now) if one_off else timing.opening(now)) > now:
                held.add(rotation.pk)
    Rotation.objects.filter(pk__in=held).update(due_at=now + HOLD)
    return [pk for pk in ids if pk not in held]


def _revise(plan: Plan, run_at: datetime, deadline: datetime, now: datetime) -> None:
    still_waiting = plan.run_at is not None and max(plan.run_at, run_at) <= now
    if plan.run_at != run_at and not still_waiting:
        if plan.announced:
            plan.announced_for = plan.run_at
        plan.run_at, plan.announced = run_at, False
    plan.overdue_reported &= deadline < now
    plan.deadline, plan.stale = deadline, False


def _draft(salt: Salt, timing: Timing, run: Run, now: datetime) -> Rotation:
    if not run.one_off:
        return opening.draft(salt, BY_SCHEDULE, scheduled=True)
    first = timing.one_offs[0]
    OneOff.objects.filter(pk__in=[one_off.pk for one_off in timing.one_offs], at__lte=now).delete()
    asked = {"owner": first.owner, "asked_for": first.tenant, "discreet_reason": opening.FOR_A_PARTNER}
    return opening.draft(salt, first.reason, scheduled=True, **asked)
