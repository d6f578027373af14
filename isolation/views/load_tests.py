import uuid
from typing import Any

from django.shortcuts import get_object_or_404
from django.urls import reverse

from audit.actors import can_see_all
from isolation.filters import LoadTestFilter
from isolation.load import measuring
from isolation.load.judging import Remedy
from isolation.models import LoadTest, Workload
from tenants.permissions import can_administer, can_operate
from web.charts import COUNT, SECONDS, Chart, Limit, Line
from web.paging import page_of
from web.views import page_view

#: The tenants whose charts are shown before one is chosen.
CHARTED = 4
_WORST_FIRST = [*Workload.Verdict.values, ""]
_TONES = {"missed": "bad", "unclear": "warn", "met": "good"}


@page_view("isolation/load_tests.html", permission=can_see_all)
def load_tests(request: Any) -> dict[str, Any]:
    filters = LoadTestFilter(request.GET, LoadTest.objects.select_related("server"))
    return {"filters": filters.form, "page": page_of(filters.qs, request), "can_run": can_administer(request.user)}


@page_view("isolation/load_test.html", permission=can_see_all)
def load_test(request: Any, pk: uuid.UUID) -> dict[str, Any]:
    test = get_object_or_404(LoadTest.objects.select_related("server"), pk=pk)
    workloads = sorted(test.workloads.select_related("tenant"), key=lambda each: _WORST_FIRST.index(each.verdict))
    measured = [workload for workload in workloads if workload.measurements]
    charted = [each for each in measured if str(each.pk) == request.GET.get("charts")] or measured[:CHARTED]
    return {
        "test": test,
        "rows": [_row(workload) for workload in workloads],
        "recommendations": [each | _next_step(test, each, workloads, request.user) for each in test.recommendations],
        "overall": _overall_charts(test, workloads),
        "charted": [(workload, _charts(test, workload)) for workload in charted],
        "has_more_charts": len(charted) < len(measured),
        "can_run": can_administer(request.user),
    }


def _row(workload: Workload) -> dict[str, Any]:
    def figures(found: measuring.Measurement | None) -> dict[str, Any]:
        if found is None or not found.requests:
            return {}
        speed = found.reply_tokens_a_second if workload.output_tokens else None
        shown = {"wait": SECONDS(found.first_token_p95), "throughput": COUNT(found.tokens_a_second)}
        return shown | {"speed": speed and COUNT(speed), "measurement": found}

    return {
        "workload": workload,
        "rpm": COUNT(workload.rpm),
        "objective": workload.objective and SECONDS(workload.objective),
        "alone": figures(workload.alone),
        "together": figures(workload.together),
        "tone": _TONES.get(workload.verdict, "plain"),
    }


def _next_step(test: LoadTest, advice: dict[str, Any], workloads: list[Workload], viewer: Any) -> dict[str, str]:
    tenant = next((workload.tenant for workload in workloads if workload.name == advice["workload"]), None)
    if advice["kind"] == Remedy.CAPACITY and can_operate(viewer):
        return {"label": "Change settings", "url": reverse("tenants:change-server", args=[test.server.name])}
    return {"label": f"Open {tenant}", "url": tenant.get_absolute_url()} if tenant else {}


def _chart(test: LoadTest, title: str, unit: Any, lines: list[Line], **options: Any) -> Chart:
    return Chart(
        title, unit, measuring.times(test.seconds), lines, x_unit=SECONDS, x_title="Time since the start", **options
    )


def _overall_charts(test: LoadTest, workloads: list[Workload]) -> list[Chart]:
    if (at_once := test.at_once) is None:
        return []
    series = [found.throughput_series for workload in workloads if (found := workload.together)]
    total = [None if None in rates else sum(rates) for rates in zip(*series, strict=True)]
    capacity = Limit("Capacity", test.capacity * test.endpoints) if test.capacity else None
    lines = [Line("Open", at_once.open), Line("Being served", at_once.served)]
    return [
        _chart(test, "Requests at once", COUNT, lines, caption="the gap is the queue", limit=capacity),
        _chart(test, "Throughput", COUNT, [Line("All tenants", total)], caption="tokens a second"),
    ]


def _charts(test: LoadTest, workload: Workload) -> list[Chart]:
    phases = [(label, found) for label, found in (("Together", workload.together), ("Alone", workload.alone)) if found]
    objective = Limit("Objective", workload.objective) if workload.objective else None
    waits = [Line(label, found.first_token_series) for label, found in phases]
    rates = [Line(label, found.throughput_series) for label, found in phases]
    return [
        _chart(test, "Time to first token", SECONDS, waits, caption="95th percentile", limit=objective),
        _chart(test, "Throughput", COUNT, rates, caption="tokens a second"),
    ]
