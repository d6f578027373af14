"""Finds a server's endpoints from a Kubernetes Service or a DNS name. It never has the server's API key."""

import ipaddress
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import dns.exception
import dns.nameserver
import dns.resolver
from django.conf import settings

from tenants import kubernetes
from tenants.discovery import ASKED_AT_ONCE, DiscoveryError, download

DNS_TIMEOUT_SECONDS = 5
FORMS = "kubernetes://SERVICE.NAMESPACE[:PORT] or dns://NAME[:PORT]"

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_PATTERNS = {
    "kubernetes": rf"(?P<name>{_LABEL}\.{_LABEL})(?:\.svc(?:\.{_LABEL})*\.?)?(?::(?P<port>{_LABEL}))?",
    "dns": rf"(?P<name>(?:_?{_LABEL}\.)*{_LABEL}\.?)(?::(?P<port>[0-9]+))?",
}
_START_TIME = "process_start_time_seconds"


class SourceError(Exception):
    """The message says what went wrong and what to do."""


@dataclass(frozen=True)
class Member:
    """A pod or a host that a source lists."""

    name: str = ""
    #: Differs for a later one at the same URL: a pod's UID, or when the process started.
    instance: str = ""


@dataclass(frozen=True)
class Source:
    kind: str
    name: str
    #: For Kubernetes the name or number of the pods' port. For DNS a number, or nothing for SRV records.
    port: str
    tls: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, rest = text.strip().lower().partition("://")
        kind = scheme.removesuffix("+https")
        if len(text) > 250 or kind not in _PATTERNS or not (found := re.fullmatch(_PATTERNS[kind], rest.rstrip("/"))):
            raise SourceError(f"Write {FORMS}. For TLS, start with kubernetes+https:// or dns+https://.")
        port = found["port"] or ""
        if port.isdecimal() and not 0 < int(port) < 65536:
            raise SourceError("The port must be from 1 to 65535.")
        return cls(kind, found["name"], str(int(port)) if port.isdecimal() else port, scheme != kind)

    def __str__(self) -> str:
        return f"{self.kind}{'+https' * self.tls}://{self.name}{':' * bool(self.port)}{self.port}"

    def url(self, address: str, port: int) -> str:
        return f"http{'s' * self.tls}://{f'[{address}]' if ':' in address else address}:{port}"


def members_of(text: str, known: Mapping[str, str]) -> dict[str, Member]:
    """What is ready now, by URL. `known` is the instance that was last at each URL."""
    source = Source.parse(text)
    listed = _pods(source) if source.kind == "kubernetes" else _hosts(source)
    members = {source.url(address, port): member for address, port, member in listed if _may_be_called(address)}
    members = dict(sorted(members.items()))
    return members if source.kind == "kubernetes" else _with_start_times(members, known)


def _may_be_called(address: str) -> bool:
    try:
        found = ipaddress.ip_address(address)
    except ValueError:
        return False
    found = getattr(found, "ipv4_mapped", None) or found
    return not (found.is_link_local or found.is_unspecified or found.is_multicast)


def _pods(source: Source) -> Iterator[tuple[str, int, Member]]:
    service, namespace = source.name.split(".")
    try:
        slices = kubernetes.endpoint_slices(namespace, service)
    except kubernetes.KubernetesError as error:
        raise SourceError(str(error)) from None
    # A Service with both families lists every pod twice.
    family = "IPv4" if any(each.address_type == "IPv4" and each.endpoints for each in slices) else "IPv6"
    slices = [each for each in slices if each.address_type == family and each.endpoints]
    ports = [_port(source, each.ports or []) for each in slices]
    if slices and not any(ports):
        offered = sorted({f"{port.name} ({port.port})".strip() for each in slices for port in each.ports or ()})
        raise SourceError(f"End the source with the name or number of one of its pods' ports: {', '.join(offered)}.")
    for each, port in zip(slices, ports, strict=True):
        for pod in each.endpoints or ():
            if port and pod.is_ready and pod.addresses:
                yield pod.addresses[0], port, Member(pod.target_ref.name, pod.target_ref.uid)


def _port(source: Source, ports: Iterable[kubernetes.Port]) -> int | None:
    fitting = [port.port for port in ports if port.protocol == "TCP" and source.port in ("", port.name, str(port.port))]
    return fitting[0] if len(set(fitting)) == 1 else None


def _hosts(source: Source) -> Iterator[tuple[str, int, Member]]:
    if source.port:
        targets = [(source.name, int(source.port))]
    else:
        targets = [(record.target.to_text(), record.port) for record in _resolve(source.name, "SRV") if record.port]
    for name, port in targets:
        for record in _resolve(name, "A") or _resolve(name, "AAAA"):
            yield record.address, port, Member("" if source.port else name.rstrip("."))


def _resolve(name: str, kind: str) -> list[Any]:
    """A name that does not exist has no records: that is how a headless Service without a ready pod looks."""
    try:
        resolver = dns.resolver.Resolver(configure=not settings.DNS_SERVERS)
        if settings.DNS_SERVERS:
            resolver.nameservers = [dns.nameserver.Do53Nameserver(*server) for server in settings.DNS_SERVERS]
        return list(resolver.resolve(name, kind, search=True, lifetime=DNS_TIMEOUT_SECONDS))
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    except dns.exception.DNSException:
        raise SourceError(f"DNS gave no answer for {name}. Check the name servers, or SALTERN_DNS_SERVERS.") from None


def _with_start_times(members: Mapping[str, Member], known: Mapping[str, str]) -> dict[str, Member]:
    """DNS does not say that another process has taken an address over, but the process's own metrics do."""
    with ThreadPoolExecutor(ASKED_AT_ONCE) as pool:
        started = dict(zip(members, pool.map(_start_time, members), strict=True))
    # Only a later start counts, so neither a failed reading nor a balancer's older processes make it new.
    latest = {url: max(started[url], int(known[url]) if known.get(url, "").isdecimal() else 0) for url in members}
    return {url: replace(member, instance=str(latest[url] or "")) for url, member in members.items()}


def _start_time(url: str) -> int:
    """In milliseconds, or 0 if it does not say."""
    with suppress(DiscoveryError, ValueError):
        page = download(url, f"/metrics?name[]={_START_TIME}", "")
        if (line := re.search(rf"^{_START_TIME} (\S+)".encode(), page, re.MULTILINE)) and 0 < float(line[1]) < 2**40:
            return math.floor(float(line[1]) * 1000)
    return 0
