"""The address that a request came from, as far as the trusted proxies vouch for it."""

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

Networks = tuple[IPv4Network | IPv6Network, ...]

_MAX_HOPS = 16
_MAX_HOP_LENGTH = 64


def source_of(peer: str, headers: Mapping[str, str], proxies: Networks) -> str:
    """Read from the right: all that stands before the first address that is not a proxy's is the caller's own claim."""
    source, is_proxy = _read(peer, proxies)
    if not is_proxy:
        return source
    # A proxy may add a line of its own after the caller's.
    forwarded = ",".join(value for name, value in headers.items() if name.lower() == "x-forwarded-for")
    for hop in reversed(forwarded.split(",")[-_MAX_HOPS:]):
        address, is_proxy = _read(hop.strip()[:_MAX_HOP_LENGTH], proxies)
        source = address or source
        if not is_proxy:
            break
    return source


@lru_cache(maxsize=4096)
def _read(text: str, proxies: Networks) -> tuple[str, bool]:
    """The address in its usual form, or empty, and whether it is a trusted proxy's. Some proxies add the port."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text.partition("%")[0])  # A zone may hold any text.
    except ValueError:
        return "", False
    address = getattr(address, "ipv4_mapped", None) or address
    return str(address), any(address in network for network in proxies)
