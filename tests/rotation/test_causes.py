"""A job's change records are folded under the change that they followed from."""

import pytest

from audit.models import ChangeRecord
from rotation.actions.requests import rotate
from tenants.actions.lifecycle import offboard_tenant

pytestmark = pytest.mark.slow

STEPS = ["rotation.stored", "rotation.published", "rotation.live", "rotation.completed"]


def folded(browser, query=""):
    rows = browser.get(f"/changes/{query}").context["rows"]
    return [
        (change.action, change.tenant, [step.action for step in steps.shown] if steps else [])
        for change, _, steps, _ in rows
    ]


def test_changes_open_on_what_people_did_with_the_steps_that_followed(rig):
    cast = rig.cast
    alpha, _ = rig.tenant("alpha"), rig.tenant("bravo")
    rotate(alpha, **rig.signed)
    rig.tick()
    offboard_tenant(alpha, **rig.signed)
    rig.tick()
    auditor = cast.browser(cast.auditor)

    rows = folded(auditor)

    steps = {(action, tenant): steps for action, tenant, steps in rows}
    assert steps["rotation.requested", "alpha"] == STEPS
    assert steps["tenant.offboarded", "alpha"] == ["salt.destroyed"]
    for slug in ("alpha", "bravo"):
        assert sorted(steps["tenant.approved", slug]) == sorted(["rotation.requested", *STEPS, "tenant.provisioned"])
    assert all(change.is_by_a_person for change in auditor.get("/changes/").context["page"].rows)
    both = rows + folded(auditor, "?by=saltern")
    assert sum(1 + len(steps) for _, _, steps in both) == ChangeRecord.objects.count()

    step = ChangeRecord.objects.get(action="salt.destroyed")
    assert "Tenant offboarded: alpha" in auditor.get(step.get_absolute_url()).text
    listed = cast.api(cast.auditor).get("/api/v1/changes/", {"cause": step.cause}).json()["results"]
    assert [(row["number"], row["cause"]) for row in listed] == [(step.number, step.cause)]


def test_a_scheduled_rotation_is_not_put_down_to_a_person(rig):
    alpha = rig.tenant()
    rig.clock.go_to(rig.plan(alpha).run_at)
    rig.tick()
    assert folded(rig.cast.browser(rig.cast.owner), "?by=saltern")[0] == ("rotation.requested", "alpha", STEPS)


def test_a_partner_sees_every_step_of_theirs_but_not_a_cause_that_is_anothers(rig):
    alpha, _ = rig.pair()
    rig.cast.api(rig.cast.security).post(f"/api/v1/tenants/{alpha.slug}/offboard/", {"reason": "Done"})
    rig.tick()
    partner = rig.cast.browser(rig.cast.outsider)

    step = ChangeRecord.objects.get(action="tenant.partners_changed", tenant="bravo")
    assert step.cause == ChangeRecord.objects.get(action="tenant.offboarded").number
    assert "Caused by" not in partner.get(step.get_absolute_url()).text
    both = folded(partner) + folded(partner, "?by=saltern")
    assert sum(1 + len(steps) for _, _, steps in both) == ChangeRecord.objects.filter(tenant="bravo").count()
