"""Counts requests for Prometheus. A request adds to plain numbers; the series are built only when scraped."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway import series
from gateway.policy.register import Change, Register
from gateway.series import Outcome, Reason
from gateway.visit import Visit

#: `rate` misses the first increment of a series, so up to this many tenants have theirs at zero from the start.
#: Beyond that a tenant's appear with its first request, or idle tenants would fill every scrape.
ZEROED_TENANTS = 200


class _Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self.total += seconds

    def buckets(self) -> list[tuple[str, int]]:
        return list(zip([*map(str, self._bounds), "+Inf"], accumulate(self._counts), strict=True))


class _ModelCounts:
    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(Outcome, 0)
        self.prompt = self.cached = self.completion = 0
        self.first_token = _Histogram(series.BUCKETS)
        self.duration = _Histogram(series.DURATION_BUCKETS)


class _TenantCounts:
    def __init__(self) -> None:
        self.refusals = dict.fromkeys(Reason, 0)
        self.client_salts = self.one_token = 0
        self.models = {"": _ModelCounts()}


class Metrics(Collector):
    def __init__(self, register: Register) -> None:
        self._register = register
        self._tenants = {"": _TenantCounts()}
        self._gauges: list[tuple[str, str, float]] = []
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def follow(self, change: Change) -> None:
        for tenant in change.old_tenants:
            if tenant.slug not in self._register.tenants:
                self._tenants.pop(tenant.slug, None)
        for tenant in change.new_tenants:
            if tenant.slug in self._tenants or len(self._tenants) <= ZEROED_TENANTS:
                for model in ("", *tenant.models):
                    self._counts(tenant.slug, model)

    def count(self, visit: Visit, duration: float) -> None:
        caller = visit.caller
        if caller is None:
            if visit.reason:
                self._tenants[""].refusals[visit.reason] += 1
            return
        if caller.key.probe or caller.tenant.slug not in self._register.tenants:
            return
        tenant, model = self._counts(caller.tenant.slug, visit.model)
        if visit.reason:
            tenant.refusals[visit.reason] += 1
        if visit.route == "models":
            return
        tenant.client_salts += visit.sent_salt
        tenant.one_token += visit.call is not None and visit.call.one_token
        model.outcomes[visit.outcome] += 1
        if tokens := visit.tokens:
            model.prompt += tokens.prompt
            model.cached += tokens.cached
            model.completion += tokens.completion
        if visit.first_token is not None:
            model.first_token.observe(visit.first_token)
        if visit.outcome is Outcome.OK:
            model.duration.observe(duration)

    def page(self, gauges: list[tuple[str, str, float]]) -> Callable[[], bytes]:
        """Returns the slow part, which is safe to run in a thread. `gauges` are names, descriptions and values."""
        self._gauges = gauges
        return lambda: generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from (GaugeMetricFamily(*gauge) for gauge in self._gauges)
        # Copied first, because requests go on being counted meanwhile.
        tenants = list(self._tenants.copy().items())
        yield from _tenant_series(tenants)
        yield from _model_series(
            [
                ([slug, name], counts)
                for slug, tenant in tenants
                if slug
                for name, counts in tenant.models.copy().items()
            ]
        )

    def _counts(self, slug: str, model: str) -> tuple[_TenantCounts, _ModelCounts]:
        if (tenant := self._tenants.get(slug)) is None:
            tenant = self._tenants[slug] = _TenantCounts()
        if (counts := tenant.models.get(model)) is None:
            counts = tenant.models[model] = _ModelCounts()
        return tenant, counts


def _tenant_series(tenants: list[tuple[str, _TenantCounts]]) -> Iterator[Metric]:
    refusals = CounterMetricFamily(series.REFUSALS, "Requests that the gateway refused.", labels=["tenant", "reason"])
    salts = CounterMetricFamily(series.CLIENT_SALTS, "Requests that brought their own salt.", labels=["tenant"])
    one_token = CounterMetricFamily(series.ONE_TOKEN_REQUESTS, "Requests for a single token.", labels=["tenant"])
    for slug, counts in tenants:
        for reason, count in counts.refusals.items():
            refusals.add_metric([slug, reason.value], count)
        if slug:
            salts.add_metric([slug], counts.client_salts)
            one_token.add_metric([slug], counts.one_token)
    yield from (refusals, salts, one_token)


def _model_series(models: list[tuple[list[str], _ModelCounts]]) -> Iterator[Metric]:
    names = ["tenant", "model"]
    requests = CounterMetricFamily(series.REQUESTS, "Requests by how they ended.", labels=[*names, "outcome"])
    prompt = CounterMetricFamily(series.PROMPT_TOKENS, "Prompt tokens, cached or not.", labels=names)
    cached = CounterMetricFamily(series.CACHED_TOKENS, "Prompt tokens served from the cache.", labels=names)
    completion = CounterMetricFamily(series.COMPLETION_TOKENS, "Tokens generated.", labels=names)
    first_token = HistogramMetricFamily(series.FIRST_TOKEN_SECONDS, "Time to the first token.", labels=names)
    duration = HistogramMetricFamily(series.DURATION_SECONDS, "Time to the end of a successful reply.", labels=names)
    for labels, counts in models:
        has_model = bool(labels[1])
        for outcome, count in counts.outcomes.items():
            if has_model or count or outcome is Outcome.REFUSED:
                requests.add_metric([*labels, outcome.value], count)
        if has_model:
            prompt.add_metric(labels, counts.prompt)
            cached.add_metric(labels, counts.cached)
            completion.add_metric(labels, counts.completion)
            for family, histogram in ((first_token, counts.first_token), (duration, counts.duration)):
                family.add_metric(labels, histogram.buckets(), histogram.total)
    yield from (requests, prompt, cached, completion, first_token, duration)
