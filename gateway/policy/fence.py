"""Turns a caller's body into the one that goes upstream. It is built from allowed fields, never patched."""

import math
import re
import secrets
from collections.abc import Mapping, Set
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.contract import LONG_PROMPT_TOKENS, Model, Server, Shape
from gateway.policy.content import Content
from gateway.policy.errors import Refusal, bad_field
from gateway.policy.forms import encode_form
from gateway.policy.register import Caller, Register
from gateway.policy.routing import Routing
from gateway.policy.salts import NO_HEADERS, scoped
from gateway.policy.shapes import shapes_of
from gateway.policy.tools import fence_tools
from gateway.routes import IGNORED, REFUSED, REFUSED_TEMPLATE_ARGUMENTS, ROUTE_TABLE, Route
from gateway.series import Reason

MAX_SEQUENCES = 128
MAX_POOLED_INPUTS = 2048
MAX_OUTPUT_TOKENS = 10_000_000
#: vLLM's own default.
MAX_AUDIO_BYTES = 25 * 1024 * 1024
#: Counting is free, so its cost to the server is bounded here and not by tokens a minute.
MAX_COUNTED_BYTES = 4 * 1024 * 1024

# The gateway has no tokenizer. These size a reservation, which the server's own count then replaces.
BYTES_PER_TOKEN = 4
TOKENS_PER_MEDIUM = 1024
UNSTATED_OUTPUT_TOKENS = 1024
BYTES_PER_AUDIO_SECOND = 16_000

#: As vLLM counts Whisper's audio in a stream, so that a whole reply costs the same.
TOKENS_PER_AUDIO_SECOND = 100

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,40}(\[\])?")
_MAX_NAMES_LISTED = 20


class Call(Struct, frozen=True):
    """A request that may go upstream."""

    route: str
    server: Server
    model: Model
    body: dict[str, Any]
    salt: str
    stream: bool
    #: The gateway asked for a usage chunk that the caller did not.
    hide_usage: bool
    dropped: list[str]
    #: How many generations the server runs for it. Each counts as a request against the limits.
    sequences: int
    prompt_estimate: int
    output_estimate: int
    one_token: bool
    shapes: Set[str] = frozenset()
    #: The endpoints that could serve it when it was admitted.
    urls: list[str] = []
    #: The name that the caller sent, if that is a replaced model's.
    alias: str = ""
    content_type: str = "application/json"
    #: Once it has been admitted, `body` is empty and this holds it encoded.
    payload: bytes = b""
    #: The server runs each input to embed or score as a sequence too, though the limits count one request.
    prompts: int = 1

    @property
    def uses_engine(self) -> bool:
        return not ROUTE_TABLE[self.route].opens_with

    def encode(self) -> bytes:
        is_form = ROUTE_TABLE[self.route].takes_upload
        return encode_form(self.body, self.content_type) if is_form else msgspec.json.encode(self.body)

    def __repr__(self) -> str:
        return f"Call({self.route}, {self.model.name})"


def place(register: Register, caller: Caller, body: dict[str, Any]) -> tuple[Server, Model]:
    name = body.get("model")
    if type(name) is str and (placement := register.placement(caller, name)):
        return placement
    if type(name) is str and register.is_unlisted(caller, name):
        message = f"The server of {name} no longer lists it. Use another model, or tell the server's operator."
        raise Refusal(403, Reason.MODEL, message, param="model")
    # The same answer whether or not the model exists, so that one tenant learns nothing of another's.
    allowed = ", ".join(model.name for model in register.models_of(caller)[:_MAX_NAMES_LISTED]) or "none"
    message = f"`model` must name a model that this key may use. Allowed: {allowed}."
    raise Refusal(403 if type(name) is str else 400, Reason.MODEL, message, param="model")


def fence(
    caller: Caller,
    route: str,
    server: Server,
    model: Model,
    given: dict[str, Any],
    *,
    size: int,
    salt: str,
    routing: Routing | None = None,
    headers: Mapping[str, str] = NO_HEADERS,
) -> Call:
    """`size` is the length of the body in bytes, `salt` the tenant's, and `routing` the register's for the model."""
    routing = routing or Routing(server, model)
    if not caller.key.probe:
        routing.require_route(route)
    fields = ROUTE_TABLE[route]
    body, unused = _allowed(given, fields, server)
    _fence_template_arguments(body.get("chat_template_kwargs"))
    unused += fence_tools(body.get("tools"), body.get("tool_choice"))
    content = Content(server.media_hosts)
    for name in fields.content:
        content.fence(body.get(name))
    dropped = _listed([*unused, *sorted(content.dropped)], caller) if unused or content.dropped else unused
    body["model"] = model.upstream_name
    alias = given["model"] if given.get("model") in caller.tenant.aliases else ""
    if fields.opens_with or fields.takes_upload:
        # Of all shapes, only media take these routes down another path.
        media = {Shape.AUDIO} if fields.takes_upload else set(content.shapes)
        urls = routing.probe_urls(route, media) if caller.key.probe else routing.require_urls(route, media)
        call = Call(route, server, model, body, salt, False, False, dropped, 1, 0, 0, False, media, urls, alias=alias)
        return _speech(call) if fields.takes_upload else _counting(call, size - content.media_bytes)

    stream = _flag(body, "stream")
    hide_usage = stream and "stream_options" in fields.allowed and not _ask_for_usage(body)
    if fields.family == "responses":
        body["store"] = False  # The server's default is to keep the reply, where any caller could fetch it.
    body["cache_salt"] = salt = scoped(salt, caller, route, given, headers)

    prompts, sequences = _fan_out(body, fields)
    caps = [cap for name in fields.output_caps if (cap := _count(body, name, 0, MAX_OUTPUT_TOKENS)) is not None]
    output = 0
    if fields.output_caps:
        output = caps[0] if caps and caps[0] else UNSTATED_OUTPUT_TOKENS
    if fields.repeated and prompts > 1:
        size += _repeated_bytes(body.get(fields.repeated)) * (prompts - 1)
    prompt = max(size - content.media_bytes, 0) // BYTES_PER_TOKEN + content.media * TOKENS_PER_MEDIUM
    shapes = shapes_of(body, fields, content)
    if size - content.media_bytes > LONG_PROMPT_TOKENS * BYTES_PER_TOKEN:
        shapes.add(Shape.LONG)
    if model.max_tokens:
        prompt, output = min(prompt, model.max_tokens * prompts), min(output, model.max_tokens)
    urls = routing.probe_urls(route, shapes) if caller.key.probe else routing.require_urls(route, shapes)
    return Call(
        route,
        server,
        model,
        body,
        salt,
        stream,
        hide_usage,
        dropped,
        sequences,
        prompt,
        output * sequences,
        output == 1,
        shapes,
        urls,
        alias=alias,
        prompts=prompts,
    )


def _counting(call: Call, text_bytes: int) -> Call:
    if text_bytes > MAX_COUNTED_BYTES:
        raise Refusal(413, Reason.BODY, f"At most {MAX_COUNTED_BYTES:,} bytes of text are counted at once. Send less.")
    return call


def _speech(call: Call) -> Call:
    body = call.body
    if not body.get("file"):
        raise bad_field("file", "must be an audio file.")
    if len(body["file"]) > MAX_AUDIO_BYTES:
        raise Refusal(413, Reason.BODY, f"The file is larger than {MAX_AUDIO_BYTES:,} bytes. Compress it or split it.")
    stream = _flag(body, "stream")
    hide_usage = stream and not _flag(body, "stream_include_usage")
    if stream or (call.route == "translations" and body.get("response_format", "json") in ("json", "text")):
        body |= dict.fromkeys(("stream", "stream_include_usage", "stream_continuous_usage_stats"), True)
    return replace(
        call,
        stream=stream,
        hide_usage=hide_usage,
        prompt_estimate=math.ceil(len(body["file"]) / BYTES_PER_AUDIO_SECOND) * TOKENS_PER_AUDIO_SECOND,
        # Random, so that no file can hold it and so add fields of its own.
        content_type=f"multipart/form-data; boundary={secrets.token_hex(16)}",
    )


def _allowed(given: dict[str, Any], fields: Route, server: Server) -> tuple[dict[str, Any], list[str]]:
    body: dict[str, Any] = {}
    dropped: list[str] = []
    for name, value in given.items():
        if name in fields.allowed:
            body[name] = value
        elif name in fields.other_names:
            body.setdefault(fields.other_names[name], value)
        elif name in IGNORED or (name == "best_of" and value == (given.get("n") or 1)):
            dropped += [name] if value else []
        elif name in REFUSED:
            if value:
                raise bad_field(name, f"is refused: it {REFUSED[name]}.")
        elif name in ("model", "cache_salt"):
            continue
        elif name in server.extra_fields:
            body[name] = value
        elif len(dropped) <= _MAX_NAMES_LISTED:
            dropped.append(name)
    return body, dropped


def _listed(dropped: list[str], caller: Caller) -> list[str]:
    """The names go into a header. The field that names the user has had its effect."""
    names = (name for name in dict.fromkeys(dropped) if not name or name != caller.tenant.user_source)
    return [name if _PLAIN_NAME.fullmatch(name) else "?" for name in islice(names, _MAX_NAMES_LISTED)]


def _repeated_bytes(query: Any) -> int:
    """Several queries are paired with as many documents, so only a single one is read again."""
    if type(query) is list and len(query) == 1:
        query = query[0]
    return len(query) if type(query) is str else 0


def _fence_template_arguments(arguments: Any) -> None:
    if arguments is None:
        return
    if type(arguments) is not dict:
        raise bad_field("chat_template_kwargs", "must be an object.")
    for name in arguments:
        if name in REFUSED_TEMPLATE_ARGUMENTS:
            raise bad_field(f"chat_template_kwargs.{name}", f"is refused: it {REFUSED_TEMPLATE_ARGUMENTS[name]}.")


def _ask_for_usage(body: dict[str, Any]) -> bool:
    """Make the stream end with the server's own count. Returns whether the caller wanted that too."""
    options = body.get("stream_options") or {}
    if type(options) is not dict:
        raise bad_field("stream_options", "must be an object.")
    wanted = _flag(options, "include_usage")
    body["stream_options"] = {"include_usage": True}
    if wanted and _flag(options, "continuous_usage_stats"):
        body["stream_options"]["continuous_usage_stats"] = True
    return wanted


def _fan_out(body: dict[str, Any], fields: Route) -> tuple[int, int]:
    """How many prompts the body holds, and how many sequences it generates (1 where it generates none)."""
    prompts = 1
    for name in fields.batches:
        batch = body.get(name)
        # A list of numbers is one prompt, already in tokens.
        if type(batch) is list and not all(type(item) is int for item in batch):
            prompts = max(prompts, len(batch))
        most = MAX_SEQUENCES if fields.output_caps else MAX_POOLED_INPUTS
        if prompts > most:
            raise bad_field(name, f"may hold at most {most} items. Split the request.")
    if not fields.output_caps:
        return prompts, 1
    return prompts, prompts * (_count(body, "n", 1, MAX_SEQUENCES // prompts) or 1)


# The server turns "true" and "100" into the values they spell. A field that the gateway acts on must therefore have
# its proper type, or the two would disagree about what was asked.


def _flag(body: dict[str, Any], name: str) -> bool:
    value = body.get(name)
    if value is not None and type(value) is not bool:
        raise bad_field(name, "must be true or false.")
    return bool(value)


def _count(body: dict[str, Any], name: str, least: int, most: int) -> int | None:
    value = body.get(name)
    if type(value) is float and value.is_integer():
        value = body[name] = int(value)
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise bad_field(name, f"must be a whole number from {least} to {most}.")
    return value
