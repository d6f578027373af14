"""Which figures go into which chart."""

from collections.abc import Sequence
from datetime import datetime

from django.urls import reverse

from usage.fleet import ServerLoad
from usage.rotation_cost import Measurement
from usage.traffic import Event, Traffic
from web.charts import COUNT, SECONDS, SHARE, Chart, Limit, Line, Mark
from web.templatetags.display import words
from web.times import stamp

Series = dict[str, list[float | None]]


def traffic_charts(traffic: Traffic) -> list[Chart]:
    times, series, marks = traffic.times, traffic.series, _marks(traffic.events)
    requests = _lines(
        series, requests="All", client_errors="Caller errors", server_errors="Server errors", throttled="Throttled"
    )
    tokens = _lines(series, prompt_tokens="Prompt", cached_tokens="Of which cached", completion_tokens="Completion")
    charts = [
        Chart("Requests", COUNT, times, requests, "a minute", marks=marks),
        Chart("Tokens", COUNT, times, tokens, "a minute", marks=marks),
        _hit_share(times, series, marks),
        _first_token(times, series, marks, traffic.objective_ms),
    ]
    if any(value is not None for value in series["wait_p95"]):
        waits = _lines(series, wait_median="Median", wait_p95="95th percentile")
        charts.append(Chart("Time waiting", SECONDS, times, waits, "for a place on the server", marks=marks))
    return charts


def request_chart(traffic: Traffic) -> Chart:
    lines = _lines(traffic.series, requests="All")
    rotations = _marks([event for event in traffic.events if event.is_rotation])
    return Chart("Requests", COUNT, traffic.times, lines, "a minute", marks=rotations)


def recovery_charts(measured: Measurement, objective_ms: int | None) -> list[Chart]:
    times, series, marks = measured.times, measured.series, [Mark(measured.at, "Rotation", major=True)]
    return [_hit_share(times, series, marks), _first_token(times, series, marks, objective_ms)]


def server_charts(load: ServerLoad, times: list[datetime]) -> list[Chart]:
    return [
        Chart("KV cache use", SHARE, times, _lines(load.series, kv_cache_use="Peak")),
        Chart("Queue", COUNT, times, _lines(load.series, waiting="Waiting", running="Running"), "mean requests"),
        Chart("Prefix hit rate", SHARE, times, _lines(load.series, prefix_hit_rate="Of prompt tokens")),
    ]


def _hit_share(times: list[datetime], series: Series, marks: Sequence[Mark]) -> Chart:
    empty = "No prompts" if 0 in series["prompt_tokens"] else "No data"
    lines = _lines(series, hit_share="Served from the cache")
    return Chart("Cache hit share", SHARE, times, lines, "of prompt tokens", marks=marks, empty=empty)


def _first_token(times: list[datetime], series: Series, marks: Sequence[Mark], objective_ms: int | None) -> Chart:
    empty = "No data" if set(series["requests"]) == {None} else "No streamed requests"
    lines = _lines(series, first_token_median="Median", first_token_p95="95th percentile")  # noqa: S106
    objective = Limit("Objective", objective_ms / 1000) if objective_ms else None
    return Chart("Time to first token", SECONDS, times, lines, limit=objective, marks=marks, empty=empty)


def _lines(series: Series, **labels: str) -> list[Line]:
    return [Line(label, series[name]) for name, label in labels.items()]


def _marks(events: Sequence[Event]) -> list[Mark]:
    return [
        Mark(
            event.at,
            "Rotation" if event.is_rotation else "Config change",
            f"{words(event.action).capitalize()}, {stamp(event.at)}",
            reverse("audit:change", args=[event.change]),
            major=event.is_rotation,
        )
        for event in events
    ]
