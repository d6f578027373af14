"""Counts requests for Prometheus. A request adds to plain numbers; the series are built only when scraped."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from gateway import series
from gateway.contract import PROBE_PREFIX
from gateway.policy.endpoints import OWN_ROUTES, is_ordinary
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
        self._total = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self._total += seconds

    def samples(self, name: str, labels: str) -> str:
        counts = list(accumulate(self._counts))
        bounds = zip(_spelled(self._bounds), counts, strict=True)
        buckets = "".join([f'{name}_bucket{{{labels},le="{bound}"}} {count}\n' for bound, count in bounds])
        return f"{buckets}{name}_count{{{labels}}} {counts[-1]}\n{name}_sum{{{labels}}} {self._total}\n"


@cache
def _spelled(bounds: tuple[float, ...]) -> list[str]:
    return [*map(str, bounds), "+Inf"]


class _ModelCounts:
    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(Outcome, 0)
        self.prompt = self.cached = self.completion = 0
        self.first_token = _Histogram(series.BUCKETS)
        self.duration = _Histogram(series.DURATION_BUCKETS)
        self.wait: _Histogram | None = None

    def waits(self) -> _Histogram:
        """Only a model on a server with a capacity has these series."""
        self.wait = self.wait or _Histogram(series.WAIT_BUCKETS)
        return self.wait


class _TenantCounts:
    def __init__(self) -> None:
        self.refusals = dict.fromkeys(Reason, 0)
        self.client_salts = self.one_token = 0
        self.models = {"": _ModelCounts()}
        self.sequence_seconds: dict[str, float] = {}


class Metrics:
    def __init__(self, register: Register) -> None:
        self._register = register
        self._tenants = {"": _TenantCounts()}
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)

    def follow(self, change: Change) -> None:
        for tenant in change.old_tenants:
            if tenant.slug not in self._register.tenants:
                self._tenants.pop(tenant.slug, None)
        for tenant in change.new_tenants:
            has_room = len(self._tenants) <= ZEROED_TENANTS and not tenant.slug.startswith(PROBE_PREFIX)
            if has_room or tenant.slug in self._tenants:
                self._counts(tenant.slug, "")
                for model, server in tenant.models.items():
                    self._counts(tenant.slug, model)[0].sequence_seconds.setdefault(server, 0)
        has_capacity = any(server.capacity for server in change.new_servers)
        self._zero_waits(self._tenants if has_capacity else [tenant.slug for tenant in change.new_tenants])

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
            is_harmless = visit.reason is Reason.PATH and is_ordinary(visit.path)
            tenant.refusals[Reason.UNSUPPORTED if is_harmless else visit.reason] += 1
        if visit.route in OWN_ROUTES:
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
        if call := visit.call:
            if call.server.capacity and (visit.waited or visit.endpoint):
                model.waits().observe(visit.waited)
            seconds = tenant.sequence_seconds
            seconds[call.server.name] = seconds.get(call.server.name, 0) + visit.sequence_seconds

    def page(self, gauges: list[tuple[str, str, float]]) -> bytes:
        """Safe to run in a thread while requests are counted. `gauges` are names, descriptions and values."""
        own = [_family(name, "gauge", words, [f"{name} {float(value)}\n"]) for name, words, value in gauges]
        return generate_latest(self._process) + "".join([*own, *_tenant_series(self._tenants.copy())]).encode()

    def _zero_waits(self, slugs: Iterable[str]) -> None:
        tenants, servers = self._register.tenants, self._register.servers
        for slug in slugs:
            for model, name in tenants[slug].models.items() if slug in tenants and slug in self._tenants else ():
                if name in servers and servers[name].capacity:
                    self._counts(slug, model)[1].waits()

    def _counts(self, slug: str, model: str) -> tuple[_TenantCounts, _ModelCounts]:
        if (tenant := self._tenants.get(slug)) is None:
            tenant = self._tenants[slug] = _TenantCounts()
        if (counts := tenant.models.get(model)) is None:
            counts = tenant.models[model] = _ModelCounts()
        return tenant, counts


# The library would build an object for every sample, which takes seconds with thousands of tenants.


def _family(name: str, kind: str, description: str, samples: Iterable[str]) -> str:
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{''.join(samples)}"


def _counter(name: str, description: str, values: Iterable[tuple[str, float]]) -> str:
    return _family(name, "counter", description, (f"{name}{{{labels}}} {value}\n" for labels, value in values))


def _histogram(name: str, description: str, values: Iterable[tuple[str, _Histogram]]) -> str:
    return _family(name, "histogram", description, (each.samples(name, labels) for labels, each in values))


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{escaped}"'


def _tenant_series(counts: dict[str, _TenantCounts]) -> Iterator[str]:
    everyone = [(_label("tenant", slug), each) for slug, each in counts.items()]
    refusals = ((f'{who},reason="{why}"', n) for who, each in everyone for why, n in each.refusals.items())
    yield _counter(series.REFUSALS, "Requests that the gateway refused.", refusals)

    tenants = [(_label("tenant", slug), each) for slug, each in counts.items() if slug]
    yield _counter(series.CLIENT_SALTS, "Requests with their own salt.", ((t, c.client_salts) for t, c in tenants))
    yield _counter(series.ONE_TOKEN_REQUESTS, "Requests for a single token.", ((t, c.one_token) for t, c in tenants))
    on_servers = (
        (f"{who},{_label('server', name)}", seconds)
        for who, each in tenants
        for name, seconds in each.sequence_seconds.copy().items()
    )
    yield _counter(series.SEQUENCE_SECONDS, "Sequences times the seconds that they were open.", on_servers)

    pairs = [
        (f"{who},{_label('model', name)}", name, each)
        for who, tenant in tenants
        for name, each in tenant.models.copy().items()
    ]
    requests = (
        (f'{labels},outcome="{outcome}"', count)
        for labels, name, each in pairs
        for outcome, count in each.outcomes.items()
        if name or count or outcome is Outcome.REFUSED
    )
    yield _counter(series.REQUESTS, "Requests by how they ended.", requests)

    models = [(labels, each) for labels, name, each in pairs if name]
    yield _counter(series.PROMPT_TOKENS, "Prompt tokens, cached or not.", ((m, c.prompt) for m, c in models))
    yield _counter(series.CACHED_TOKENS, "Prompt tokens served from the cache.", ((m, c.cached) for m, c in models))
    yield _counter(series.COMPLETION_TOKENS, "Tokens generated.", ((m, c.completion) for m, c in models))
    yield _histogram(series.FIRST_TOKEN_SECONDS, "Time to the first token.", ((m, c.first_token) for m, c in models))
    yield _histogram(series.DURATION_SECONDS, "Time to the end of a reply.", ((m, c.duration) for m, c in models))
    yield _histogram(series.WAIT_SECONDS, "Time waited for a place.", ((m, c.wait) for m, c in models if c.wait))
