"""The whole fleet's load. A server's figures add up all its tenants, so no owner may see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from tenants.models import Server, Tenant
from usage import figures, prometheus
from usage.figures import Reading
from usage.spans import Span
from usage.targets import SERVER_LABEL

MAX_TENANTS = 10
MAX_OCCUPANTS = 5
SERVERS_A_PAGE = 6


@dataclass(frozen=True)
class BusyTenant:
    tenant: Tenant
    totals: Reading

    @property
    def misses_objective(self) -> bool:
        return self.totals.misses(self.tenant.latency_objective_ms)


@dataclass(frozen=True)
class Occupant:
    tenant: Tenant
    #: The mean number that it had open on the server, and its share of all tenants'.
    sequences: float
    share: float | None


@dataclass(frozen=True)
class ServerLoad:
    server: Server
    series: dict[str, list[float | None]]
    occupants: Sequence[Occupant] = ()

    @property
    def places(self) -> int | None:
        return self.server.capacity * len(self.server.urls) if self.server.capacity else None


@dataclass(frozen=True)
class FleetLoad:
    span: Span
    times: list[datetime]
    busiest: list[BusyTenant]
    servers: list[ServerLoad]


def servers_in_service() -> QuerySet[Server]:
    return Server.objects.filter(retired_at=None).order_by("-isolation", "name")


def fleet_load(span: Span, servers: Sequence[Server]) -> FleetLoad:
    now = timezone.now()
    times = span.times(now)
    return FleetLoad(span, times, _busiest(now, span), _loads(servers, now, span) if servers else [])


def _busiest(now: datetime, span: Span) -> list[BusyTenant]:
    tenants = Tenant.objects.in_bulk(figures.busiest(now, span.seconds, MAX_TENANTS), field_name="slug")
    totals = figures.readings(now, span.seconds, tenants) if tenants else {}
    busy = [BusyTenant(tenants[slug], reading) for slug, reading in totals.items()]
    return sorted(busy, key=lambda one: (-one.totals.tokens, -one.totals.requests))


def _loads(servers: Sequence[Server], now: datetime, span: Span) -> list[ServerLoad]:
    times, window = span.times(now), span.window
    recent = f'{{{SERVER_LABEL}=~"{"|".join(server.name for server in servers)}"}}[{window}s]'
    by_server = f"by ({SERVER_LABEL})"
    hits, queries = (f"sum {by_server} (rate(vllm:prefix_cache_{part}_total{recent}))" for part in ("hits", "queries"))
    expressions = {
        # Of the fullest engine, at its fullest: that is where requests are preempted. Despite its name it is 0 to 1.
        "kv_cache_use": f"max {by_server} (max_over_time(vllm:kv_cache_usage_perc{recent}))",
        "waiting": f"sum {by_server} (avg_over_time(vllm:num_requests_waiting{recent}))",
        "running": f"sum {by_server} (avg_over_time(vllm:num_requests_running{recent}))",
        "prefix_hit_rate": f"{hits} / {queries}",
    }
    found = prometheus.values_over(times, expressions, by=SERVER_LABEL)
    nothing: dict[str, list[float | None]] = {name: [None] * len(times) for name in expressions}
    occupants = _occupants(servers, now, span)
    return [ServerLoad(server, nothing | found.get(server.name, {}), occupants[server.name]) for server in servers]


def _occupants(servers: Sequence[Server], now: datetime, span: Span) -> dict[str, list[Occupant]]:
    found = figures.occupants(now, span.seconds, [server.name for server in servers], MAX_OCCUPANTS)
    tenants = Tenant.objects.in_bulk({slug for means in found.values() for slug in means}, field_name="slug")
    return {
        server: [
            Occupant(tenants[slug], means[slug], figures.share(means[slug], means.get("")))
            for slug in sorted(means.keys() & tenants.keys(), key=means.__getitem__, reverse=True)
        ]
        for server, means in found.items()
    }
