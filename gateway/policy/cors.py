"""Lets pages of listed origins call the gateway from a browser. A key is never a cookie, so none is sent unasked."""

import re
from collections.abc import Mapping

from gateway.contract import DROPPED_HEADER, REFUSAL_HEADER
from gateway.policy.endpoints import served_at

_RATES = (f"X-RateLimit-{x}-{unit}" for x in ("Limit", "Remaining", "Reset") for unit in ("Requests", "Tokens"))
_OTHERS = ("X-Request-Id", "Retry-After", "X-Should-Retry", "metadata")
_EXPOSED = ", ".join([REFUSAL_HEADER, DROPPED_HEADER, *_OTHERS, *_RATES])
_HEADER_NAMES = re.compile(r"[A-Za-z0-9_, -]{1,2000}")


def cors_headers(origins: frozenset[str], headers: Mapping[str, str]) -> dict[str, str]:
    """For every reply, errors included, or the page could not read why it was refused."""
    if (origin := headers.get("origin", "")) not in origins:
        return {"Vary": "Origin"}
    return {"Vary": "Origin", "Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": _EXPOSED}


def preflight_headers(origins: frozenset[str], path: str, headers: Mapping[str, str]) -> dict[str, str]:
    """For an OPTIONS request. Empty unless it is a listed origin's preflight of a served route."""
    method = served_at(path)[0]
    if headers.get("origin") not in origins or not method or headers.get("access-control-request-method") != method:
        return {}
    # Each client library adds headers of its own. Allowing them is harmless, since none is forwarded.
    asked = headers.get("access-control-request-headers", "")
    return {
        "Access-Control-Allow-Methods": method,
        "Access-Control-Allow-Headers": asked if _HEADER_NAMES.fullmatch(asked) else "authorization, content-type",
        "Access-Control-Max-Age": "3600",
    }
