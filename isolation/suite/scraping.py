"""The check that Prometheus still scrapes an endpoint."""

import time
from urllib.parse import urlsplit

from django.conf import settings

from isolation.probes.findings import Check, Finding, Outcome
from usage import prometheus

#: Prometheus scrapes a target that has just come up well within this.
SETTLING_SECONDS = 15
POLL_SECONDS = 0.25


def scraping(url: str, *, has_metrics: bool) -> Finding:
    """Closing /metrics to tenants must not have closed it to Prometheus."""
    if not settings.PROMETHEUS_URL:
        return Finding(Check.SCRAPING, Outcome.NOT_APPLICABLE, "No Prometheus is set in SALTERN_PROMETHEUS_URL.")
    if not has_metrics:
        return Finding(Check.SCRAPING, Outcome.NOT_APPLICABLE, "The server shows the portal no /metrics.")
    deadline = time.monotonic() + SETTLING_SECONDS
    try:
        while (health := _target_health(url)) not in ("up", "absent") and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    except prometheus.PrometheusUnavailable as error:
        return Finding(Check.SCRAPING, Outcome.INCONCLUSIVE, "Prometheus could not be asked.", str(error.message))
    if health == "up":
        return Finding(Check.SCRAPING, Outcome.PASSED, "Prometheus scrapes the server's /metrics.")
    if health == "absent":
        summary, remedy = "Prometheus has no target with this host and port.", "Add a scrape job for the server."
        return Finding(Check.SCRAPING, Outcome.NOT_APPLICABLE, summary, remedy)
    if health == "down":
        remedy = "Let Prometheus through whatever guards the server."
        return Finding(Check.SCRAPING, Outcome.FAILED, "Prometheus cannot scrape the server's /metrics.", remedy)
    return Finding(Check.SCRAPING, Outcome.INCONCLUSIVE, "Prometheus has not scraped it yet.", "Check again.")


def _target_health(url: str) -> str:
    """The list of targets has their real addresses. Mimir and the like have no such list, and Thanos's may be empty."""
    try:
        targets = prometheus.targets()
    except prometheus.PrometheusUnavailable:
        targets = None
    found = {target.health for target in targets or () if _is_at(target.scrape_url, url)}
    if not targets:
        instances = prometheus.instances_up()
        found = {"up" if up else "down" for instance, up in instances.items() if _is_at(instance, url)}
        if targets == [] and not instances:
            return "unknown"  # A Prometheus that has just started lists no target at all for some seconds.
    return next((health for health in ("up", "down", "unknown") if health in found), "absent")


def _is_at(address: str, url: str) -> bool:
    """`address` is a URL or an `instance` label, to which Prometheus adds the default port."""
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    host = address.rpartition("://")[2].partition("/")[0]
    return host.removesuffix(default_port) == parts.netloc.removesuffix(default_port)
