"""The portal's client for Prometheus. Every expression is written in this package: none comes from a user."""

import math
import threading
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

import msgspec
import requests
from django.conf import settings
from django.utils import timezone

from audit.errors import Unavailable
from gateway.direct import FetchError, TimedOut, TooLarge, Untrusted, direct_session, fetch

T = TypeVar("T")

MAX_BYTES = 50_000_000

#: A slow Prometheus may hold this many of a process's threads. The others stay free for pages and gateways.
_places = threading.BoundedSemaphore(3)
_WAIT_FOR_A_PLACE = 1

#: By the value of the label asked for, then by the name of the expression.
Values = dict[str, dict[str, float]]
Courses = dict[str, dict[str, list[float | None]]]


class PrometheusUnavailable(Unavailable):
    """Owners read its message too, so it holds no address and nothing that Prometheus said."""


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, float] | None = None
    values: list[tuple[float, float]] = []


class _Data(msgspec.Struct):
    result: list[_Series]


class _Reply(msgspec.Struct):
    data: _Data


class Target(msgspec.Struct, rename="camel"):
    scrape_url: str
    health: str


class _Targets(msgspec.Struct, rename="camel"):
    active_targets: list[Target]


class _TargetsReply(msgspec.Struct):
    data: _Targets


def targets() -> list[Target]:
    """What Prometheus is scraping now."""
    return _read(_TargetsReply, "GET", "targets", params={"state": "active"}).data.active_targets


def instances_up() -> dict[str, bool]:
    """Whether each `instance` was scraped last time. A store that others write into knows this, but has no targets."""
    found = values_at(timezone.now(), {"up": "max by (instance) (up)"}, by="instance")
    return {instance: figures["up"] > 0 for instance, figures in found.items()}


def values_at(moment: datetime, expressions: Mapping[str, str], *, by: str = "") -> Values:
    """What has no data, or is not a number, is left out."""
    found: Values = {}
    for series in _ask("query", expressions, time=f"{moment.timestamp():.3f}"):
        if series.value and math.isfinite(series.value[1]):
            found.setdefault(series.metric.get(by, ""), {})[series.metric.get("figure", "")] = series.value[1]
    return found


def values_over(times: Sequence[datetime], expressions: Mapping[str, str], *, by: str = "") -> Courses:
    """A value or None for each of `times`, which are whole seconds and evenly spaced."""
    start, end = times[0].timestamp(), times[-1].timestamp()
    step = (end - start) / (len(times) - 1)
    found: Courses = {}
    for series in _ask("query_range", expressions, start=start, end=end, step=step):
        known = {round((at - start) / step): value for at, value in series.values if math.isfinite(value)}
        course = [known.get(index) for index in range(len(times))]
        found.setdefault(series.metric.get(by, ""), {})[series.metric.get("figure", "")] = course
    return found


def _ask(route: str, expressions: Mapping[str, str], **parameters: Any) -> list[_Series]:
    """All the expressions go as one query, told apart by a label, so that one deadline covers them."""
    query = " or ".join(f'label_replace({text}, "figure", "{name}", "", "")' for name, text in expressions.items())
    form = {"query": query, "timeout": settings.PROMETHEUS_TIMEOUT, **parameters}
    return _read(_Reply, "POST", route, data=form).data.result


def _read(shape: type[T], method: str, route: str, **fields: Any) -> T:
    if not settings.PROMETHEUS_URL:
        raise PrometheusUnavailable("No Prometheus is connected. An operator sets SALTERN_PROMETHEUS_URL.")
    try:
        with _place():
            body = _send(method, route, **fields)
        # Not strict, because Prometheus sends values as strings.
        return msgspec.json.decode(body, type=shape, strict=False)
    except Untrusted:
        raise PrometheusUnavailable("Prometheus's certificate is not trusted. Check SALTERN_PROMETHEUS_CA.") from None
    except TimedOut:
        raise PrometheusUnavailable(f"Prometheus did not answer in {settings.PROMETHEUS_TIMEOUT:g} s.") from None
    except TooLarge:
        raise PrometheusUnavailable(f"Prometheus's reply is over the limit of {MAX_BYTES:,} bytes.") from None
    except FetchError:
        raise PrometheusUnavailable("Prometheus cannot be reached at SALTERN_PROMETHEUS_URL.") from None
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        raise PrometheusUnavailable("The server at SALTERN_PROMETHEUS_URL is not Prometheus.") from None


@contextmanager
def _place() -> Iterator[None]:
    if not _places.acquire(timeout=_WAIT_FOR_A_PLACE):
        raise PrometheusUnavailable("Prometheus is slow, and is still working on earlier queries. Try again shortly.")
    try:
        yield
    finally:
        _places.release()


def _sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers.update(settings.PROMETHEUS_HEADERS)
    if settings.PROMETHEUS_TOKEN:
        request.headers["Authorization"] = f"Bearer {settings.PROMETHEUS_TOKEN}"
    elif settings.PROMETHEUS_USER:
        pair = f"{settings.PROMETHEUS_USER}:{settings.PROMETHEUS_PASSWORD}"
        request.headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    return request


def _send(method: str, route: str, **fields: Any) -> bytes:
    url, timeout = f"{settings.PROMETHEUS_URL}/api/v1/{route}", settings.PROMETHEUS_TIMEOUT
    with direct_session(settings.PROMETHEUS_CA) as session:
        reply = fetch(session, method, url, timeout=timeout, max_bytes=MAX_BYTES, auth=_sign, **fields)
    if reply.status in (401, 403):
        raise PrometheusUnavailable(
            "Prometheus refused the portal's credentials. Check SALTERN_PROMETHEUS_TOKEN, its _USER and _PASSWORD, or "
            "its _HEADERS."
        )
    if reply.status != 200:
        raise PrometheusUnavailable(f"Prometheus answered with status {reply.status}.")
    return reply.body
