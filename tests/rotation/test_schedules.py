from datetime import time, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.errors import Conflict
from audit.models import ChangeRecord
from notices.models import Notice
from rotation import actions, attention, planner, reconciler
from rotation.actions import schedules
from rotation.models import Rotation, Schedule
from rotation.queries.schedules import schedule_at
from rotation.timetable import DAY
from tenants.actions.lifecycle import offboard_tenant
from tenants.actions.policy import change_rule
from tenants.actions.requests import change_tenant

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)
NIGHTS = {"window_start": time(2), "window_end": time(3)}


def wait(rig, tenant):
    """How long after the salt's birth its next run is."""
    plan = rig.plan(tenant)
    return plan.run_at - plan.salt.switched_at


def test_a_tenant_rotates_by_its_sensitivity_with_notice_before_and_after(rig):
    alpha = rig.tenant(sensitivity="confidential")
    assert wait(rig, alpha) == 75 * DAY
    rig.clock.skip(days=71)
    rig.tick()
    assert not Notice.objects.filter(topic__startswith="rotation")

    rig.clock.skip(days=2)
    rig.tick()
    ahead = Notice.objects.get(topic="rotation.ahead")
    assert "cache goes cold" in ahead.body
    assert [delivery.person for delivery in ahead.deliveries.all()] == [rig.cast.owner]
    assert [item.title for item in attention.waiting_for(rig.cast.owner)] == ["The salt of Alpha rotates soon"]
    assert rig.routine(alpha) == []

    rig.clock.skip(days=2)
    rig.tick()
    (rotation,) = rig.routine(alpha)
    assert (rotation.status, rotation.owner) == ("completed", rig.cast.security)
    assert Notice.objects.get(topic="rotation.live").url == rotation.get_absolute_url()
    assert wait(rig, alpha) == 75 * DAY


def test_after_downtime_a_missed_run_happens_once_and_in_its_window(rig):
    alpha = rig.tenant()
    rig.schedule("tenant", "alpha", cron="30 2 * * *", **NIGHTS)
    rig.clock.go_to(timezone.now().replace(hour=12, minute=0) + 20 * DAY)
    rig.tick()
    assert rig.routine(alpha) == []
    rig.clock.skip(hours=14, minutes=40)
    rig.tick()
    rig.tick()
    assert len(rig.routine(alpha)) == 1


def test_tenants_of_one_server_go_cold_one_at_a_time(rig, settings):
    settings.ROTATION_STAGGER_SECONDS = 600
    rig.cast.add_server("other", models=["elsewhere"])
    rig.tenant("alpha"), rig.tenant("bravo"), rig.tenant("apart", models=["elsewhere"])
    rig.clock.skip(days=151)
    rotated = Rotation.objects.filter(kind="routine").order_by("tenants__slug").values_list("tenants__slug", flat=True)
    rig.tick()
    rig.tick()
    assert list(rotated.all()) == ["alpha", "apart"]
    rig.clock.skip(seconds=601)
    rig.tick()
    assert list(rotated.all()) == ["alpha", "apart", "bravo"]


def test_a_tenants_schedule_comes_before_its_groups_and_outlasts_its_salt(rig):
    alpha, bravo = rig.pair()
    rig.schedule("group", "pair", every_days=20)
    assert wait(rig, alpha) == 20 * DAY
    rig.schedule("tenant", "alpha", every_days=10)
    assert wait(rig, bravo) == 10 * DAY

    shared = alpha.salt_id
    offboard_tenant(bravo, **rig.signed)
    rig.tick()
    assert rig.plan(alpha).salt_id != shared
    assert wait(rig, alpha) == 10 * DAY
    schedules.remove_schedule(schedule_at("tenant", "alpha"), **rig.signed)
    assert wait(rig, alpha) == 20 * DAY


def test_a_new_sensitivity_brings_its_schedule_and_its_maximum_age(rig):
    alpha = rig.tenant(sensitivity="confidential")
    change_tenant(alpha, actor=rig.cast.operator, reason="Less is stored", sensitivity="public")
    rig.cast.sign(alpha)
    rig.tick()
    assert wait(rig, alpha) == 330 * DAY

    rig.schedule("tenant", "alpha", every_days=300)
    change_tenant(alpha, actor=rig.cast.operator, reason="More is stored", sensitivity="confidential")
    rig.tick()
    assert wait(rig, alpha) == 89 * DAY


@pytest.mark.parametrize(
    ("rule", "field", "why"),
    [
        ({}, "every_days", "either"),
        ({"every_days": 5, "cron": "0 3 * * *"}, "every_days", "either"),
        ({"every_days": 10**30}, "every_days", "730"),
        ({"every_days": 5, "time_zone": "Mars/Olympus"}, "time_zone", "no such time zone"),
        ({"every_days": 5, "window_start": "02:00"}, "window_end", "both"),
        ({"every_days": 5, "window_start": "02:00", "window_end": "02:00"}, "window_end", "never fires"),
        ({"every_days": 5, "max_age_days": 400}, "max_age_days", "allows 180 days"),
        ({"cron": "0 0 30 2 *"}, "cron", "never fires"),
    ],
)
def test_a_bad_schedule_is_refused_by_field(cast, rule, field, why):
    cast.tenant()
    reply = cast.api(cast.security).put("/api/v1/schedules/tenant/alpha/", {"reason": "Try", **rule})
    assert reply.status_code == 400
    assert why in reply.json()[field][0]
    assert not Schedule.objects.exists()


def test_the_preview_is_what_gets_planned(rig):
    rig.tenant()
    api, rule = rig.cast.api(rig.cast.security), {"cron": "0 3 * * SUN", "time_zone": "Asia/Tokyo"}
    previewed = api.post("/api/v1/schedules/tenant/alpha/preview/", rule).json()["runs"]
    assert [run["at"][10:] for run in previewed] == ["T18:00:00Z"] * 5
    api.put("/api/v1/schedules/tenant/alpha/", {"reason": "Weekly", **rule})
    assert api.get("/api/v1/tenants/alpha/rotation-plan/").json()["runs"] == previewed


def test_an_owner_postpones_up_to_the_maximum_age_and_no_further(rig):
    alpha, asked = rig.tenant(), {"actor": rig.cast.owner, "reason": "A demonstration"}
    born = alpha.salt.switched_at
    for days, why in [(181, "maximum age"), (100, "when it is planned now"), (-1, "has passed")]:
        with pytest.raises(ValidationError, match=why):
            schedules.postpone(alpha, until=born + days * DAY, **asked)
    schedules.postpone(alpha, until=born + 170 * DAY, **asked)
    rig.clock.skip(days=169)
    rig.tick()
    assert rig.routine(alpha) == []
    rig.clock.skip(days=1)
    rig.tick()
    assert len(rig.routine(alpha)) == 1
    assert wait(rig, alpha) == 150 * DAY


def test_a_one_off_date_runs_once_for_whoever_asked(rig):
    alpha = rig.tenant()
    rig.schedule("tenant", "alpha", every_days=100, **NIGHTS)
    noon = timezone.now().replace(hour=12) + 5 * DAY
    schedules.add_one_off(alpha, at=noon, actor=rig.cast.security, reason="A contractor leaves")
    cancelled = schedules.add_one_off(alpha, at=noon + DAY, **rig.signed)
    schedules.cancel_one_off(cancelled, **rig.signed)
    for moment in (noon, noon + 2 * DAY):
        rig.clock.go_to(moment)
        rig.tick()
    assert [rotation.reason for rotation in rig.routine(alpha)] == ["A contractor leaves"]


def test_a_freeze_holds_routine_rotations_and_the_overdue_salt_is_reported_once(rig):
    alpha = rig.tenant()
    rig.clock.skip(days=149)
    freeze = rig.freeze(timezone.now() - HOUR, timezone.now() + 60 * DAY)
    with pytest.raises(Conflict, match="change freeze “Launch”"):
        actions.rotate(alpha, **rig.signed)
    with pytest.raises(ValidationError, match="change freeze"):
        schedules.add_one_off(alpha, at=timezone.now() + DAY, **rig.signed)
    rig.clock.skip(days=32)
    rig.tick()
    assert rig.routine(alpha) == []
    assert Notice.objects.filter(topic="rotation.overdue").count() == 1
    assert "The salt of Alpha is overdue" in [item.title for item in attention.waiting_for(rig.cast.owner)]
    overdue = rig.cast.api(rig.cast.owner).get("/api/v1/rotations/planned/?overdue=true").json()["results"]
    assert [run["tenants"] for run in overdue] == [["alpha"]]

    schedules.lift_freeze(freeze, **rig.signed)
    rig.tick()
    assert not rig.plan(alpha).is_overdue


@pytest.mark.parametrize("until", ["the freeze ends", "the sensitivity rises"])
def test_a_scheduled_rotation_that_vault_delayed_into_a_freeze_waits(rig, until):
    alpha = rig.tenant()
    old = alpha.salt.path
    rig.clock.skip(days=150)
    planner.follow_schedules()
    rig.freeze(timezone.now(), timezone.now() + DAY, tenant=alpha)
    reconciler.reconcile()
    assert (rig.routine(alpha)[0].is_held, rig.published(alpha).path) == (True, old)
    if until == "the freeze ends":
        rig.clock.skip(days=1)
    else:
        change_tenant(alpha, actor=rig.cast.operator, reason="More is stored", sensitivity="confidential")
        rig.clock.skip(minutes=1)
    rig.settle()
    assert rig.published(alpha).path != old


def test_a_partner_learns_neither_reasons_nor_who_postponed(rig):
    alpha, _ = rig.pair()
    cast, secret = rig.cast, "zanzibar"
    schedules.postpone(alpha, actor=cast.owner, reason=secret, until=timezone.now() + 160 * DAY)
    for emergency in (False, True):
        actions.rotate(alpha, actor=cast.security, reason=secret, emergency=emergency)
        rig.tick()
    schedules.add_one_off(alpha, actor=cast.security, reason=secret, at=timezone.now() + HOUR)
    rig.clock.skip(hours=1)
    rig.tick()
    change_rule("confidential", needs_dedicated=False, may_share=True, **rig.signed)
    change_tenant(alpha, actor=cast.operator, reason=secret, sensitivity="confidential")
    rig.tick()

    def seen_by(person, slug):
        paths = ("rotations/", "changes/", f"tenants/{slug}/rotation-plan/")
        api, browser = cast.api(person), cast.browser(person)
        pages = [browser.get(each.get_absolute_url()).text for each in Rotation.objects.filter(tenants__slug=slug)]
        notices = [notice.body for notice in Notice.objects.filter(tenant__slug=slug)]
        return " ".join([*(api.get(f"/api/v1/{path}").text for path in paths), *pages, *notices])

    assert secret in seen_by(cast.owner, "alpha")
    theirs = seen_by(cast.outsider, "bravo")
    assert [word for word in (secret, "confidential", cast.owner.email) if word in theirs] == []
    assert ChangeRecord.objects.filter(tenant="bravo", action="rotation.postponed").exists()
