"""From a tenant's salt to the one that a request carries."""

import base64
import hmac
import secrets
from typing import Any

from gateway.policy.errors import bad_field
from gateway.policy.register import Caller
from gateway.routes import ROUTE_TABLE


def derive(secret: str, *labels: str) -> str:
    digest = hmac.digest(secret.encode(), "\0".join(labels).encode(), "sha256")
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def scoped(salt: str, caller: Caller, route: str, body: dict[str, Any]) -> str:
    """The tenants of a group are given the same salt by the portal, so `group` needs nothing more here."""
    tenant = caller.tenant
    if tenant.scope == "key":
        return derive(salt, "key", tenant.slug, caller.cache_account or caller.key.account)
    if tenant.scope == "user":
        # An application that forgets to name its users must get a cold cache, not one that they all share.
        user = _user(route, body)
        return derive(salt, "user", tenant.slug, user) if user else secrets.token_urlsafe(32)
    return salt


def _user(route: str, body: dict[str, Any]) -> str | None:
    if ROUTE_TABLE[route].family == "anthropic":
        metadata = body.get("metadata")
        name, user = "metadata.user_id", metadata.get("user_id") if type(metadata) is dict else None
    else:
        name, user = "user", body.get("user")
    if user is not None and type(user) is not str:
        raise bad_field(name, "must be a string.")
    return user
