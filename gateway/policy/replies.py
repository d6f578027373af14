"""What the server says, made fit for the caller: no secret, the model's public name, and errors in their shape."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import msgspec

from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.policy.routing import urls_of
from gateway.policy.tokens import Tokens, read_report
from gateway.routes import ROUTE_TABLE

REDACTED = b"[redacted]"
MAX_ERROR_BYTES = 64 * 1024
MAX_EVENT_BYTES = 32 * 1024 * 1024
#: Far below `MAX_ERROR_BYTES`, so that the caller never sees the place where a long error was cut before scrubbing.
MAX_MESSAGE_LENGTH = 2000

#: Validation errors shorten long values, so an error can hold part of a salt. This much of one is cut out.
_FRAGMENT = 8

#: Finds a shorter start of the salt by its place. An error also repeats the caller's text, so from a known start the
#: caller could learn the rest a character at a time, by seeing which of its guesses are cut out.
_ECHOED_SALT = re.compile(rb"""(cache_salt\\*['"]?\s*[:=]\s*\\*['"])[\w-]{1,43}""")


def scrub(text: bytes, salt: str, api_keys: Sequence[str] = ()) -> bytes:
    """Cut out the secrets and every recognisable part of the salt. Too slow, and too eager, for anything but errors."""
    spans = [(echo.end(1), echo.end()) for echo in _ECHOED_SALT.finditer(text)]
    for start in range(max(len(salt) - _FRAGMENT, 0) + 1):
        fragment = salt[start : start + _FRAGMENT].encode()
        at = text.find(fragment)
        while at >= 0:
            spans.append((at, at + len(fragment)))
            at = text.find(fragment, at + 1)
    parts: list[bytes] = []
    kept_from = 0
    for start, end in sorted(spans):
        if start > kept_from or not parts:
            parts += [text[kept_from:start], REDACTED]
        kept_from = max(kept_from, end)
    text = b"".join([*parts, text[kept_from:]])
    # Only whole: an API key often has a known start, from which cutting out its parts would give the rest away.
    for api_key in api_keys:
        text = text.replace(api_key.encode(), REDACTED)
    return text


def _scrub_error(text: bytes, call: Call, api_keys: Sequence[str]) -> bytes:
    """A router's or LiteLLM's error can name an endpoint, which is not a tenant's to know."""
    urls = [url.rstrip("/") for url in urls_of(call.server)]
    # A bare name such as `vllm` is also an ordinary word of these messages.
    hosts = [host for url in urls if "." in (host := urlsplit(url).netloc) or ":" in host]
    return scrub(text, call.salt, [*api_keys, *urls, *hosts])


def upstream_error(call: Call, status: int, text: bytes, api_keys: Sequence[str]) -> RequestError:
    if status in (401, 403):
        return RequestError(502, "The model server refused the gateway's API key. Tell the gateway's operator.")
    if status == 404:
        # vLLM's own words list the other models on the server.
        return RequestError(404, f"The server does not offer {call.model.name} on this route. Tell its operator.")
    if not 400 <= status < 600:
        return RequestError(502, f"The model server answered with the unexpected status {status}.")
    message, param = _explanation(text)

    def clean(words: str) -> str:
        return _scrub_error(words.encode(), call, api_keys).decode(errors="replace")[:MAX_MESSAGE_LENGTH]

    return RequestError(status, clean(message) or f"The model server answered {status}.", param=clean(param) or None)


def _explanation(text: bytes) -> tuple[str, str]:
    error: Any
    try:
        error = msgspec.json.decode(text)
        error = error.get("error", error)
        message, param = error["message"], error.get("param")
    except (msgspec.DecodeError, UnicodeError, RecursionError, AttributeError, KeyError, TypeError):
        return text.decode(errors="replace").strip(), ""
    return str(message), param if isinstance(param, str) else ""


@lru_cache(maxsize=1024)
def _renaming(upstream_name: str, name: str) -> tuple[re.Pattern[bytes], bytes]:
    # Inside a JSON string the quotes would be escaped, so this cannot match generated text.
    pattern = re.compile(rb'"model": ?' + re.escape(msgspec.json.encode(upstream_name)))
    return pattern, b'"model":' + msgspec.json.encode(name).replace(b"\\", b"\\\\")


class Reply:
    """Follows one successful reply, whole or as a stream."""

    __slots__ = ("_api_keys", "_call", "_pending", "_reported", "_running", "_salt", "ended", "failed", "tokens_seen")

    def __init__(self, call: Call, api_keys: Sequence[str] = ()) -> None:
        self._call = call
        self._api_keys = api_keys
        self._salt = call.salt.encode()
        self._pending = bytearray()
        self._reported: Tokens | None = None
        #: The last count that came beside text. It may be of one sequence so far, so it stands only if the stream ends.
        self._running: Tokens | None = None
        self.tokens_seen = 0
        #: The stream carried an error after its status had said 200.
        self.failed = False
        #: The stream's last event has passed.
        self.ended = False

    @property
    def tokens(self) -> Tokens:
        """The server's count, or an estimate when the reply ended without one."""
        return self._reported or Tokens(self._call.prompt_estimate, 0, self.tokens_seen, estimated=True)

    def whole(self, text: bytes) -> bytes:
        report = read_report(text)
        self._reported = report.tokens() if report else None
        if self._reported is None:
            self.tokens_seen = min(self._call.output_estimate, len(text) // 4)
        return self._clean(text)

    def feed(self, chunk: bytes) -> bytes:
        """The events that this chunk completes. A partial one waits, or a secret could slip out in two halves."""
        if not self._pending and chunk.endswith(b"\n\n"):
            return self._events(chunk)
        searched = max(len(self._pending) - 2, 0)
        self._pending += chunk.replace(b"\r", b"")
        end = self._pending.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._pending) > MAX_EVENT_BYTES:
                raise RequestError(502, "The model server sent an event too large to relay.")
            return b""
        events = bytes(self._pending[: end + 2])
        del self._pending[: end + 2]
        return self._events(events)

    def rest(self) -> bytes:
        """What is left when the stream ends in the middle of an event."""
        return self._events(_scrub_error(bytes(self._pending), self._call, self._api_keys)) if self._pending else b""

    def _events(self, events: bytes) -> bytes:
        route = ROUTE_TABLE[self._call.route]
        marks = events.count(route.token_mark)
        if marks and not self.tokens_seen and route.family == "openai":
            # Chat opens with a chunk that names the role and holds no token.
            marks -= len(re.findall(rb'"role": ?"assistant"(?:, ?"content": ?(?:""|null))?}', events))
        self.tokens_seen += max(marks, 0)
        if b'"usage"' in events or b'"error"' in events:
            events = b"\n\n".join(event for event in map(self._inspect, events.split(b"\n\n")) if event is not None)
        if self._reported is not None or self._running is not None:
            # The other families report usage once, at the end. Generated text cannot hold a bare newline.
            self.ended = route.family != "openai" or b"data: [DONE]\n" in events
            if self.ended and not self.failed:
                self._reported = self._reported or self._running
        return self._clean(events)

    def _inspect(self, event: bytes) -> bytes | None:
        if b'"usage"' not in event and b'"error"' not in event:
            return event
        report = read_report(event.partition(b"data:")[2])
        if report is not None and (report.is_usage_alone or ROUTE_TABLE[self._call.route].family != "openai"):
            self._reported = report.tokens() or self._reported
        elif report is not None:
            self._running = report.tokens() or self._running
        if report is None or report.is_failure:
            self.failed = self.failed or report is not None
            return _scrub_error(event, self._call, self._api_keys)
        return None if self._call.hide_usage and report.is_usage_alone else event

    def _clean(self, text: bytes) -> bytes:
        model = self._call.model
        if model.name != model.upstream_name:
            pattern, replacement = _renaming(model.upstream_name, model.name)
            text = pattern.sub(replacement, text)
        return text.replace(self._salt, REDACTED)
