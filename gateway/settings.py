"""One replica's settings."""

import re
import ssl
from dataclasses import dataclass, field
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple, Self

from gateway.contract import MAX_LEASE_SECONDS, POD_PATTERN
from gateway.environment import SettingError, flag, items, number, setting
from gateway.policy.sources import Networks
from gateway.vault import VaultAccess


class Address(NamedTuple):
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    portal_url: str
    token: str = field(repr=False)
    limits_url: str = field(repr=False)
    vault: VaultAccess
    state: Path
    replica: str = ""
    listen: Address = Address("127.0.0.1", 8401)  # noqa: RUF009
    internal: Address = Address("127.0.0.1", 9401)  # noqa: RUF009
    url: str = ""
    metrics_url: str = ""
    portal_tls: ssl.SSLContext | bool = True
    upstream_tls: ssl.SSLContext | bool = True
    retire_on_exit: bool = False
    max_body_bytes: int = 32 * 1024 * 1024
    client_timeout: float = 75
    upstream_timeout: float = 600
    drain_timeout: float = 25
    #: The beat of polling, status reports, usage batches and retries.
    interval: float = 2
    trusted_proxies: Networks = ()
    cors_origins: frozenset[str] = frozenset()
    #: Keys the hash of a user in the request log. Empty is the token.
    log_key: str = field(default="", repr=False)
    #: It serves for no longer than this without the portal, which may then retire it. 0 for no lease.
    lease: int = 0
    pod: str = ""
    queue_timeout: float = 60
    #: For what open requests hold. 0 chooses it from `max_body_bytes`.
    buffer_bytes: int = 0

    def __post_init__(self) -> None:
        if 0 < self.buffer_bytes < (least := max(8 * self.max_body_bytes, 1024 * 1024)):
            raise SettingError(f"SALTERN_GATEWAY_BUFFER_BYTES must be at least {least}, to hold the largest body.")

    @property
    def buffer_limit(self) -> int:
        return self.buffer_bytes or max(16 * self.max_body_bytes, 512 * 1024 * 1024)

    @classmethod
    def from_environment(cls) -> Self:
        replica = setting("GATEWAY_REPLICA", "")
        if replica and not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", replica):
            raise SettingError("SALTERN_GATEWAY_REPLICA must be at most 100 letters, digits, dots, dashes and _.")
        token = setting("GATEWAY_TOKEN")
        if not re.fullmatch(r"[!-~]+", token):
            raise SettingError("SALTERN_GATEWAY_TOKEN must be one word. Copy it again from the portal.")
        lease, pod = number("GATEWAY_LEASE_SECONDS", 0), setting("GATEWAY_POD", "")
        if lease and not cls.interval <= lease <= MAX_LEASE_SECONDS:
            raise SettingError(
                f"SALTERN_GATEWAY_LEASE_SECONDS must be from {cls.interval} to {MAX_LEASE_SECONDS}, or 0 for no lease."
            )
        if pod and not re.fullmatch(POD_PATTERN, pod):
            raise SettingError(f"SALTERN_GATEWAY_POD must be the pod's NAMESPACE/NAME/UID, not {pod!r}.")
        _url("VAULT_URL", "http", "https")
        listen = _address("GATEWAY_LISTEN", cls.listen)
        internal = _address("GATEWAY_INTERNAL", cls.internal)
        return cls(
            portal_url=_url("PORTAL_URL", "http", "https").rstrip("/"),
            token=token,
            limits_url=_url("LIMITS_URL", "redis", "rediss", "unix"),
            vault=VaultAccess.from_environment(),
            state=Path(setting("GATEWAY_STATE")),
            replica=replica,
            listen=listen,
            internal=internal,
            url=setting("GATEWAY_URL", listen.url),
            metrics_url=setting("GATEWAY_METRICS_URL", f"{internal.url}/metrics"),
            portal_tls=_trust("PORTAL_CA"),
            upstream_tls=_trust("UPSTREAM_CA"),
            retire_on_exit=flag("GATEWAY_RETIRE_ON_EXIT"),
            max_body_bytes=_positive("GATEWAY_MAX_BODY_BYTES", cls.max_body_bytes),
            client_timeout=_positive("GATEWAY_CLIENT_TIMEOUT", cls.client_timeout),
            upstream_timeout=_positive("GATEWAY_UPSTREAM_TIMEOUT", cls.upstream_timeout),
            drain_timeout=_positive("GATEWAY_DRAIN_TIMEOUT", cls.drain_timeout),
            trusted_proxies=_networks("GATEWAY_TRUSTED_PROXIES"),
            cors_origins=_origins("GATEWAY_CORS_ORIGINS"),
            log_key=setting("GATEWAY_LOG_KEY", ""),
            queue_timeout=_positive("GATEWAY_QUEUE_TIMEOUT", cls.queue_timeout),
            buffer_bytes=number("GATEWAY_BUFFER_BYTES", cls.buffer_bytes),
            lease=lease,
            pod=pod,
        )


def _positive(name: str, default: float) -> int:
    if not (value := number(name, int(default))):
        raise SettingError(f"SALTERN_{name} must be at least 1.")
    return value


def _url(name: str, *schemes: str) -> str:
    url = setting(name)
    prefixes = tuple(f"{scheme}://" for scheme in schemes)
    if not url.startswith(prefixes):
        # The value is not quoted, because a URL can hold a password.
        raise SettingError(f"SALTERN_{name} must be a URL that starts with {' or '.join(prefixes)}.")
    return url


def _address(name: str, default: Address) -> Address:
    text = setting(name, f"{default.host}:{default.port}")
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise SettingError(f"SALTERN_{name} must be host:port, such as 127.0.0.1:{default.port}, not {text!r}.")
    return Address(host.strip("[]"), int(port))


def _networks(name: str) -> Networks:
    try:
        networks = tuple(map(ip_network, items(name)))
    except ValueError as error:
        raise SettingError(f"SALTERN_{name} must list addresses or networks, such as 10.0.4.0/24: {error}.") from None
    if any(network.prefixlen == 0 for network in networks):
        raise SettingError(f"SALTERN_{name} would let any caller state its own address. List only your proxies.")
    return networks


def _origins(name: str) -> frozenset[str]:
    """As browsers send them: in lower case, without a slash or the scheme's own port."""
    origins = set()
    for item in items(name):
        if not (found := re.fullmatch(r"([a-z][a-z0-9+.-]*)://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?/?", item.lower())):
            raise SettingError(f"SALTERN_{name} must list origins, such as https://chat.example.org, not {item!r}.")
        scheme, host, port = found.groups("")
        origins.add(f"{scheme}://{host}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}")
    return frozenset(origins)


def _trust(name: str) -> ssl.SSLContext | bool:
    if not (path := setting(name, "")):
        return True
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise SettingError(f"SALTERN_{name} names {path}, which cannot be read as PEM certificates: {error}") from None
