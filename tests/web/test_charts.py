from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.template.loader import render_to_string
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from web.charts import COUNT, SECONDS, SHARE, Chart, Limit, Line, Mark
from web.charts.ticks import MAX_TIMES, number_ticks, time_ticks

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def chart_of(values, unit=COUNT, **options):
    times = [NOON + timedelta(minutes=minute) for minute in range(len(values))]
    return Chart("Requests", unit, times, [Line("Served", values)], **options)


def drawn(chart):
    return render_to_string("web/_chart.html", {"chart": chart})


@pytest.mark.parametrize(
    ("unit", "value", "text"),
    [
        (COUNT, 0, "0"),
        (COUNT, 0.33333, "0.333"),
        (COUNT, 100, "100"),
        (COUNT, 999.7, "1k"),
        (COUNT, 12_345, "12.3k"),
        (COUNT, 200_000_000, "200M"),
        (SECONDS, 0.0912, "91.2 ms"),
        (SECONDS, 0.9999, "1 s"),
        (SECONDS, 300, "300 s"),
        (SHARE, 0.8312, "83.1%"),
        (SHARE, 0.00001, "<0.1%"),
        (SHARE, None, "no data"),
    ],
)
def test_values_are_written_short_with_their_unit(unit, value, text):
    assert unit(value) == text


def test_missing_value_breaks_the_line_and_zero_does_not():
    (trace,) = chart_of([4, 0, None, 2, None]).traces
    assert (trace.path, trace.dots, trace.latest) == ("M0 0L25 100", [("75", "50")], "no data")


def test_chart_without_values_says_so_and_one_of_zeros_is_drawn():
    assert ">No data<" in drawn(chart_of([None, None]))
    assert 'd="M0 100L100 100"' in drawn(chart_of([0, 0]))


def test_axis_reaches_a_limit_above_every_value():
    chart = chart_of([0.02, 0.03], SECONDS, limit=Limit("Objective", 0.5))
    assert [tick.label for tick in chart.y_ticks] == ["0", "200 ms", "400 ms", "600 ms"]


def test_marks_outside_the_span_are_left_out_and_their_text_stays_text():
    marks = [Mark(NOON + timedelta(minutes=1), "Rotation", "<b>why</b>"), Mark(NOON - timedelta(hours=1), "Earlier")]
    html = drawn(chart_of([1, 2, 3], marks=marks))
    assert "&lt;b&gt;why" in html
    assert "Earlier" not in html


def test_screen_reader_is_told_the_span_and_each_line():
    told = chart_of([1, 7, 3], caption="a minute").description
    assert told == "Requests a minute, from 12:00:00 UTC to 12:02:00 UTC. Served: last 3, highest 7."


def test_x_axis_can_hold_numbers():
    chart = Chart("Faster than", SHARE, [0.05, 0.2, 0.95], [Line("Hits", [0, 1, 1])], x_unit=SECONDS)
    assert [tick.label for tick in chart.x_ticks] == ["250 ms", "500 ms", "750 ms"]


@given(st.floats(1e-9, 1e15))
def test_value_axis_covers_the_highest_value_without_wasting_half_the_plot(highest):
    ticks = number_ticks(0, highest)
    assert ticks[0] == 0
    assert highest * (1 - 1e-6) <= ticks[-1] < highest * 2
    assert 3 <= len({COUNT(tick) for tick in ticks}) == len(ticks) <= 6


@given(
    st.datetimes(datetime(2026, 3, 1), datetime(2026, 11, 30), timezones=st.just(UTC)),  # noqa: DTZ001
    st.integers(60, 90 * 86_400),
    st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Los_Angeles"]),
)
def test_time_axis_has_a_few_rising_labels_within_the_span(start, seconds, zone):
    end = start + timedelta(seconds=seconds)
    with timezone.override(zone):
        ticks = [tick.timestamp() for tick, _ in time_ticks(start, end)]
    assert 1 <= len(ticks) <= MAX_TIMES + 1
    assert all(early <= late for early, late in pairwise([start.timestamp(), *ticks, end.timestamp()]))
