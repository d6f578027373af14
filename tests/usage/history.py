"""Days of made-up gateway traffic, loaded into a real Prometheus through its remote-write port."""

import struct
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache

from gateway import series
from gateway.direct import direct_session
from portal.stack.prometheus import Prometheus

SCRAPE_SECONDS = 30


class WritablePrometheus(Prometheus):
    def command(self):
        return [*super().command(), "--web.enable-remote-write-receiver"]


@dataclass(frozen=True)
class Load:
    """What a tenant does in a minute."""

    requests: float = 60
    hit_share: float = 0.8
    first_token: float = 0.09
    throttled: float = 0
    failed: float = 0
    one_token: float = 0
    salts: float = 0
    denied: float = 0
    waited: float | None = None

    def increments(self):
        yield series.REQUESTS, (("outcome", "ok"),), self.requests
        yield series.REQUESTS, (("outcome", "throttled"),), self.throttled
        yield series.REQUESTS, (("outcome", "server_error"),), self.failed
        yield series.REQUESTS, (("outcome", "refused"),), 0
        yield series.PROMPT_TOKENS, (), self.requests * 1000
        yield series.CACHED_TOKENS, (), self.requests * 1000 * self.hit_share
        yield series.COMPLETION_TOKENS, (), self.requests * 50
        yield series.ONE_TOKEN_REQUESTS, (), self.one_token
        yield series.CLIENT_SALTS, (), self.salts
        yield series.REFUSALS, (("reason", "path"),), self.denied
        yield f"{series.FIRST_TOKEN_SECONDS}_count", (), self.requests
        first = bisect_left(series.BUCKETS, self.first_token)
        for index, bound in enumerate([*series.BUCKETS, "+Inf"]):
            yield f"{series.FIRST_TOKEN_SECONDS}_bucket", (("le", str(bound)),), self.requests * (index >= first)
        yield series.SEQUENCE_SECONDS, (("server", "pool"),), self.requests * 2
        for bound in [*series.WAIT_BUCKETS, "+Inf"] if self.waited else ():
            yield f"{series.WAIT_SECONDS}_bucket", (("le", str(bound)),), self.requests * (float(bound) >= self.waited)


def write_history(url, now, minutes, scripts, gauges=()):
    """`minutes` are rising times relative to `now`. A script gives a `Load` for each, or None for no series yet.

    `gauges` are triples of a name, labels and a function of the minute.
    """
    totals, hours = Counter(), defaultdict(lambda: defaultdict(list))
    for minute in minutes:
        samples, at = hours[minute // 45], round((now.timestamp() + minute * 60) * 1000)
        samples[series.CONFIG_VERSION, ()].append((1, at))
        for name, labels, value in gauges:
            samples[name, tuple(labels.items())].append((value(minute), at))
        for tenant, script in scripts.items():
            load = script(minute)
            for name, labels, amount in load.increments() if load else ():
                identity = (name, (("tenant", tenant), *labels))
                totals[identity] += amount * SCRAPE_SECONDS / 60
                samples[identity].append((totals[identity], at))
    # Prometheus refuses a sample more than an hour older than the newest that it has.
    with direct_session() as session:
        for samples in hours.values():
            reply = session.post(f"{url}/api/v1/write", data=_snappy(_write_request(samples)), timeout=60)
            assert reply.ok, reply.text


def scrapes(start, end):
    return [half / 2 for half in range(start * 2, end * 2 + 1)]


def _write_request(samples):
    parts = []
    for (name, labels), values in samples.items():
        pairs = sorted({"__name__": name, "instance": "gateway", **dict(labels)}.items())
        fields = [_field(1, _field(1, label.encode()) + _field(2, value.encode())) for label, value in pairs]
        fields += [_field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(at)) for value, at in values]
        parts.append(_field(1, b"".join(fields)))
    return b"".join(parts)


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


@cache
def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _snappy(content):
    """Valid Snappy that compresses nothing: the length, then one literal."""
    return _varint(len(content)) + b"\xfc" + struct.pack("<I", len(content) - 1) + content
