"""What a load test sends for each tenant. It reads a week of the ledger, so it is for the worker and not for a page."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import F, Prefetch, Q, Sum, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from gateway.contract import ROUTES
from gateway.routes import ROUTE_TABLE
from isolation.models import LoadTest, Workload
from tenants.models import ModelReplacement, ServedModel, Server, Status, Tenant
from usage.models import HourTotal

LOOKBACK = timedelta(days=7)
#: For a tenant that is too new to have any usage.
ASSUMED = {"rpm": 10, "prompt_tokens": 500, "output_tokens": 100}
#: Further tenants are added up into one more.
MAX_WORKLOADS = 40
#: What one worker can send and still time, in requests and in tokens of prompt and output.
MAX_RPM, MAX_TPM = 6000, 30_000_000
#: An hour that has only just begun says little of a rate.
_LEAST_MINUTES = 10

#: By each model whose traffic counts, the tested one that gets it.
Successors = dict[ServedModel, ServedModel]


class LoadLimitExceeded(Exception):
    """The plan is over a bound. The message says what would fit."""


def usable_models(server: Server) -> list[ServedModel]:
    """Those with an open route come first."""
    return sorted(filter(_route_of, server.served_models.filter(offered=True)), key=lambda model: not model.open_routes)


def _route_of(model: ServedModel) -> str:
    """Empty for a model that takes only audio."""
    return next((route for route in model.open_routes or model.server.routes if route in ROUTES), "")


def room_in(model: ServedModel) -> int | None:
    """For a prompt and its output. The rest of the context is for a chat template and for words that split."""
    return model.max_tokens * 9 // 10 if model.max_tokens else None


def plan(test: LoadTest) -> list[Workload]:
    """Unsaved, and heaviest first. Raises `LoadLimitExceeded`."""
    models, entered = usable_models(test.server), {entry["name"]: entry for entry in test.entered}
    successors = _successors(models)
    ledger = _ledger(successors)
    busiest, favourites = _busiest_hours(ledger), _requests_by_model(ledger, successors)
    workloads = []
    for tenant in _tenants(successors, list(entered)):
        allowed = {successors[model] for model in tenant.allowlist.all()}
        own = [model for model in models if model in allowed] or models
        model = max(own, key=lambda model: favourites[tenant.slug, model])
        if entry := entered.pop(tenant.slug, None):
            workloads.append(_entered(test, entry, models, model, tenant))
        elif tenant.slug in busiest:
            workloads.append(_workload(test, Workload.Source.LEDGER, model, tenant, **busiest[tenant.slug]))
        elif tenant.live_at is None or tenant.live_at > timezone.now() - LOOKBACK:
            workloads.append(_workload(test, Workload.Source.ASSUMED, model, tenant, **ASSUMED))
    workloads += [_entered(test, entry, models, models[0], None) for entry in entered.values()]
    workloads = workloads or [_workload(test, Workload.Source.ASSUMED, models[0], None, name="A new tenant", **ASSUMED)]
    _require_within_bounds(test, workloads)
    workloads.sort(key=lambda workload: (workload.source != Workload.Source.ENTERED, -workload.tokens_a_second))
    if len(workloads) > MAX_WORKLOADS + 1:
        workloads[MAX_WORKLOADS:] = [_combined(workloads[MAX_WORKLOADS:])]
    return sorted(workloads, key=lambda workload: -workload.tokens_a_second)


def _successors(models: list[ServedModel]) -> Successors:
    """Each of these models stands for itself, and for those that it has replaced or is asked to replace."""
    replacing = ModelReplacement.objects.filter(successor__in=models).select_related("model__server", "successor")
    current = replacing.filter(Q(closed_at=None) | Q(model__replaced_by=F("successor")))
    return {model: model for model in models} | {each.model: each.successor for each in current}


def _tenants(successors: Successors, named: list[str]) -> list[Tenant]:
    statuses = [Status.PROVISIONING, Status.VERIFYING, Status.LIVE]
    using = Tenant.objects.filter(status__in=statuses, allowlist__in=list(successors))
    tenants = Tenant.objects.filter(Q(pk__in=using.values("pk")) | Q(slug__in=named))
    allowed = ServedModel.objects.filter(pk__in=[model.pk for model in successors])
    return list(tenants.prefetch_related(Prefetch("allowlist", allowed)))


def _ledger(successors: Successors) -> Any:
    """Without a tenant's use of a model that it has lost, which would be sent to another kind of model."""
    counted = Q()
    for model, successor in successors.items():
        same = [other for other in successors if successors[other] == successor]
        holders = Tenant.objects.filter(allowlist__in=same).values("slug")
        counted |= Q(server=model.server.name, model=model.name, tenant__in=holders)
    return HourTotal.objects.filter(counted, hour__gte=timezone.now() - LOOKBACK, requests__gt=0)


def _busiest_hours(ledger: Any) -> dict[str, dict[str, Any]]:
    """By slug: the rate and the mean lengths of the hour in which most tokens were computed for the tenant."""
    sums = {"count": Sum("requests"), "prompt": Sum("prompt_tokens"), "cached": Sum("cached_tokens")}
    hours = ledger.values("tenant", "hour").annotate(**sums, output=Sum("completion_tokens"))
    rank = Window(RowNumber(), partition_by="tenant", order_by=(F("prompt") - F("cached") + F("output")).desc())
    found = {}
    for hour in hours.annotate(rank=rank).filter(rank=1):
        minutes = min(max((timezone.now() - hour["hour"]).total_seconds() / 60, _LEAST_MINUTES), 60)
        lengths = {f"{part}_tokens": round(hour[part] / hour["count"]) for part in ("prompt", "cached", "output")}
        found[hour["tenant"]] = {"rpm": hour["count"] / minutes, **lengths}
    return found


def _requests_by_model(ledger: Any, successors: Successors) -> Counter[tuple[str, ServedModel]]:
    named = {(model.server.name, model.name): successor for model, successor in successors.items()}
    totals: Counter[tuple[str, ServedModel]] = Counter()
    for tenant, server, model, count in ledger.values_list("tenant", "server", "model").annotate(Sum("requests")):
        totals[tenant, named[server, model]] += count
    return totals


def _entered(
    test: LoadTest, entry: dict[str, Any], models: list[ServedModel], usual: ServedModel, tenant: Tenant | None
) -> Workload:
    model = next((model for model in models if model.name == entry.get("model")), usual)
    given = {name: value for name, value in entry.items() if value is not None and name != "model"}
    return _workload(test, Workload.Source.ENTERED, model, tenant, **given)


def _workload(test: LoadTest, source: str, model: ServedModel, tenant: Tenant | None, **figures: Any) -> Workload:
    route = _route_of(model)
    if tenant:
        terms = {"objective_ms": tenant.latency_objective_ms, "concurrency": tenant.concurrency}
        figures = {"name": tenant.slug, "weight": tenant.weight or 1, **terms, **figures}
    workload = Workload(test=test, tenant=tenant, source=source, model=model.name, route=route, **figures)
    workload.output_tokens = max(workload.output_tokens, 1) if ROUTE_TABLE[route].output_caps else 0
    if (room := room_in(model)) and (length := workload.prompt_tokens + workload.output_tokens) > room:
        workload.prompt_tokens = workload.prompt_tokens * room // length
        workload.output_tokens = min(workload.output_tokens, room - workload.prompt_tokens)
    workload.prompt_tokens = max(workload.prompt_tokens, 1)
    workload.cached_tokens = min(workload.cached_tokens, workload.prompt_tokens - 1)
    wanted, length = workload.rpm * float(test.factor), workload.prompt_tokens + workload.output_tokens
    allowed = [tenant.rpm, tenant.tpm and tenant.tpm / length] if tenant else []
    workload.rpm = min([wanted, *filter(None, allowed)])
    workload.limited = workload.rpm < wanted
    return workload


def _combined(workloads: Sequence[Workload]) -> Workload:
    """It is held to the strictest of their objectives."""
    rpm, first = sum(workload.rpm for workload in workloads), workloads[0]
    lengths = {
        name: round(sum(getattr(workload, name) * workload.rpm for workload in workloads) / rpm)
        for name in ("prompt_tokens", "cached_tokens", "output_tokens")
    }
    return Workload(
        test=first.test,
        name=f"{len(workloads):,} other tenants",
        source=Workload.Source.COMBINED,
        model=first.model,
        route=first.route,
        rpm=rpm,
        objective_ms=min(filter(None, (workload.objective_ms for workload in workloads)), default=None),
        weight=sum(workload.weight for workload in workloads),
        **lengths,
    )


def _require_within_bounds(test: LoadTest, workloads: Sequence[Workload]) -> None:
    rpm = sum(workload.rpm for workload in workloads)
    tpm = sum(workload.rpm * (workload.prompt_tokens + workload.output_tokens) for workload in workloads)
    if (excess := max(rpm / MAX_RPM, tpm / MAX_TPM)) > 1:
        raise LoadLimitExceeded(
            f"Nothing was sent: it comes to {rpm:,.0f} requests and {tpm:,.0f} tokens a minute, and a load test sends "
            f"at most {MAX_RPM:,} and {MAX_TPM:,}. Try a factor below {float(test.factor) / excess:.2g}."
        )
