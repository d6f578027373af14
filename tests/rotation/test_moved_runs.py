"""What people are shown and told when a postponement, a one-off date or a freeze moves a run."""

from datetime import timedelta
from itertools import pairwise

import pytest
from django.utils import timezone

from notices.models import Notice
from rotation import attention
from rotation.actions import schedules
from rotation.models import Freeze
from rotation.queries.calendar import month_for
from rotation.timetable import DAY
from web.times import stamp

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)


def told():
    return list(Notice.objects.filter(topic="rotation.ahead").order_by("created_at"))


@pytest.mark.parametrize("standing", ["postponed", "one-off", "a partner's schedule"])
def test_the_preview_is_the_plan_whatever_else_stands(rig, standing):
    alpha, _ = rig.pair() if "partner" in standing else (rig.tenant(), None)
    if standing == "postponed":
        schedules.postpone(alpha, until=timezone.now() + 160 * DAY, **rig.signed)
    elif standing == "one-off":
        schedules.add_one_off(alpha, at=timezone.now() + 2 * HOUR, **rig.signed)
    else:
        rig.schedule("tenant", "bravo", every_days=2)
    api, rule = rig.cast.api(rig.cast.security), {"every_days": 10}

    previewed = api.post("/api/v1/schedules/tenant/alpha/preview/", rule).json()["runs"]
    api.put("/api/v1/schedules/tenant/alpha/", {"reason": "Sooner", **rule})

    assert api.get("/api/v1/tenants/alpha/rotation-plan/").json()["runs"] == previewed
    assert (previewed[0]["moved"] == "postponed") == (standing == "postponed")
    assert previewed[0]["one_off"] == (standing == "one-off")


def test_whoever_was_told_a_time_is_told_each_time_that_it_moves(rig):
    alpha = rig.tenant()
    rig.clock.skip(days=149)
    rig.tick()
    first = rig.plan(alpha).run_at

    freeze = rig.freeze(timezone.now(), timezone.now() + 20 * DAY)
    rig.tick()
    rig.tick()
    (_, moved) = told()
    assert moved.subject == f"The salt of Alpha now rotates at {stamp(freeze.ends_at)}"
    assert moved.body.startswith(f"It was announced for {stamp(first)}. A change freeze holds it back.")

    schedules.lift_freeze(freeze, **rig.signed)
    rig.tick()
    assert told()[2].subject == f"The salt of Alpha now rotates at {stamp(first)}"

    freeze = rig.freeze(timezone.now(), timezone.now() + 20 * DAY)
    rig.tick()
    rig.clock.skip(days=19)
    rig.tick()
    assert [notice.subject for notice in told()[4:]] == [f"The salt of Alpha rotates at {stamp(freeze.ends_at)}"]


@pytest.mark.parametrize(("last_day", "badge"), [(175, "Held by a freeze"), (200, "Before a freeze")])
def test_a_run_that_a_freeze_moved_is_not_called_postponed(rig, last_day, badge):
    alpha, owner = rig.tenant(), rig.cast.browser(rig.cast.owner)
    born = alpha.salt.switched_at
    schedules.postpone(alpha, until=born + 170 * DAY, **rig.signed)
    assert ">Postponed<" in owner.get("/tenants/alpha/rotations/").text
    rig.freeze(born + 140 * DAY, born + last_day * DAY)
    for path in ("/tenants/alpha/rotations/", "/rotations/", "/rotations/planned/"):
        page = owner.get(path).text
        assert (badge in page, ">Postponed<" in page) == (True, False)


@pytest.mark.parametrize(
    ("first_day", "days", "overdue"), [(0, 25, False), (0, 35, True), (10, 25, False), (10, 35, True), (50, 35, True)]
)
@pytest.mark.parametrize("scheduled", [("tenant", "alpha"), ("sensitivity", "internal")])
def test_a_freeze_is_warned_of_exactly_when_a_salt_would_grow_too_old(rig, scheduled, first_day, days, overdue):
    alpha, _ = rig.tenant(), rig.tenant("bravo", sensitivity="public")
    rig.schedule(*scheduled, every_days=21, max_age_days=30)
    start = timezone.now() + first_day * DAY
    span = {"name": "Launch", "starts_at": start, "ends_at": start + days * DAY, "reason": "Busy"}

    reply = rig.cast.api(rig.cast.security).post("/api/v1/freezes/", span).json()

    assert reply["makes_overdue"] == ["alpha"] * overdue
    runs = [alpha.salt.switched_at, *rig.plan(alpha).runs.values_list("at", flat=True)]
    assert (max(later - earlier for earlier, later in pairwise(runs)) > 30 * DAY) == overdue


def test_the_page_warns_before_such_a_freeze_and_the_overview_after(rig):
    rig.tenant()
    rig.clock.skip(days=149)
    security, now = rig.cast.browser(rig.cast.security), timezone.now()
    form = {"name": "Launch", "starts_at": now - HOUR, "ends_at": now + 60 * DAY, "reason": "Busy"}

    warned = security.post("/rotations/freezes/new/", form)
    assert "1 tenant past its maximum age: Alpha" in warned.text
    despite = {"despite": warned.context["despite"]}
    security.post("/rotations/freezes/new/", form | despite | {"ends_at": now + 90 * DAY})
    assert not Freeze.objects.exists()

    security.post("/rotations/freezes/new/", form | despite)
    (item,) = [item for item in attention.waiting_for(rig.cast.security) if "maximum age" in item.title]
    assert item.title == "1 salt will pass the maximum age"
    assert "Past the maximum age" in security.get(item.url).text


def test_a_daily_schedule_fills_the_calendar(rig):
    rig.tenant()
    rig.schedule("tenant", "alpha", every_days=1)
    following = month_for(rig.cast.owner, "").following
    month = month_for(rig.cast.owner, f"{following:%Y-%m}")
    assert {day.planned for week in month.weeks for day in week if day.date.month == following.month} == {1}
