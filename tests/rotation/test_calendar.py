import re

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from icalendar import Calendar

from rotation.icalendar import escaped, folded
from rotation.queries.calendar import month_for
from rotation.timetable import DAY


@given(st.text(st.characters(codec="utf-8"), max_size=300))
def test_any_text_stays_one_property_of_short_lines(text):
    line = f"SUMMARY:{escaped(text)}"
    written = folded(line)
    assert all(len(part.encode()) <= 75 for part in written.split("\r\n"))
    assert written.replace("\r\n ", "") == f"{line}\r\n"
    assert not re.search(r"[\r\n;,]", re.sub(r"\\.", "", line))


@pytest.mark.slow
def test_the_export_and_the_month_hold_the_viewers_own_runs_and_freezes(rig):
    alpha = rig.tenant(name="Research, and; more")
    rig.tenant("bravo", owner=rig.cast.outsider.email)
    freeze = rig.freeze(timezone.now() + DAY, timezone.now() + 2 * DAY)
    run_at = rig.plan(alpha).run_at

    text = rig.cast.browser(rig.cast.owner).get("/rotations/calendar.ics").getvalue().decode()
    titles = [r"Salt rotation: Research\, and\; more"] * 5 + ["Change freeze: Launch"]
    assert re.findall(r"SUMMARY:(.*)\r", text) == titles
    assert f"DTSTART:{run_at:%Y%m%dT%H%M%SZ}" in text
    assert len(set(re.findall(r"UID:.*", text))) == 6

    events = Calendar.from_ical(text).events
    assert events[0].summary == "Salt rotation: Research, and; more"
    assert (events[-1].start, bool(events[-1].stamp)) == (freeze.starts_at.replace(microsecond=0), True)

    def day(viewer, moment):
        weeks = month_for(viewer, f"{moment:%Y-%m}").weeks
        return next(day for week in weeks for day in week if day.date == moment.date())

    assert (day(rig.cast.owner, run_at).planned, day(rig.cast.auditor, run_at).planned) == (1, 2)
    assert day(rig.cast.owner, freeze.starts_at).freezes == [freeze]


@pytest.mark.parametrize("query", ["month=9999-12", "month=x", "month=2027-W05", "day=9999-12-31", "status=%00"])
def test_an_odd_query_still_gives_the_page(cast, query):
    assert cast.browser(cast.auditor).get(f"/rotations/?{query}").status_code == 200
