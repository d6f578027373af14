"""What Prometheus should scrape, in the form of its HTTP service discovery."""

from typing import Any
from urllib.parse import urlsplit

from tenants.models import Server
from tenants.rollout.queries import Fleet

SERVER_LABEL = "saltern_server"
REPLICA_LABEL = "saltern_replica"


def gateway_targets() -> list[dict[str, Any]]:
    """Silent replicas stay listed until they are retired, so that `up` shows them as down."""
    # A replica that took over another's address replaces it, or their traffic would count twice.
    by_url = {replica.metrics_url: replica for replica in sorted(Fleet.now().replicas, key=lambda one: one.last_seen)}
    return [group for url, replica in by_url.items() for group in _group(url, {REPLICA_LABEL: replica.name})]


def server_targets() -> list[dict[str, Any]]:
    return [
        group
        for name, urls in Server.objects.filter(retired_at=None).values_list("name", "urls")
        for url in urls
        for group in _group(url, {SERVER_LABEL: name})
    ]


def _group(url: str, labels: dict[str, str]) -> list[dict[str, Any]]:
    """Nothing for what is not a URL: one bad target would make Prometheus drop the whole list."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    if parts.scheme not in {"http", "https"} or not parts.hostname or "@" in parts.netloc:
        return []
    base = parts.path.rstrip("/").removesuffix("/metrics")
    located = {"__scheme__": parts.scheme, "__metrics_path__": f"{base}/metrics", "instance": parts.netloc + base}
    return [{"targets": [parts.netloc], "labels": located | labels}]
