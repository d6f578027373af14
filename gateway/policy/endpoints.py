"""The HTTP surface: which paths exist, where a key is found, and which of a caller's headers go further."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

import msgspec

from gateway.contract import Model
from gateway.policy.errors import Refusal, RequestError
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason

#: What the gateway answers by itself.
OWN_ROUTES = frozenset({"models", "model", "usage", "preflight"})

#: Compared with the path as it was sent, so no spelling of another path can be normalised into one of these.
PATHS = {
    **{path: ("POST", name) for name, route in ROUTE_TABLE.items() for path in (route.path, *route.other_paths)},
    "/v1/models": ("GET", "models"),
    "/v1/usage": ("GET", "usage"),
}
_ONE_MODEL = "/v1/models/"

#: Parts of other providers' APIs, which ordinary clients call or look for. vLLM has none of them, so asking for one is
#: no sign of probing.
_UNSUPPORTED = re.compile(
    r"/(v1/?|favicon\.ico)?|/api/.*|/v1/(responses/(compact|input_tokens)|audio/speech|messages/batches(/.*)?"
    r"|(assistants|batches|conversations|files|images|moderations|threads|traces|uploads|vector_stores)(/.*)?)"
)

#: Each in the only form that it may take.
_FORWARDED = {
    "traceparent": re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    "anthropic-version": re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"),
}


def route_of(method: str, path: str) -> str:
    """A name from `ROUTE_TABLE` or `OWN_ROUTES`, or empty."""
    expected, route = served_at(path)
    return route if method == expected else ""


def served_at(path: str) -> tuple[str, str]:
    """The method and the route, or two empty strings."""
    return PATHS.get(path) or (("GET", "model") if path.startswith(_ONE_MODEL) else ("", ""))


def no_route(path: str) -> Refusal:
    if method := served_at(path)[0]:
        return Refusal(405, Reason.PATH, f"This path takes only {method}.", headers={"Allow": method})
    return Refusal(404, Reason.PATH, f"The gateway serves only {', '.join(PATHS)}.")


def is_ordinary(path: str) -> bool:
    """Whether a client asks for it in good faith. One may try a served path by WebSocket, or from a browser."""
    return path in PATHS or _UNSUPPORTED.fullmatch(path) is not None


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


def trace_id(headers: Mapping[str, str]) -> str | None:
    parent = headers.get("traceparent")
    return parent[3:35] if parent and _FORWARDED["traceparent"].fullmatch(parent) else None


def is_anthropic(route: str) -> bool:
    return route in ROUTE_TABLE and ROUTE_TABLE[route].family == "anthropic"


def error_body(error: RequestError, route: str, headers: Mapping[str, str]) -> bytes:
    return error.body(anthropic=is_anthropic(route) or "anthropic-version" in headers)


def model_list(models: list[Model]) -> bytes:
    return msgspec.json.encode({"object": "list", "data": list(map(_described, models)), "has_more": False})


def one_model(models: list[Model], path: str) -> bytes:
    """One answer, whether or not a model that is not among these exists."""
    name = unquote(path.removeprefix(_ONE_MODEL))
    for model in models:
        if model.name == name:
            return msgspec.json.encode(_described(model))
    raise Refusal(404, Reason.MODEL, "This key may use no model of that name. /v1/models lists those that it may.")


def _described(model: Model) -> dict[str, object]:
    """In a shape that the OpenAI and the Anthropic clients can both read."""
    return {
        "id": model.name,
        "object": "model",
        "created": 0,
        "owned_by": "saltern",
        "max_model_len": model.max_tokens,
        "type": "model",
        "display_name": model.name,
        "created_at": "1970-01-01T00:00:00Z",
    }
