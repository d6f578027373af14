"""What a server says of itself beyond its version. A server may publish none of it, and is then checked without."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tenants.discovery import DiscoveryError, download

#: The release that gave vLLM `cache_salt`.
FIRST_WITH_SALT = (0, 9)

MAX_ROUTES = 500
MAX_FIELDS = 500
MAX_RANKS = 64
_DEEPEST_SCHEMA = 8
_METHODS = ("get", "post", "put", "patch", "delete")


@dataclass(frozen=True)
class CacheSettings:
    has_metrics: bool = False
    confirmed_off: bool = False
    block: int | None = None
    #: The data-parallel engines that it lists.
    ranks: int = 1


def predates_salts(version: str) -> bool:
    """`version` may list several. Forks and routers call themselves 0.1, so that is left for the probes to judge."""
    found = re.findall(r"(?:^|, )v?(\d{1,9})\.(\d{1,9})\.\d", version)
    return any((0, 1) < (int(major), int(minor)) < FIRST_WITH_SALT for major, minor in found)


def cache_settings(url: str, api_key: str) -> CacheSettings:
    samples = _samples(url, api_key, b"vllm:cache_config_info")
    if samples is None:
        return CacheSettings()
    sizes = [sample.labels.get("block_size", "") for sample in samples]
    return CacheSettings(
        has_metrics=True,
        confirmed_off={sample.labels.get("enable_prefix_caching") for sample in samples} == {"False"},
        block=max((int(size) for size in sizes if re.fullmatch(r"[1-9][0-9]{0,3}", size)), default=None),
        ranks=min(max(len({sample.labels.get("engine") for sample in samples}), 1), MAX_RANKS),
    )


def cache_counters(url: str, api_key: str, model: str) -> tuple[float, float] | None:
    """The prompt tokens looked up in the caches and those found. An alias has no series, so then all are summed."""
    samples = _samples(url, api_key, b"vllm:prefix_cache_", b"vllm:external_prefix_cache_") or []
    samples = [sample for sample in samples if sample.labels.get("model_name") == model] or samples

    def total(name: str) -> float:
        return sum(sample.value for sample in samples if sample.name == f"vllm:{name}_total")

    # An external cache is asked for what the engine's own lacks, which is everything while that is off.
    queries = total("prefix_cache_queries") or total("external_prefix_cache_queries")
    hits = total("prefix_cache_hits") + total("external_prefix_cache_hits")
    return (queries, hits) if samples and math.isfinite(queries + hits) else None


def generated_tokens(url: str, api_key: str) -> float | None:
    """By all the engines that its metrics list."""
    total = [sample.value for sample in _samples(url, api_key, b"vllm:generation_tokens_total") or []]
    return sum(total) if total and math.isfinite(sum(total)) else None


def surface_of(urls: list[str], api_key: str) -> dict[str, list[str]]:
    """The routes and request fields that any of the URLs lists. Nothing, unless all of them list theirs."""
    merged: dict[str, set[str]] = {}
    for url in urls:
        try:
            document = msgspec.json.decode(download(url, "/openapi.json", api_key))
        except (DiscoveryError, msgspec.DecodeError, RecursionError, UnicodeError):
            return {}
        for route, fields in read_surface(document).items():
            merged.setdefault(route, set()).update(fields)
    return {route: sorted(fields) for route, fields in merged.items()}


def read_surface(document: Any) -> dict[str, list[str]]:
    """From an OpenAPI document, of which nothing is taken on trust."""
    schemas = _inside(document, "components", "schemas")
    surface = {}
    for path, operations in list(_inside(document, "paths").items())[:MAX_ROUTES]:
        for method in _METHODS:
            if isinstance(operations, dict) and method in operations and _is_name(path):
                body = _inside(operations, method, "requestBody", "content", "application/json", "schema")
                surface[f"{method.upper()} {path}"] = sorted(_fields(body, schemas, set()))[:MAX_FIELDS]
    return surface


def _fields(schema: Any, schemas: dict[str, Any], followed: set[str], depth: int = 0) -> set[str]:
    if not isinstance(schema, dict) or depth > _DEEPEST_SCHEMA:
        return set()
    parts = [part for key in ("anyOf", "oneOf", "allOf") if isinstance(schema.get(key), list) for part in schema[key]]
    if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
        followed.add(reference)
        parts.append(schemas.get(reference.rpartition("/")[2]))
    own = set(filter(_is_name, _inside(schema, "properties")))
    return own.union(*(_fields(part, schemas, followed, depth + 1) for part in parts))


def _inside(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _is_name(text: str) -> bool:
    return 0 < len(text) <= 200 and text.isprintable()


def _samples(url: str, api_key: str, *prefixes: bytes) -> list[Sample] | None:
    with suppress(DiscoveryError, ValueError, IndexError):
        lines = [line for line in download(url, "/metrics", api_key).splitlines() if line.startswith(prefixes)]
        families = text_string_to_metric_families(b"\n".join([*lines, b""]).decode())
        return [sample for family in families for sample in family.samples]
    return None
