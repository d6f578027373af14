"""One request, from its first byte to its log line."""

import asyncio
import logging
import time
from collections.abc import Mapping
from types import MappingProxyType

from gateway.limits.limiter import Reservation
from gateway.limits.meter import Meter
from gateway.policy.endpoints import route_of, secret_of
from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.policy.register import Caller
from gateway.policy.replies import Reply
from gateway.policy.tokens import Tokens
from gateway.request_ids import new_id, with_key
from gateway.series import Outcome, Reason
from gateway.sharing.queue import Queue, Ticket

logger = logging.getLogger(__name__)


class Visit:
    """Filled in as the request gets further. One that is given no other ending was abandoned by its caller."""

    caller: Caller | None = None
    source = ""
    #: The digest of a key that was refused, if it had the form of one.
    refused_key = ""
    #: A keyed hash of the user that it names.
    user: str | None = None
    #: The number of the config version that decided it.
    version: int | None = None
    #: The bytes of its body read so far, and the tenant that they count against.
    size = 0
    sender = ""
    #: The bytes counted against that tenant's memory.
    held = 0
    #: The meters that count its body, if that is large, until it has been checked.
    expected_by: list[Meter] | None = None
    #: Its body, for as long as it may have to be checked again, and the config, caller and salt of the last check.
    raw = b""
    checked_with: tuple[int, Caller, str] | None = None
    #: The seconds of CPU that checking its body took, if that was large.
    effort = 0.0
    #: Only ever a model that the caller may use, so that it is safe as a label and in a log.
    model = ""
    call: Call | None = None
    #: The endpoint that a probe named, and the header that names its engine to the server.
    pinned_url: str | None = None
    engine_header: Mapping[str, str] = MappingProxyType({})
    #: The URL that got the request, and the seconds that it waited for a place there.
    endpoint = ""
    waited = 0.0
    place: tuple[Queue, Ticket] | None = None
    counting_turn: asyncio.Semaphore | None = None
    #: The URLs that did not start on it, when it went to the present one, and its sequences times their time there.
    tried: tuple[str, ...] = ()
    sent_at: float | None = None
    sequence_seconds = 0.0
    reservation: Reservation | None = None
    #: What it will be charged.
    tokens: Tokens | None = None
    first_token: float | None = None
    status = 499
    outcome = Outcome.CANCELLED
    reason: Reason | None = None

    def __init__(self, method: str, path: str, headers: Mapping[str, str]) -> None:
        self.method = method
        self.path = path
        self.headers = headers
        self.route = route_of(method, path)
        self.secret = secret_of(headers)
        self.sent_salt = "x-cache-salt" in headers
        self.id = new_id()
        self.reply_headers = {"Content-Type": "application/json", "X-Request-Id": self.id}
        self._started = time.perf_counter()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def identify(self, caller: Caller | None) -> None:
        self.caller = caller
        if caller:
            self.id = self.reply_headers["X-Request-Id"] = with_key(self.id, caller.key.id)

    def succeed(self) -> None:
        self.status, self.outcome = 200, Outcome.OK

    def fail(self, error: Exception) -> RequestError:
        """Returns what to tell the caller."""
        if not isinstance(error, RequestError):
            logger.error("The request %s met a fault in the gateway.", self.id, exc_info=error)
            error = RequestError(500, f"The gateway failed. Give its operator the request id {self.id}.")
        self.status, self.outcome, self.reason = error.status, error.outcome, error.reason
        self.reply_headers |= error.headers
        return error

    def pass_whole(self, reply: Reply, text: bytes) -> bytes:
        self.tokens = None  # A reply that turns out to be no answer is not charged.
        body = reply.whole(text)
        self.tokens = reply.tokens
        if self.tokens.completion == 1:
            self.first_token = self.elapsed
        self.succeed()
        return body

    def pass_bytes(self, reply: Reply, metadata: str | None) -> None:
        """Embeddings as bytes. Without `metadata` the server gives no count, and the estimate stands."""
        self.reply_headers["Content-Type"] = "application/octet-stream"
        if metadata is not None:
            self.reply_headers["metadata"] = reply.description(metadata)
        self.tokens = reply.tokens
        self.succeed()

    def begin_stream(self) -> None:
        streaming = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        self.reply_headers |= streaming

    def pass_chunk(self, reply: Reply, chunk: bytes) -> bytes:
        """An empty chunk ends the stream."""
        events = reply.feed(chunk) if chunk else reply.rest()
        self.follow(reply)
        return events

    def follow(self, reply: Reply) -> None:
        """Note how far a stream has got."""
        self.tokens = reply.tokens
        if self.first_token is None and reply.tokens_seen:
            self.first_token = self.elapsed
        if reply.failed:
            self.status, self.outcome = 502, Outcome.SERVER_ERROR
            if not reply.tokens_seen:
                self.tokens = None
        elif reply.ended:
            # Clients hang up as soon as they see the last event, which is not abandoning the request.
            self.succeed()
