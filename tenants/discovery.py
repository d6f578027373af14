"""Asks each endpoint of a server what it is and which models it serves."""

import ipaddress
import re
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import msgspec
from django.conf import settings
from django.core.exceptions import ValidationError

from gateway import direct
from tenants.models.servers import Server, join_versions

T = TypeVar("T")

TIMEOUT_SECONDS = 5
MAX_URLS = 200
ASKED_AT_ONCE = 50
MAX_BYTES = 8_000_000

#: One URL may lead to processes of several versions. This many answers miss one process in eight once in 5,000 times.
VERSION_SAMPLES = 64
SAMPLING_SECONDS = 10
SAMPLING_THREADS = 4
#: A /version with more different answers than this holds a time or a counter, and counts as absent.
MAX_VERSIONS = 8

_ENGINE_LABEL = re.compile(rb'^vllm:cache_config_info[^\n]{0,4000}?[{,]engine="([0-9]{1,2})"', re.MULTILINE)

NO_ENDPOINT = "The source lists no endpoint that is ready."

_Name = Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]{1,200}\Z")]


class _Version(msgspec.Struct):
    version: _Name | int | float = ""
    simulated: bool = False


class _Model(msgspec.Struct):
    id: _Name
    max_model_len: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


class _Models(msgspec.Struct):
    data: Annotated[list[_Model], msgspec.Meta(max_length=1000)]


class DiscoveryError(Exception):
    """The message says what went wrong. It never quotes the server's reply, which could echo the API key."""


class KeyRefused(DiscoveryError):
    pass


@dataclass(frozen=True)
class Answer:
    """What one endpoint said."""

    #: The context length of each model that it lists.
    models: dict[str, int | None]
    #: None when /version failed, so that the known version stands.
    versions: set[str] | None = None
    simulated: bool = False
    #: Its data-parallel ranks. None when /metrics failed, so that the known number stands.
    engines: int | None = None


@dataclass(frozen=True)
class Discovery:
    #: Several, joined by commas, while the URLs disagree.
    version: str
    simulated: bool
    #: The models that any URL serves, each with its smallest context length.
    models: dict[str, int | None]
    #: By URL. If there are none, the fields above hold for every URL.
    endpoints: dict[str, Answer | DiscoveryError] = field(default_factory=dict, compare=False)

    @property
    def errors(self) -> dict[str, DiscoveryError]:
        return {url: found for url, found in self.endpoints.items() if isinstance(found, DiscoveryError)}

    def require_an_answer(self) -> None:
        if self.endpoints and len(self.errors) == len(self.endpoints):
            raise DiscoveryError(summarise(list(map(str, self.errors.values()))))


def summarise(errors: list[str]) -> str:
    """A fleet that is down has hundreds."""
    return " ".join(errors[:3]) + (f" {len(errors) - 3} more failed." if len(errors) > 3 else "")


def clean_urls(urls: list[str]) -> list[str]:
    """Base URLs without `/v1`, which people paste from their client's settings."""
    if not 1 <= len(urls) <= MAX_URLS:
        raise ValidationError({"urls": f"Give between 1 and {MAX_URLS} URLs."})
    cleaned = [url.strip().rstrip("/").removesuffix("/v1") for url in urls]
    for position, url in enumerate(cleaned, 1):
        if problem := _url_problem(url):
            raise ValidationError({"urls": f"URL {position} {problem}."})
    return list(dict.fromkeys(cleaned))


def discover(urls: list[str], api_key: str, known: Mapping[str, set[str]] | None = None) -> Discovery:
    """Like `ask_endpoints`, but an error if none answers."""
    found = ask_endpoints(urls, api_key, known or {})
    found.require_an_answer()
    return found


def ask_endpoints(urls: list[str], api_key: str, known: Mapping[str, set[str]]) -> Discovery:
    """Ask many at once, so that a dead one delays and hides nothing. `known` is from `known_versions`."""
    if not urls:
        return Discovery("", False, {}, {"": DiscoveryError(NO_ENDPOINT)})
    with ThreadPoolExecutor(ASKED_AT_ONCE) as pool:
        results = list(pool.map(lambda url: _ask(url, api_key, known.get(url, set())), urls))
    answers = [result for result in results if isinstance(result, Answer)]
    return Discovery(
        version=join_versions(version for answer in answers for version in answer.versions or ())[:200],
        simulated=any(answer.simulated for answer in answers),
        models=all_models(answer.models for answer in answers),
        endpoints=dict(zip(urls, results, strict=True)),
    )


def known_versions(server: Server) -> dict[str, set[str]]:
    return {endpoint.url: endpoint.versions for endpoint in server.endpoints.exclude(discovered_at=None)}


def all_models(lists: Iterable[Mapping[str, int | None]]) -> dict[str, int | None]:
    """Every model in any list, with the smallest context length that is given for it."""
    merged: dict[str, int | None] = {}
    for models in lists:
        for name, length in models.items():
            merged[name] = min((n for n in (length, merged.get(name)) if n is not None), default=None)
    return merged


def fetch(url: str, path: str, api_key: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(download(url, path, api_key), type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        raise DiscoveryError(f"{url}{path} did not answer as vLLM does. Is this the server's base URL?") from None


def download(url: str, path: str, api_key: str) -> bytes:
    reply = _get(url, path, api_key)
    if reply.status in {401, 403}:
        raise KeyRefused(f"{url} refused the API key ({reply.status}).")
    if reply.status != 200:
        advice = "It may still be starting." if reply.status >= 500 else "Is this the server's base URL?"
        raise DiscoveryError(f"{url}{path} answered {reply.status}. {advice}")
    return reply.body


def _ask(url: str, api_key: str, known: set[str]) -> Answer | DiscoveryError:
    try:
        models = {model.id: model.max_model_len for model in fetch(url, "/v1/models", api_key, _Models).data}
    except DiscoveryError as error:
        return error
    if not models:
        return DiscoveryError(f"{url} lists no model.")
    return replace(_with_versions(url, api_key, known, models), engines=_engines(url, api_key))


def _engines(url: str, api_key: str) -> int | None:
    """One of several processes that each serve some of the ranks lists only its own, and is left to choose."""
    try:
        labels = set(_ENGINE_LABEL.findall(download(url, "/metrics", api_key)))
    except DiscoveryError:
        return None
    return len(labels) if labels and labels == {b"%d" % rank for rank in range(len(labels))} else 1


def _with_versions(url: str, api_key: str, known: set[str], models: dict[str, int | None]) -> Answer:
    if (first := _version(url, api_key)) is None:
        return Answer(models)
    if known == {first.version}:
        return Answer(models, known, first.simulated)
    replies = [first, *_sample_versions(url, api_key)]
    if None not in replies and known - {reply.version for reply in replies if reply}:
        # A version that was missed by chance would count as new when it is next seen, and close the endpoint.
        replies += _sample_versions(url, api_key)
    versions = {str(reply.version) for reply in replies if reply} | (known if None in replies else set())
    simulated = any(reply.simulated for reply in replies if reply)
    return Answer(models, versions if len(versions) <= MAX_VERSIONS else {""}, simulated)


def _sample_versions(url: str, api_key: str) -> list[_Version | None]:
    deadline = time.monotonic() + SAMPLING_SECONDS

    def sample(_: int) -> _Version | None:
        return _version(url, api_key) if time.monotonic() < deadline else None

    with ThreadPoolExecutor(SAMPLING_THREADS) as pool:
        return list(pool.map(sample, range(VERSION_SAMPLES)))


def _version(url: str, api_key: str) -> _Version | None:
    """None if it failed for now. Routers and forks may have no /version or an odd one, and that is no failure."""
    try:
        reply = _get(url, "/version", api_key)
        if reply.status >= 500 or reply.status in {408, 429}:
            return None
        found = msgspec.json.decode(reply.body, type=_Version) if reply.status == 200 else _Version()
    except DiscoveryError:
        return None
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return _Version()
    # A comma and a space are what separates several versions.
    return _Version(join_versions([" ".join(str(found.version).replace(",", " ").split())]), found.simulated)


def _get(url: str, path: str, api_key: str) -> direct.Fetched:
    """On a new connection each time, because a Kubernetes Service chooses the pod by connection."""
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        with direct.direct_session(settings.UPSTREAM_CA) as session:
            return direct.fetch(
                session, "GET", url + path, timeout=TIMEOUT_SECONDS, max_bytes=MAX_BYTES, headers=headers
            )
    except direct.TooLarge:
        raise DiscoveryError(f"{url}{path} answered with more than {MAX_BYTES:,} bytes.") from None
    except direct.TimedOut:
        raise DiscoveryError(f"{url} did not answer within {TIMEOUT_SECONDS} seconds.") from None
    except direct.Untrusted:
        raise DiscoveryError(f"The certificate of {url} is not trusted. Set SALTERN_UPSTREAM_CA.") from None
    except direct.FetchError:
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
