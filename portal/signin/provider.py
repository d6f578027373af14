"""Finds the provider's endpoints from its issuer URL. Nothing is fetched until someone signs in."""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec
import requests
from django.conf import settings
from django.core.cache import cache

from gateway.direct import FetchError, TimedOut, TooLarge, Untrusted, direct_session, fetch
from portal.signin.refusals import ProviderFault

CACHE_SECONDS = 300
CACHE_FAILURE_SECONDS = 5
MAX_BYTES = 2**20
MAX_REDIRECTS = 5
LOOPBACK = {"localhost", "127.0.0.1", "::1"}

# Gateways fetch their config from the same threads, so a provider that hangs must not be able to hold them all.
_calls = threading.BoundedSemaphore(4)


class Provider(msgspec.Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str = ""
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


def discover() -> Provider:
    key = f"provider:{settings.OIDC_ISSUER}"
    found = cache.get(key)
    if found is None:
        try:
            found = _fetch(settings.OIDC_ISSUER)
        except ProviderFault as fault:
            found = fault.problem
        cache.set(key, found, CACHE_SECONDS if isinstance(found, Provider) else CACHE_FAILURE_SECONDS)
    if isinstance(found, Provider):
        return found
    raise ProviderFault(found)


def call(method: str, url: str, **secrets: Any) -> requests.Response:
    """One deadline covers the redirects too. `secrets` are fields of a request, and follow none to another host."""
    deadline = time.monotonic() + settings.OIDC_TIMEOUT
    for _ in range(MAX_REDIRECTS + 1):
        if (left := deadline - time.monotonic()) <= 0:
            raise TimedOut
        with _session(url) as session:
            fetched = fetch(session, method, url, timeout=left, max_bytes=MAX_BYTES, **secrets)
        reply = requests.Response()
        reply.status_code, reply.raw, reply.encoding = fetched.status, io.BytesIO(fetched.body), "utf-8-sig"
        reply.headers.update(fetched.headers)
        if not reply.is_redirect:
            return reply
        try:
            target = urljoin(url, reply.headers["Location"])
            if secrets and session.should_strip_auth(url, target):
                break
        except ValueError:
            break
        _require_tls(url := target)
    raise requests.HTTPError(response=reply)


def get_json(url: str) -> Any:
    reply = call("GET", url)
    reply.raise_for_status()
    return reply.json()


@contextmanager
def asking_for(what: str) -> Iterator[None]:
    """Around each call to the provider. An error's own text is left out: it can quote a code or a token."""
    if not _calls.acquire(timeout=1):
        raise ProviderFault("The sign-in provider is slow, and too many sign-ins are waiting for it.")
    try:
        yield
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else "an error"
        raise ProviderFault(f"The sign-in provider answered with {status} when asked for {what}.") from None
    except Untrusted:
        raise ProviderFault("The sign-in provider's certificate is not trusted. See SALTERN_OIDC_CA.") from None
    except (requests.JSONDecodeError, msgspec.ValidationError):
        raise ProviderFault(f"The sign-in provider sent something unreadable when asked for {what}.") from None
    except TooLarge:
        raise ProviderFault(f"The sign-in provider sent over {MAX_BYTES >> 20} MB when asked for {what}.") from None
    except FetchError:
        raise ProviderFault(f"The sign-in provider did not answer when asked for {what}.") from None
    finally:
        _calls.release()


def _session(url: str) -> requests.Session:
    """The provider is often on the internet, so these calls do heed the environment's proxy and CA bundle."""
    found = requests.Session().merge_environment_settings(url, {}, None, settings.OIDC_VERIFY_SSL, None)
    session = direct_session()
    session.verify, session.proxies = found["verify"], found["proxies"]
    return session


def _fetch(issuer: str) -> Provider:
    _require_tls(issuer)
    with asking_for("its configuration"):
        found = msgspec.convert(get_json(f"{issuer.rstrip('/')}/.well-known/openid-configuration"), Provider)
    if found.issuer.rstrip("/") != issuer.rstrip("/"):
        raise ProviderFault(f"The sign-in provider calls itself {found.issuer}, but SALTERN_OIDC_ISSUER is {issuer}.")
    for url in (found.authorization_endpoint, found.token_endpoint, found.jwks_uri, found.userinfo_endpoint or issuer):
        _require_tls(url)
    return found


def _require_tls(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ProviderFault(f"The sign-in provider's address {url} is not a URL.") from None
    if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in LOOPBACK):
        raise ProviderFault(f"The sign-in provider's address {url} does not start with https://.")
