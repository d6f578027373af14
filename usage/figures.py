"""Tenants' figures from the gateways' series. They are estimates: bills come from the ledger."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from gateway import series
from gateway.series import Outcome, Reason
from usage import prometheus
from usage.spans import shortest_window

#: By figure: a counter, and any matchers beside the tenant's.
_TRAFFIC = {
    "requests": (series.REQUESTS, ""),
    "client_errors": (series.REQUESTS, f'outcome=~"{Outcome.REFUSED}|{Outcome.CLIENT_ERROR}"'),
    "server_errors": (series.REQUESTS, f'outcome="{Outcome.SERVER_ERROR}"'),
    "throttled": (series.REQUESTS, f'outcome="{Outcome.THROTTLED}"'),
    "prompt_tokens": (series.PROMPT_TOKENS, ""),
    "cached_tokens": (series.CACHED_TOKENS, ""),
    "completion_tokens": (series.COMPLETION_TOKENS, ""),
}
_COUNTERS = _TRAFFIC | {
    "timed_requests": (f"{series.FIRST_TOKEN_SECONDS}_count", ""),
    "one_token_requests": (series.ONE_TOKEN_REQUESTS, ""),
    "client_salts": (series.CLIENT_SALTS, ""),
    "denied_paths": (series.REFUSALS, f'reason="{Reason.PATH}"'),
}
_QUANTILES = {"first_token_median": 0.5, "first_token_p95": 0.95}
_WAIT_QUANTILES = {"wait_median": 0.5, "wait_p95": 0.95}


@dataclass(frozen=True)
class Reading:
    """One tenant's counts over `seconds`, and its times to the first token in seconds."""

    seconds: int
    requests: float = 0
    client_errors: float = 0
    server_errors: float = 0
    throttled: float = 0
    prompt_tokens: float = 0
    cached_tokens: float = 0
    completion_tokens: float = 0
    timed_requests: float = 0
    one_token_requests: float = 0
    client_salts: float = 0
    denied_paths: float = 0
    first_token_median: float | None = None
    first_token_p95: float | None = None
    #: Of the time waited for a place. Only a server with a capacity has it.
    wait_median: float | None = None
    wait_p95: float | None = None

    @property
    def hit_share(self) -> float | None:
        return share(self.cached_tokens, self.prompt_tokens)

    @property
    def tokens(self) -> float:
        return self.prompt_tokens + self.completion_tokens

    @property
    def errors(self) -> float:
        return self.client_errors + self.server_errors

    def misses(self, objective_ms: int | None) -> bool:
        """Whether the 95th percentile is certainly too slow. Within a bucket, Prometheus only interpolates."""
        floor = max((bound for bound in series.BUCKETS if bound < (self.first_token_p95 or 0)), default=0)
        return objective_ms is not None and floor >= objective_ms / 1000


def share(part: float | None, whole: float | None) -> float | None:
    """A share of nothing is no data, not zero."""
    return min(part / whole, 1) if part is not None and whole else None


def readings(end: datetime, seconds: int, slugs: Collection[str] | None = None) -> dict[str, Reading]:
    """Of these tenants, or of all. One that Prometheus holds nothing for is left out."""
    tenants = _matching(slugs)
    expressions = {
        name: _count(f"{metric}{{{tenants},{matchers}}}", seconds) for name, (metric, matchers) in _COUNTERS.items()
    }
    found = prometheus.values_at(end, expressions | _quantiles(tenants, seconds), by="tenant")
    return {slug: Reading(seconds, **values) for slug, values in found.items()}


def time_series(slug: str, times: Sequence[datetime], window: int) -> dict[str, list[float | None]]:
    """A tenant's figures at each time, averaged over `window` seconds. Counts are per minute."""
    tenant = _matching([slug])
    expressions = {
        name: f"60 * sum by (tenant) (rate({metric}{{{tenant},{matchers}}}[{window}s]))"
        for name, (metric, matchers) in _TRAFFIC.items()
    } | _quantiles(tenant, window)
    found = prometheus.values_over(times, expressions, by="tenant").get(slug, {})
    known = {name: found.get(name, [None] * len(times)) for name in expressions}
    return known | {"hit_share": list(map(share, known["cached_tokens"], known["prompt_tokens"]))}


def busiest(end: datetime, seconds: int, most: int) -> list[str]:
    """The tenants with the most tokens. Those that were only refused come last, by their requests."""
    prompt, completion, requests = (
        _count(metric, seconds) for metric in (series.PROMPT_TOKENS, series.COMPLETION_TOKENS, series.REQUESTS)
    )
    ranking = f"topk({most}, ({prompt} + {completion} > 0) or ({requests} / 1e12 > 0))"
    found = prometheus.values_at(end, {"rank": ranking}, by="tenant")
    return sorted(found, key=lambda slug: -found[slug]["rank"])


def occupants(end: datetime, seconds: int, servers: Collection[str], most: int) -> dict[str, dict[str, float]]:
    """By server, the mean number of sequences open for its `most` largest tenants, and under "" for all together."""
    expressions = {}
    for server in servers:
        means = f"""{_count(f'{series.SEQUENCE_SECONDS}{{server="{server}"}}', seconds)} / {seconds}"""
        expressions[server] = f"topk({most}, {means} > 0) or sum({means})"
    found = prometheus.values_at(end, expressions, by="tenant")
    return {server: {slug: means[server] for slug, means in found.items() if server in means} for server in servers}


def coverage(end: datetime, seconds: int) -> float:
    """For what share of the time Prometheus was scraping a gateway. Outside it, silence means nothing."""
    step = shortest_window()
    scraped = f"count_over_time(count(count_over_time({series.CONFIG_VERSION}[{step}s]))[{seconds}s:{step}s])"
    return prometheus.values_at(end, {"steps": scraped}).get("", {}).get("steps", 0) / max(seconds // step, 1)


def _matching(slugs: Collection[str] | None) -> str:
    # A slug is lower-case letters, digits and hyphens, none of which means anything in a pattern.
    return 'tenant!=""' if slugs is None else f'tenant=~"{"|".join(slugs)}"'


def _count(selector: str, seconds: int) -> str:
    """`increase` misses the first value of a series, which is a whole burst if the tenant was idle until then.

    So that value is added for a series that began in the window, on a gateway that was already being scraped
    or that started in the window itself. Otherwise it may hold counts from long before.
    """
    known = f"{series.CONFIG_VERSION} offset {seconds}s or process_start_time_seconds > time() - {seconds}"
    first = f"(min_over_time({selector}[{seconds}s]) unless {selector} offset {seconds}s) and on (instance) ({known})"
    return f'sum by (tenant) (increase({selector}[{seconds}s]) or label_replace({first}, "first", "yes", "", ""))'


def _quantiles(tenants: str, seconds: int) -> dict[str, str]:
    return {
        name: f"histogram_quantile({rank}, sum by (tenant, le) (rate({metric}_bucket{{{tenants}}}[{seconds}s])))"
        for metric, ranks in ((series.FIRST_TOKEN_SECONDS, _QUANTILES), (series.WAIT_SECONDS, _WAIT_QUANTILES))
        for name, rank in ranks.items()
    }
