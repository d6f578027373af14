"""Asks a vLLM server what it is and which models it serves."""

import ipaddress
from dataclasses import dataclass
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from django.conf import settings
from django.core.exceptions import ValidationError

from gateway.direct import direct_session

T = TypeVar("T")

TIMEOUT_SECONDS = 5
MOST_URLS = 20
MOST_BYTES = 8_000_000

_Name = Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]{1,200}\Z")]


class _Version(msgspec.Struct):
    version: _Name
    simulated: bool = False


class _Model(msgspec.Struct):
    id: _Name
    max_model_len: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


class _Models(msgspec.Struct):
    data: Annotated[list[_Model], msgspec.Meta(max_length=1000)]


class DiscoveryError(Exception):
    """The message says what went wrong. It never quotes the server's reply, which could echo the API key."""


@dataclass(frozen=True)
class Discovery:
    #: Several, joined by commas, while the URLs disagree.
    version: str
    simulated: bool
    #: The models that every URL serves, each with its context length.
    models: dict[str, int | None]


def clean_urls(urls: list[str]) -> list[str]:
    """Base URLs without `/v1`, which people paste from their client's settings."""
    if not 1 <= len(urls) <= MOST_URLS:
        raise ValidationError({"urls": f"Give between 1 and {MOST_URLS} URLs."})
    cleaned = [url.strip().rstrip("/").removesuffix("/v1") for url in urls]
    for position, url in enumerate(cleaned, 1):
        if problem := _url_problem(url):
            raise ValidationError({"urls": f"URL {position} {problem}."})
    return list(dict.fromkeys(cleaned))


def discover(urls: list[str], api_key: str) -> Discovery:
    versions = [fetch(url, "/version", api_key, _Version) for url in urls]
    lists = [
        {model.id: model.max_model_len for model in fetch(url, "/v1/models", api_key, _Models).data} for url in urls
    ]
    models = {name: length for name, length in lists[0].items() if all(name in other for other in lists)}
    if not models:
        raise DiscoveryError("The server lists no model, or its URLs have none in common.")
    return Discovery(
        version=", ".join(sorted({found.version for found in versions}))[:200],
        simulated=any(found.simulated for found in versions),
        models=models,
    )


def fetch(url: str, path: str, api_key: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(download(url, path, api_key), type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        raise DiscoveryError(f"{url}{path} did not answer as vLLM does. Is this the server's base URL?") from None


def download(url: str, path: str, api_key: str) -> bytes:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        with direct_session(settings.UPSTREAM_CA) as session:
            reply = session.get(
                url + path, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
            )
            if reply.status_code in {401, 403}:
                raise DiscoveryError(f"{url} refused the API key ({reply.status_code}).")
            if reply.status_code != 200:
                raise DiscoveryError(f"{url}{path} answered {reply.status_code}. Is this the server's base URL?")
            body = bytearray()
            for chunk in reply.iter_content(65_536):
                body += chunk
                if len(body) > MOST_BYTES:
                    raise DiscoveryError(f"{url}{path} answered with more than {MOST_BYTES:,} bytes.")
            return bytes(body)
    except requests.Timeout:
        raise DiscoveryError(f"{url} did not answer within {TIMEOUT_SECONDS} seconds.") from None
    except requests.exceptions.SSLError:
        raise DiscoveryError(f"The certificate of {url} is not trusted. Set SALTERN_UPSTREAM_CA.") from None
    except (requests.RequestException, ValueError):
        raise DiscoveryError(f"{url} cannot be reached from the portal.") from None


def _url_problem(url: str) -> str:
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        return "has a malformed host or port"
    if parts.scheme not in {"http", "https"} or not host:
        return "must start with http:// or https:// and a host"
    if "@" in parts.netloc or "?" in url or "#" in url:
        return "must hold no user, password, query or fragment; the API key has a field of its own"
    if len(url) > 500 or not url.isascii() or not url.isprintable() or " " in url:
        return "must be at most 500 ASCII characters, without spaces"
    try:
        return "is a link-local address, where no vLLM server lives" if ipaddress.ip_address(host).is_link_local else ""
    except ValueError:
        return ""
