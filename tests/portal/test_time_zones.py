from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from audit.models import ChangeRecord
from rotation.models import Freeze
from tenants.actions.people import set_time_zone
from tenants.models import Person

YEAR = timezone.now().year + 1


def add_freeze(browser, starts_at, ends_at):
    return browser.post(
        "/rotations/freezes/new/", {"name": "Launch", "starts_at": starts_at, "ends_at": ends_at, "reason": "Busy"}
    )


def test_a_person_enters_and_reads_times_in_their_zone_and_nobody_else_does(cast):
    security = cast.browser(cast.security)
    reply = security.post("/me/time-zone/?next=/changes/", {"time_zone": "Asia/Tokyo"})
    assert reply["Location"] == "/changes/"

    assert "In Asia/Tokyo." in security.get("/rotations/freezes/new/").text
    add_freeze(security, f"{YEAR}-03-01T09:00", f"{YEAR}-03-02T09:00")

    assert Freeze.objects.get().starts_at == datetime(YEAR, 3, 1, tzinfo=UTC)
    assert f"{YEAR}-03-01 09:00 JST" in security.get("/rotations/schedules/").text
    assert f"{YEAR}-03-01 00:00 UTC" in cast.browser(cast.auditor).get("/rotations/schedules/").text
    api = cast.api(cast.security)
    api.force_login(cast.security)  # As in the API's own page, where the browser sends its session too.
    assert api.get("/api/v1/freezes/").json()["results"][0]["starts_at"] == f"{YEAR}-03-01T00:00:00Z"
    assert timezone.get_current_timezone_name() == "UTC"


def test_a_time_that_the_clocks_skip_is_refused(cast):
    set_time_zone(actor=cast.security, time_zone="Europe/Oslo")
    last_sunday = max(day for day in range(25, 32) if datetime(YEAR, 3, day, tzinfo=UTC).weekday() == 6)
    reply = add_freeze(cast.browser(cast.security), f"{YEAR}-03-{last_sunday}T02:30", f"{YEAR}-04-02T09:00")
    assert reply.status_code == 400
    assert "The clocks change then in Europe/Oslo" in reply.text


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Etc/GMT+12"])
def test_the_days_that_a_pack_starts_with_are_the_installations(cast, zone):
    """At any hour, one of these zones has another date than UTC."""
    set_time_zone(actor=cast.auditor, time_zone=zone)
    auditor, today = cast.browser(cast.auditor), timezone.now().date()
    assert auditor.get("/evidence/new/").context["form"]["until"].value() == today
    assert auditor.post("/evidence/new/", {"since": today, "until": today}).status_code == 302
    assert auditor.post("/evidence/new/", {"since": today, "until": today + timedelta(days=1)}).status_code == 400


def test_the_api_sets_a_zone_once_and_refuses_an_unknown_one(cast):
    api = cast.api(cast.member)
    for zone in ("Europe/Oslo", "Europe/Oslo", ""):
        assert api.post("/api/v1/me/time-zone/", {"time_zone": zone}).json()["time_zone"] == zone
    assert ChangeRecord.objects.filter(action="person.time_zone_set").count() == 2
    for zone in ("Oslo", "../UTC", "Europe"):
        assert "no such time zone" in api.post("/api/v1/me/time-zone/", {"time_zone": zone}).json()["time_zone"][0]


def test_a_zone_that_the_system_has_dropped_falls_back_to_the_installations(cast):
    Person.objects.filter(pk=cast.owner.pk).update(time_zone="Atlantis/Capital")
    assert "Times in UTC" in cast.browser(cast.owner).get("/").text


def test_saving_never_leads_to_another_site(cast):
    assert cast.browser(cast.owner).post("/me/time-zone/?next=//other.test/", {"time_zone": "UTC"})["Location"] == "/"
