"""Reads the server's token counts, which each family of routes reports in its own way."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=0, le=2**40)] | None


class Tokens(Struct, frozen=True, gc=False):
    """`prompt` includes `cached`."""

    prompt: int
    cached: int
    completion: int
    estimated: bool = False


class _Details(Struct):
    cached_tokens: _Count = None


class Usage(Struct):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    prompt_tokens_details: _Details | None = None
    input_tokens: _Count = None
    output_tokens: _Count = None
    input_tokens_details: _Details | None = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None

    def tokens(self) -> Tokens | None:
        details = self.prompt_tokens_details or self.input_tokens_details
        cached = (details.cached_tokens if details else self.cache_read_input_tokens) or 0
        if self.prompt_tokens is not None:
            prompt = self.prompt_tokens
        elif self.input_tokens is not None:
            # Messages leaves what it read from the cache, and what it wrote to it, out of `input_tokens`.
            prompt = self.input_tokens + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        elif self.total_tokens is not None:
            prompt = self.total_tokens  # All that rerank reports on older releases.
        else:
            return None
        return Tokens(prompt, min(cached, prompt), self.completion_tokens or self.output_tokens or 0)


class _Holder(Struct):
    usage: Usage | None = None
    status: str | None = None


class _Ending(Struct):
    stop_reason: str | None = None


class Report(Struct):
    """The parts of a reply, or of a stream's event, that say what it cost. The rest is skipped, not built."""

    usage: Usage | None = None
    response: _Holder | None = None
    choices: msgspec.Raw = msgspec.Raw(b"null")
    error: msgspec.Raw = msgspec.Raw(b"null")
    type: str | None = None
    object: str | None = None
    status: str | int | None = None
    code: str | int | None = None
    stop_reason: str | None = None
    delta: _Ending | str | None = None

    def tokens(self) -> Tokens | None:
        usage = self.usage or (self.response and self.response.usage)
        return usage.tokens() if usage else None

    @property
    def is_usage_alone(self) -> bool:
        return self.usage is not None and bytes(self.choices) == b"[]"

    @property
    def is_failure(self) -> bool:
        return bytes(self.error) != b"null" or self.type in ("error", "response.failed") or self.object == "error"

    @property
    def error_status(self) -> int:
        """Older releases answer 200 with an error that states its own status."""
        return self.code if type(self.code) is int and 400 <= self.code < 600 else 502

    @property
    def gave_up(self) -> bool:
        """A message or a response that the server ended early. An `incomplete` one reached the caller's own limit."""
        if self.type in ("message", "message_delta"):
            return not (self.delta.stop_reason if isinstance(self.delta, _Ending) else self.stop_reason)
        return (self.response.status if self.response else self.status) in ("cancelled", "failed")


_decode = msgspec.json.Decoder(Report).decode
_skim = msgspec.json.Decoder(msgspec.defstruct("Anything", [])).decode


def is_json_object(text: bytes) -> bool:
    try:
        _skim(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return True


def read_report(text: bytes) -> Report | None:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
