"""What the server says, made fit for the caller: no secret, the model's public name, and errors in their shape."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.policy.naming import with_public_name
from gateway.policy.routing import urls_of
from gateway.policy.tokens import Tokens, is_json_object, read_report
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

#: A character that needs no escape and has one all the same. In an error, which may quote JSON or Python inside
#: JSON, there can be any number of backslashes. Elsewhere a pair of them is text, and stays.
_ESCAPED_IN_ERROR = re.compile(rb"(?<!\\)\\++(?:(?:u00|x)([2-7][0-9A-Fa-f])|(?=/))")
_ESCAPED = re.compile(rb"\\\\|\\u00([2-7][0-9A-Fa-f])")
_NEEDS_ESCAPE = b'"\\\x7f'

#: How each family's stream ends. Generated text can hold neither a bare newline nor a bare quote.
_LAST_EVENT = {
    "openai": re.compile(rb"data: ?\[DONE\]\n"),
    "responses": re.compile(rb'"type": ?"response\.(?:completed|incomplete)"'),
    "anthropic": re.compile(rb'"type": ?"message_stop"'),
}
_ERROR_EVENT = b"event: error\n"
#: vLLM answers 200 with what it has so far when it is paused, or its engine fails.
_GAVE_UP = re.compile(rb'"finish_reason": ?"(?:abort|error)"')


def unfinished() -> RequestError:
    return RequestError(502, "The model server stopped before its reply was complete. Try again.")


def _plain(escape: re.Match[bytes]) -> bytes:
    if escape[1] is None:
        return escape[0] if escape.re is _ESCAPED else b""
    character = bytes([int(escape[1], 16)])
    return escape[0] if character in _NEEDS_ESCAPE else character


def scrub(text: bytes, salt: str, api_keys: Sequence[str] = ()) -> bytes:
    """Cut out the secrets and every recognisable part of the salt. Too slow, and too eager, for anything but errors."""
    text = _ESCAPED_IN_ERROR.sub(_plain, text)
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


class Reply:
    """Follows one successful reply, whole or as a stream."""

    __slots__ = ("_api_keys", "_call", "_family", "_pending", "_reported", "_running", "ended", "failed", "tokens_seen")

    def __init__(self, call: Call, api_keys: Sequence[str] = ()) -> None:
        self._call = call
        self._api_keys = api_keys
        self._family = ROUTE_TABLE[call.route].family
        self._pending = bytearray()
        self._reported = None if call.uses_engine else Tokens(0, 0, 0)
        #: The last count that came beside text. It may be of one sequence so far, so it stands only if the stream ends.
        self._running: Tokens | None = None
        self.tokens_seen = 0
        #: The stream carried an error after its status had said 200, or broke off.
        self.failed = False
        #: The stream's last event has passed.
        self.ended = False

    @property
    def tokens(self) -> Tokens:
        """The server's count, or an estimate when the reply ended without one."""
        return self._reported or Tokens(self._call.prompt_estimate, 0, self.tokens_seen, estimated=True)

    def whole(self, text: bytes) -> bytes:
        """Raises `RequestError` unless it is a complete answer."""
        report = read_report(text)
        if report is None and not is_json_object(text):
            raise unfinished()
        if report is not None and report.is_failure:
            raise upstream_error(self._call, report.error_status, text[:MAX_ERROR_BYTES], self._api_keys)
        if report is not None and (report.gave_up or (self._family == "openai" and _GAVE_UP.search(text))):
            raise unfinished()
        self._reported = self._reported or (report.tokens() if report else None)
        if self._reported is None:
            self.tokens_seen = min(self._call.output_estimate, len(text) // 4)
        return self._clean(text)

    def description(self, metadata: str) -> str:
        """The header that describes embeddings as bytes. It has the reply's usage, and the model's name."""
        return json.dumps(json.loads(self.whole(metadata.encode(errors="replace"))))  # As ASCII, on one line.

    def feed(self, chunk: bytes) -> bytes:
        """The events that this chunk completes, fit for the caller."""
        events = self.complete_events(chunk)
        return self.clean_events(events) if events else b""

    def complete_events(self, chunk: bytes) -> bytes:
        """As the server sent them. A partial one waits, or a secret could slip out in two halves."""
        if not self._pending and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(len(self._pending) - 2, 0)
        self._pending += chunk.replace(b"\r", b"")
        end = self._pending.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._pending) > MAX_EVENT_BYTES:
                raise RequestError(502, "The model server sent an event too large to relay.")
            return b""
        events = bytes(self._pending[: end + 2])
        del self._pending[: end + 2]
        return events

    def rest(self) -> bytes:
        """Call when the server has sent all. A last event may lack its blank line, but no more."""
        last = bytes(self._pending).rstrip()
        data = last.partition(b"data:")[2].strip()
        events = self.clean_events(last + b"\n\n") if data == b"[DONE]" or is_json_object(data) else b""
        return events if self.ended or self.failed else events + self._interrupted()

    def _interrupted(self) -> bytes:
        self.failed = True
        return unfinished().event(anthropic=self._family == "anthropic")

    def clean_events(self, events: bytes) -> bytes:
        marks = events.count(ROUTE_TABLE[self._call.route].token_mark)
        if marks and not self.tokens_seen and self._family == "openai":
            # Chat opens with a chunk that names the role and holds no token.
            marks -= len(re.findall(rb'"role": ?"assistant"(?:, ?"content": ?(?:""|null))?}', events))
        self.tokens_seen += max(marks, 0)
        if _needs_reading(events):
            events = b"".join(self._inspect(event) for event in events.split(b"\n\n") if event)
        if not self.ended and _LAST_EVENT[self._family].search(events):
            self.ended = True
            if not self.failed:
                self._reported = self._reported or self._running
        return self._clean(events)

    def _inspect(self, event: bytes) -> bytes:
        if not _needs_reading(event):
            return event + b"\n\n"
        report = read_report(event.partition(b"data:")[2])
        if report is not None and (report.is_usage_alone or self._family != "openai"):
            self._reported = report.tokens() or self._reported
        elif report is not None:
            self._running = report.tokens() or self._running
        is_error = _ERROR_EVENT in event or (report is not None and report.is_failure)
        if is_error or report is None:
            self.failed = self.failed or is_error
            return _scrub_error(event, self._call, self._api_keys) + b"\n\n"
        if report.gave_up or (self._family == "openai" and _GAVE_UP.search(event)):
            return b"" if self.failed else self._interrupted()
        return b"" if self._call.hide_usage and report.is_usage_alone else event + b"\n\n"

    def _clean(self, text: bytes) -> bytes:
        if b"\\u00" in text:
            text = _ESCAPED.sub(_plain, text)
        call = self._call
        model = replace(call.model, name=call.alias) if call.alias else call.model
        text = with_public_name(text, model, is_flat=self._family == "openai")
        return text.replace(self._call.salt.encode(), REDACTED)


def _needs_reading(events: bytes) -> bool:
    """Whether any may hold a count or a failure. Most hold neither, and are not parsed."""
    return b'"usage"' in events or b'error"' in events or b'"abort"' in events or _ERROR_EVENT in events
