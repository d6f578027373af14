"""The request fields that the simulator acts on, and their validation. Other fields are accepted and ignored."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from simulator.errors import ApiError, InvalidBodyError, bad_parameter

Json = dict[str, Any]
MAX_CHOICES = 1024


class Body(Struct, kw_only=True):
    model: str | None = None


class SaltedBody(Body, kw_only=True):
    cache_salt: str | None = None


class GenerationBody(SaltedBody, kw_only=True):
    stream: bool | None = False
    temperature: float | None = None


class StreamOptions(Struct):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class ChoicesBody(GenerationBody, kw_only=True):
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None = 1
    ignore_eos: bool = False
    stream_options: StreamOptions | None = None
    response_format: Json | None = None
    structured_outputs: Json | None = None


class ChatCompletionRequest(ChoicesBody, kw_only=True):
    messages: list[Json]
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None


class CompletionRequest(ChoicesBody, kw_only=True):
    prompt: str | list[int | str | list[int]]
    max_tokens: int | None = 16


class ResponsesRequest(GenerationBody, kw_only=True):
    input: str | list[Json]
    instructions: str | None = None
    max_output_tokens: int | None = None
    ignore_eos: bool = False
    text: Json | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None


class AnthropicMessagesRequest(GenerationBody, kw_only=True):
    messages: list[Json]
    max_tokens: int
    system: str | list[Json] | None = None
    output_config: Json | None = None
    tools: list[Json] | None = None
    tool_choice: Json | None = None


class EmbeddingBody(SaltedBody, kw_only=True):
    encoding_format: Literal["float", "base64", "bytes", "bytes_only"] = "float"
    dimensions: Annotated[int, Meta(ge=1, le=4096)] | None = None


class EmbeddingCompletionRequest(EmbeddingBody, kw_only=True):
    input: str | list[int | str | list[int]]


class EmbeddingChatRequest(EmbeddingBody, kw_only=True):
    messages: list[Json]


class RerankRequest(SaltedBody, kw_only=True):
    query: str
    documents: str | list[str]
    top_n: Annotated[int, Meta(ge=0)] = 0


class ScoreTextRequest(SaltedBody, kw_only=True):
    text_1: str | list[str]
    text_2: str | list[str]


class AnthropicCountTokensRequest(Body, kw_only=True):
    messages: list[Json]
    system: str | list[Json] | None = None
    tools: list[Json] | None = None


class DetokenizeRequest(Body, kw_only=True):
    tokens: list[int]


class TokenizeCompletionRequest(Body, kw_only=True):
    prompt: str


class TokenizeChatRequest(Body, kw_only=True):
    messages: list[Json]


B = TypeVar("B", bound=Body)


def parse(document: Json, shape: type[B], *, echo: bool) -> B:
    """With `echo`, an error quotes the whole document, salt included."""
    try:
        _check_salt(document.get("cache_salt"))
        if document.get("stream_options") and not document.get("stream"):
            raise bad_parameter("Stream options can only be defined when `stream=True`.", "stream_options")
        body = _convert(document, shape)
    except ApiError as error:
        if echo:
            detail = {"type": "value_error", "loc": ("body",), "msg": error.message, "input": document}
            raise InvalidBodyError(detail) from None
        raise
    if isinstance(body, GenerationBody) and (body.temperature or 0) < 0:
        message = f"temperature must be non-negative, got {body.temperature}."
        raise bad_parameter(message, "temperature", body.temperature)
    return body


def _check_salt(salt: object) -> None:
    if salt is None:
        return
    if not isinstance(salt, str) or not salt:
        raise bad_parameter("Parameter 'cache_salt' must be a non-empty string if provided.", "cache_salt")
    if len(salt) > 128 or set(salt) & set("@/\\\0"):
        rule = "must be at most 128 characters and must not contain '@', '/', '\\\\', or NUL."
        raise bad_parameter(f"Parameter 'cache_salt' {rule}", "cache_salt")


def _convert(document: Json, shape: type[B]) -> B:
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", str(error)):
            kind, place, message = "missing", f"body.{missing[1]}", "Field required"
        else:
            message, _, path = str(error).partition(" - at `$")
            kind, place = "value_error", "body" + path.rstrip("`")
        detail = {"type": kind, "loc": place, "msg": message, "input": f"<dict of {len(document)} items>"}
        raise InvalidBodyError(detail, place) from None
