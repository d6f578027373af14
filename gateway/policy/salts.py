"""From a tenant's salt to the one that a request carries."""

import base64
import hmac
import secrets
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from gateway.policy.errors import bad_field
from gateway.policy.register import Caller
from gateway.routes import ROUTE_TABLE

NO_HEADERS: Mapping[str, str] = MappingProxyType({})


def derive(secret: str, *labels: str) -> str:
    digest = hmac.digest(secret.encode(), "\0".join(labels).encode(errors="surrogatepass"), "sha256")
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def scoped(salt: str, caller: Caller, route: str, body: dict[str, Any], headers: Mapping[str, str] = NO_HEADERS) -> str:
    """The tenants of a group are given the same salt by the portal, so `group` needs nothing more here."""
    tenant = caller.tenant
    if tenant.scope == "key":
        return derive(salt, "key", tenant.slug, caller.cache_account or caller.key.account)
    if tenant.scope == "user":
        source, user = user_of(caller, route, body, headers)
        if user is not None and type(user) is not str:
            raise bad_field(source, "must be a string.")
        # The same name from another source may be another person.
        kind = f"user {tenant.user_source.lower()}" if tenant.user_source else "user"
        # An application that forgets to name its users must get a cold cache, not one that they all share.
        return derive(salt, kind, tenant.slug, user) if user else secrets.token_urlsafe(32)
    return salt


def user_of(caller: Caller, route: str, body: dict[str, Any], headers: Mapping[str, str]) -> tuple[str, Any]:
    """Where the request names its user, and what it says there.

    A source that the tenant chose has no fallback: its application may set a header and pass on a user's own body.
    """
    source = "" if caller.key.probe else caller.tenant.user_source
    if source:
        return source, headers.get(source.lower()) if "-" in source else body.get(source)
    if ROUTE_TABLE[route].family == "anthropic":
        metadata = body.get("metadata")
        return "metadata.user_id", metadata.get("user_id") if type(metadata) is dict else None
    return "user", body.get("user")
