"""Whether two URLs are spellings of one address. Another name for the same process is left to an isolation check."""

import ipaddress
import posixpath
import socket
from contextlib import suppress
from urllib.parse import unquote, urlsplit


def address_of(url: str) -> tuple[str, int | None, str]:
    """The host, port and path. The standard ports are alike, since one server often answers on both."""
    parts = urlsplit(url)
    path = posixpath.normpath("/" + unquote(parts.path).lstrip("/")).rstrip("/").removesuffix("/v1")
    return (
        _host(unquote(parts.hostname or "").lower().rstrip(".")),
        None if parts.port in (80, 443) else parts.port,
        path,
    )


def _host(name: str) -> str:
    with suppress(OSError, ValueError):  # This reads 127.1, 0x7f.0.0.1 and 2130706433 as a resolver does.
        name = socket.inet_ntoa(socket.inet_aton(name))
    with suppress(ValueError):
        address = ipaddress.ip_address(name)
        name = str(getattr(address, "ipv4_mapped", None) or address)
    return "localhost" if name in {"127.0.0.1", "::1", "0.0.0.0", "::"} else name  # noqa: S104
