from datetime import timedelta
from functools import partial

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.utils import timezone
from playwright.sync_api import expect

from rotation.models import Emergency

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def page_of(rig, page_as):
    return partial(page_as, bypass_csp=True)


def assert_accessible(page):
    assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []


def test_a_security_owner_schedules_an_owner_postpones_and_an_emergency_is_reviewed(rig, page_of):
    alpha, page = rig.tenant(), page_of(rig.cast.security)
    page.goto("/tenants/alpha/rotations/")
    page.get_by_role("link", name="Override").click()
    page.wait_for_load_state()
    page.get_by_label("Every so many days").fill("")
    page.get_by_label("Or by cron").fill("0 3 31 2 *")
    expect(page.locator("#preview")).to_contain_text("It never fires")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    page.get_by_label("Or by cron").fill("0 3 * * SUN")
    expect(page.locator("#preview li")).to_contain_text(["03:00 JST"] * 5)
    assert_accessible(page)
    page.get_by_label("Reason").fill("Weekly")
    page.get_by_role("button", name="Save schedule").click()
    expect(page.get_by_text("At “0 3 * * SUN” in Asia/Tokyo")).to_be_visible()

    owner, later = page_of(rig.cast.owner), timezone.now() + timedelta(days=20)
    owner.goto("/tenants/alpha/rotations/")
    owner.get_by_role("link", name="Postpone").click()
    owner.get_by_label("Not before").fill(f"{later:%Y-%m-%dT%H:%M}")
    owner.get_by_label("Reason").fill("A demonstration")
    owner.get_by_role("button", name="Postpone").click()
    expect(owner.get_by_text("Postponed", exact=True)).to_be_visible()
    assert rig.plan(alpha).run_at.date() == later.date()

    page.goto("/rotations/")
    assert_accessible(page)
    page.get_by_role("link", name="Declare an emergency").click()
    page.get_by_label("Everyone", exact=True).check()
    page.get_by_label("Reason").fill("A log held salts")
    page.get_by_label("Type to confirm").fill("yes")
    page.get_by_role("button", name="Replace salts now").click()
    expect(page.get_by_text("Type everyone exactly.")).to_be_visible()
    page.get_by_label("Type to confirm").fill("everyone")
    page.get_by_role("button", name="Replace salts now").click()
    expect(page.locator(".title .badge")).to_have_text("Rolling out")
    rig.settle()
    page.get_by_role("link", name="Write the review").click()
    page.get_by_label("What happened").fill("Nobody read the log")
    page.get_by_role("button", name="Sign review").click()
    expect(page.locator(".title .badge")).to_have_text("Reviewed")
    assert Emergency.objects.get().review == "Nobody read the log"
