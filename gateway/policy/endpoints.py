"""The HTTP surface: which paths exist, where a key is found, and which of a caller's headers go further."""

import re
from collections.abc import Mapping

import msgspec

from gateway.contract import ROUTES, Model
from gateway.policy.errors import Refusal, RequestError
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason

#: Compared with the path as it was sent, so no spelling of another path can be normalised into one of these.
_PATHS = {path: ("POST", name) for name, path in ROUTES.items()} | {"/v1/models": ("GET", "models")}

#: Each in the only form that it may take.
_FORWARDED = {
    "traceparent": re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    "anthropic-version": re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"),
}


def route_of(method: str, path: str) -> str:
    """A name from `ROUTES`, `models`, or empty."""
    expected, route = _PATHS.get(path, ("", ""))
    return route if method == expected else ""


def no_route(path: str) -> Refusal:
    if path in _PATHS:
        method = _PATHS[path][0]
        return Refusal(405, Reason.PATH, f"This path takes only {method}.", headers={"Allow": method})
    return Refusal(404, Reason.PATH, f"The gateway serves only {', '.join(_PATHS)}.")


def secret_of(headers: Mapping[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" and secret else headers.get("x-api-key", "")


def require_readable(headers: Mapping[str, str], limit: int) -> None:
    require_within(int(headers.get("content-length", 0)), limit)
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, Reason.BODY, "The body must not be compressed. Send it without Content-Encoding.")


def require_within(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, Reason.BODY, f"The body is larger than {limit:,} bytes. Send less at once.")


def too_slow(patience: float) -> Refusal:
    return Refusal(408, Reason.BODY, f"The body did not arrive within {patience:g} seconds.")


def forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    chosen = {"Content-Type": "application/json"}
    for name, form in _FORWARDED.items():
        if (value := headers.get(name)) and form.fullmatch(value):
            chosen[name] = value
    return chosen


def is_anthropic(route: str) -> bool:
    return route in ROUTE_TABLE and ROUTE_TABLE[route].family == "anthropic"


def error_body(error: RequestError, route: str, headers: Mapping[str, str]) -> bytes:
    return error.body(anthropic=is_anthropic(route) or "anthropic-version" in headers)


def model_list(models: list[Model]) -> bytes:
    """In a shape that the OpenAI and the Anthropic clients can both read."""
    entries = [
        {
            "id": model.name,
            "object": "model",
            "created": 0,
            "owned_by": "saltern",
            "max_model_len": model.max_tokens,
            "type": "model",
            "display_name": model.name,
            "created_at": "1970-01-01T00:00:00Z",
        }
        for model in models
    ]
    return msgspec.json.encode({"object": "list", "data": entries, "has_more": False})
