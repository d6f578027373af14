"""Replies of the audio routes, which are charged as prompt tokens by the length of the audio."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gateway.contract import AUDIO_ROUTES
from gateway.policy.errors import RequestError
from gateway.policy.fence import TOKENS_PER_AUDIO_SECOND, Call
from gateway.policy.replies import Reply, unfinished
from gateway.policy.tokens import Tokens

_Seconds = Annotated[float, Meta(ge=0, le=10**7)] | None


class _Length(Struct):
    seconds: _Seconds = None


class _Transcript(Struct):
    usage: _Length = msgspec.field(default_factory=_Length)
    duration: _Seconds = None


class _Delta(Struct):
    content: str | None = None


class _Choice(Struct):
    delta: _Delta


class _Chunk(Struct):
    choices: list[_Choice] = []


def reply_to(call: Call, api_keys: Sequence[str]) -> Reply:
    return (AudioReply if call.route in AUDIO_ROUTES else Reply)(call, api_keys)


class AudioReply(Reply):
    __slots__ = ()

    @property
    def tokens(self) -> Tokens:
        """Every chunk of a stream has the count, so leaving early saves nothing. The text is free, as few replies
        count it."""
        counted = self._reported or self._running
        return Tokens(counted.prompt, 0, 0) if counted else Tokens(self._call.prompt_estimate, 0, 0, estimated=True)

    def whole(self, text: bytes) -> bytes:
        if text.startswith(b"data:"):
            return self._gathered(text)
        body = super().whole(text)
        try:
            transcript = msgspec.json.decode(text, type=_Transcript, strict=False)  # Older releases quote `duration`.
        except msgspec.DecodeError:
            return body
        seconds = transcript.duration if transcript.usage.seconds is None else transcript.usage.seconds
        if seconds is not None:
            self._reported = Tokens(math.ceil(seconds) * TOKENS_PER_AUDIO_SECOND, 0, 0)
        return body

    def _gathered(self, stream: bytes) -> bytes:
        """A translation that the gateway asked for as a stream, because only that says how long the audio was."""
        events = self.feed(stream) + self.rest()
        if self.failed:
            raise unfinished()
        lines = (line[5:] for line in events.splitlines() if line.startswith(b"data:") and b"{" in line)
        try:
            choices = [choice for line in lines for choice in msgspec.json.decode(line, type=_Chunk).choices]
        except msgspec.DecodeError:
            raise RequestError(502, "The model server's reply is not a translation.") from None
        return msgspec.json.encode({"text": "".join(choice.delta.content or "" for choice in choices)})
