import uuid
from bisect import bisect_right
from itertools import chain
from statistics import median
from typing import Any

from django.db.models import Count
from django.shortcuts import get_object_or_404

from audit.actors import can_see_all
from gateway.contract import Closure
from isolation.filters import ResultFilter, RunFilter
from isolation.probes.bodies import COMBINATIONS, shapes_of
from isolation.probes.findings import Check, Outcome
from isolation.probes.separation import in_words, odds
from isolation.queries import runs as queries
from tenants.permissions import can_administer
from web.charts import SECONDS, SHARE, Chart, Line
from web.paging import page_of
from web.views import page_view

_PROBES: dict[str, str] = {
    Check.CLIENT_SALT: "Repeat with a forged salt",
    Check.ROTATION: "Repeat after the rotation",
    Check.GROUP_SHARING: "A partner's copy",
    Check.REPLICA_SALTS: "Repeat through another replica",
}
_CHART_POINTS = 80


@page_view("isolation/runs.html", permission=can_see_all)
def runs(request: Any) -> dict[str, Any]:
    filters = RunFilter(request.GET, queries.runs_for(request.user))
    return {"filters": filters.form, "page": page_of(filters.qs, request), "can_run": can_administer(request.user)}


@page_view("isolation/run.html", permission=can_see_all)
def run(request: Any, pk: uuid.UUID) -> dict[str, Any]:
    found = get_object_or_404(queries.runs_for(request.user), pk=pk)
    results = queries.results_for(request.user).filter(run=found)
    counts = dict(results.order_by().values_list("outcome").annotate(Count("id")))
    filters = ResultFilter(request.GET, results.defer("evidence"))
    return {
        "run": found,
        "counts": [(outcome.value, counts.get(outcome, 0)) for outcome in Outcome],
        "filters": filters.form,
        "page": page_of(queries.worst_first(filters.qs), request, size=100),
        "comparisons": [] if found.is_running else queries.comparisons(found, request.GET.get("with", "")),
        "other_baselines": queries.runs_for(request.user).filter(baseline_of__isnull=False).exclude(pk=pk).distinct(),
        "miss_chance": odds(queries.miss_chance(found)),
        "is_baseline": found.baseline_of.exists(),
    }


@page_view("isolation/result.html")
def result(request: Any, pk: int) -> dict[str, Any]:
    found = get_object_or_404(queries.results_for(request.user), pk=pk)
    arms = {"cold": "A new prompt", "control": "Own repeat (control)"}
    arms["probe"] = _PROBES.get(found.kind, "Another tenant's copy")
    context: dict[str, Any] = {"result": found}
    context["readings"] = [(arms[arm], found.evidence[arm]) for arm in ("probe", "control") if arm in found.evidence]
    context["trials"] = [
        trial | {"shapes": in_words(shapes_of(trial["form"])), "odds": odds(trial["miss_chance"])}
        for trial in found.evidence.get("trials", [])
    ]
    closed, possible = found.evidence.get("closed_shapes", {}), chain(*COMBINATIONS.get(found.route, []))
    context["unsupported"] = in_words([shape for shape in possible if closed.get(shape) == Closure.UNSUPPORTED])
    if timing := found.evidence.get("timing"):
        arms["one_word"], measured = "A one-word prompt", timing["milliseconds"]
        samples = {label: sorted(measured[arm]) for arm, label in arms.items() if arm in measured}
        medians = [(label, len(values), median(values)) for label, values in samples.items()]
        context |= {"timing": timing, "chart": _distributions(samples), "medians": medians}
    return context


def _distributions(samples: dict[str, list[float]]) -> Chart:
    """Where the probe's curve lies on the control's, it hit. Where it lies on the new prompt's, it missed."""
    slowest = max(values[-1] for values in samples.values())
    steps = [slowest * (step / _CHART_POINTS) for step in range(_CHART_POINTS + 1)]
    lines = [Line(label, [bisect_right(ms, step) / len(ms) for step in steps]) for label, ms in samples.items()]
    seconds = [step / 1000 for step in steps]
    return Chart("Share of replies at least this fast", SHARE, seconds, lines, x_unit=SECONDS, x_title="Response time")
