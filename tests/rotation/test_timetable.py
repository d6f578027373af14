from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rotation.timetable import DAY, Timetable, TimetableError, Window, forecast

BERLIN = ZoneInfo("Europe/Berlin")
HOUR = timedelta(hours=1)
ALL_DAYS = frozenset(range(7))


def berlin(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).astimezone(UTC)


def table(max_age=90, **rule):
    return Timetable(BERLIN, max_age * DAY, **rule)


def runs(timetable, born, now=None, count=3, **options):
    found = forecast([timetable], born=berlin(born), now=berlin(now or born), runs=count, **options)
    return [f"{run.at.astimezone(BERLIN):%m-%d %H:%M%z}" for run in found]


def test_a_time_that_the_clocks_skip_runs_at_the_end_of_the_gap():
    found = runs(table(cron="30 2 * * *"), "2027-03-26 12:00")
    assert found == ["03-27 02:30+0100", "03-28 03:00+0200", "03-29 02:30+0200"]


def test_a_time_that_occurs_twice_runs_once():
    found = runs(table(cron="30 2 * * *"), "2027-10-30 12:00", count=2)
    assert found == ["10-31 02:30+0200", "11-01 02:30+0100"]


def test_an_interval_keeps_its_time_of_day_across_a_change_of_the_clocks():
    assert runs(table(every_days=7), "2027-03-24 09:00", count=1) == ["03-31 09:00+0200"]


def test_a_window_that_the_clocks_skip_still_opens():
    sundays = Window(frozenset({6}), time(2), HOUR)
    assert runs(table(every_days=7, window=sundays), "2027-03-21 02:10", count=1) == ["03-28 03:00+0200"]


def test_a_late_run_in_an_overnight_window_does_not_slip_a_week():
    sunday_nights = Window(frozenset({6}), time(22), 4 * HOUR)
    assert runs(table(every_days=7, window=sunday_nights), "2027-01-04 01:59", count=1) == ["01-10 22:00+0100"]


def test_runs_missed_in_downtime_become_one():
    found = runs(table(cron="0 3 * * *"), "2027-01-01 03:00", now="2027-01-20 12:00", count=2)
    assert found == ["01-20 12:00+0100", "01-21 03:00+0100"]


def test_a_freeze_defers_a_run_to_the_first_window_after_it():
    frozen = table(every_days=7, window=Window(ALL_DAYS, time(2), HOUR), freezes=[span("01-05", "01-12 09:00")])
    assert runs(frozen, "2027-01-01 02:00", count=1) == ["01-13 02:00+0100"]


def test_a_run_goes_before_a_freeze_that_would_make_the_salt_too_old():
    frozen = table(30, every_days=21, freezes=[span("01-15", "02-10")])
    assert runs(frozen, "2027-01-01 09:00", count=2) == ["01-14 09:00+0100", "02-10 00:00+0100"]


def test_a_one_off_date_ignores_the_window_and_restarts_the_interval():
    nights = table(every_days=10, window=Window(ALL_DAYS, time(2), HOUR))
    found = runs(nights, "2027-01-01 02:00", count=2, one_offs=[berlin("2027-01-05 15:00")])
    assert found == ["01-05 15:00+0100", "01-15 02:00+0100"]


def test_a_new_cron_rule_owes_nothing_for_the_time_before_it():
    recent = table(cron="0 3 * * SUN", since=berlin("2027-01-20 12:00"))
    assert runs(recent, "2027-01-01 09:00", now="2027-01-20 12:00", count=1) == ["01-24 03:00+0100"]


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        ({"cron": "0 0 31 2 *"}, "never fires: no date"),
        ({"cron": "0 12 * * *", "window": Window(ALL_DAYS, time(2), HOUR)}, "never fires: none of its times"),
        ({"cron": "0 2 * * MON", "window": Window(frozenset({6}), time(2), HOUR)}, "never fires: none of its times"),
        ({"cron": "0 0 1 1 *"}, "365 days between runs|366 days between runs"),
        ({"cron": "* * * 1 *"}, "days between runs"),
        ({"every_days": 90}, "before it is 90 days old"),
        ({"cron": "0 25 * * *"}, "Bad hour"),
        ({"cron": "@daily"}, "five fields"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_with_the_reason(rule, why):
    with pytest.raises(TimetableError, match=why):
        table(**rule).check(berlin("2027-01-10 12:00"))


def span(start, end):
    return berlin(f"2027-{start}"), berlin(f"2027-{end}")


ZONES = st.sampled_from(["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "America/New_York"])
MOMENTS = st.datetimes(datetime(2027, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001
WINDOWS = st.builds(
    Window,
    st.frozensets(st.integers(0, 6), min_size=1),
    st.builds(time, st.integers(0, 23), st.sampled_from([0, 30])),
    st.integers(1, 48).map(lambda halves: halves * HOUR / 2),
)
FREEZES = st.lists(
    st.tuples(MOMENTS, st.integers(1, 40)).map(lambda pair: (pair[0], pair[0] + pair[1] * DAY)), max_size=3
)
RULES = st.fixed_dictionaries({"every_days": st.integers(1, 25)}) | st.fixed_dictionaries(
    {
        "cron": st.builds(
            "{} {} * * {}".format, st.sampled_from([0, 30, "*/20"]), st.integers(0, 23), st.sampled_from("*05")
        )
    }
)


@settings(max_examples=50)
@given(ZONES, RULES, st.none() | WINDOWS, FREEZES, MOMENTS, st.integers(0, 100))
def test_runs_rise_and_keep_to_windows_and_freezes(zone, rule, window, freezes, born, days_down):
    timetable = Timetable(ZoneInfo(zone), 40 * DAY, window=window, freezes=freezes, **rule)
    now = born + days_down * DAY
    found = [run.at for run in forecast([timetable], born=born, now=now)]
    assert found[0] >= now
    assert all(earlier < later for earlier, later in pairwise(found))
    for at in found:
        assert not any(start <= at < end for start, end in freezes)
        if window:
            wall = at.astimezone(timetable.zone).replace(tzinfo=None)
            opened = [datetime.combine(wall.date() - back * DAY, window.start) for back in range(3)]
            # The hour is for the night on which the clocks go forward.
            assert any(s.weekday() in window.days and s <= wall < s + window.length + HOUR for s in opened)


@pytest.mark.slow
@given(ZONES, RULES, st.none() | WINDOWS, MOMENTS)
def test_without_a_freeze_no_salt_outlives_its_maximum_age(zone, rule, window, born):
    timetable = Timetable(ZoneInfo(zone), 20 * DAY, window=window, **rule)
    found = [born, *(run.at for run in forecast([timetable], born=born, now=born))]
    assert max(later - earlier for earlier, later in pairwise(found)) <= 20 * DAY


@settings(max_examples=25)
@given(ZONES, st.integers(0, 3), st.sampled_from([0, 15, 30]))
def test_a_daily_rule_runs_once_on_each_day_of_the_year(zone, hour, minute):
    timetable, born = Timetable(ZoneInfo(zone), 30 * DAY, cron=f"{minute} {hour} * * *"), berlin("2027-01-01")
    days = [run.at.astimezone(timetable.zone).date() for run in forecast([timetable], born=born, now=born, runs=366)]
    assert {later - earlier for earlier, later in pairwise(days)} == {DAY}


@given(st.lists(st.text("0123456789*/,-#LWSUN²", min_size=1, max_size=4) | st.just("*"), min_size=4, max_size=6))
def test_any_cron_text_is_refused_or_has_runs(fields):
    timetable, now = table(730, cron=" ".join(fields)), berlin("2027-01-01")
    try:
        timetable.check(now)
    except TimetableError as error:
        assert str(error).endswith(".")  # noqa: PT017
    else:
        assert len(forecast([timetable], born=now, now=now)) == 5
