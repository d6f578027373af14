"""Whether a connection that carries secrets is protected on its way. Used by the portal and the gateway alike."""

import ipaddress
import os
from urllib.parse import parse_qsl, unquote, urlsplit

from gateway.environment import SettingError, items, setting

_HTTP = "Use https://"
_REDIS = "Use rediss:// with ssl_cert_reqs left at required (add ?ssl_ca_certs=FILE for a private authority)"
_POSTGRES = "Add ?sslmode=verify-full&sslrootcert=FILE"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_trusted(host: str) -> bool:
    """Whether the way to this host needs no TLS: it is this machine, a socket file, or vouched for."""
    return not host or host.startswith("/") or is_loopback(host) or host in map(str.lower, items("PLAINTEXT_HOSTS"))


def weaknesses(urls: dict[str, str]) -> list[str]:
    """What is wrong with the URL of each named setting. A URL can hold a password, so only its host is quoted."""
    return [problem for name, url in urls.items() if (problem := _weakness(f"SALTERN_{name}", url))]


def gateway_weaknesses() -> list[str]:
    return weaknesses({name: setting(name, "") for name in ("PORTAL_URL", "LIMITS_URL", "VAULT_URL")})


def refuse(problems: list[str]) -> None:
    if problems:
        raise SettingError("\n- ".join(["These settings are unsafe in production:", *problems]))


def _weakness(variable: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query))
    except ValueError:
        return f"{variable} is not a URL. Percent-encode any special characters in its password."
    host = unquote(parts.hostname or "")
    if parts.scheme.startswith(("postgres", "psql", "pgsql")):
        host = query.get("host") or host or os.environ.get("PGHOST", "")
        verified, advice = query.get("sslmode", os.environ.get("PGSSLMODE")) == "verify-full", _POSTGRES
    elif parts.scheme.startswith("redis"):
        checks_chain = query.get("ssl_cert_reqs", "required") == "required"
        checks_name = query.get("ssl_check_hostname", "true").lower() == "true"
        verified, advice = parts.scheme == "rediss" and checks_chain and checks_name, _REDIS
    else:
        verified, advice = parts.scheme == "https", _HTTP
    if verified or is_trusted(host):
        return ""
    return (
        f"{variable} reaches {host} without verified TLS. {advice}, "
        f"or add {host} to SALTERN_PLAINTEXT_HOSTS if the network to it is protected by other means."
    )
