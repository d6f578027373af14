"""One probe: who sends it, where to, and what came back."""

import secrets
import threading
import time
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec

from gateway.contract import ALL_ROUTES, ENDPOINT_HEADER, ENGINE_HEADER, REFUSAL_HEADER, UPSTREAM_HEADER
from gateway.direct import FetchError, TimedOut, TooLarge, Untrusted, direct_session, fetch
from gateway.policy.tokens import Report, Tokens, read_report
from isolation.probes.bodies import Form, fields_for

CONNECT_SECONDS = 5
#: A busy CPU server has taken over 20 s for its first request.
REPLY_SECONDS = 120
MAX_BYTES = 2_000_000
#: Stop after this many timeouts.
MAX_TIMEOUTS = 2


class Unanswered(Exception):
    """No verdict can be drawn, for the reason in the message. The message never quotes a reply."""


class OutOfTime(Unanswered):
    """The client's lifetime is over."""


class NoGateway(Unanswered):
    """The probe did not get through a gateway, which says nothing about the server."""


class Unserved(Unanswered):
    """The model does not serve this route."""


class Rejected(Unanswered):
    """The server is up, and finds the probe invalid."""


@dataclass(frozen=True)
class Target:
    """One route of one model at one endpoint."""

    model: str
    route: str
    #: The endpoint's index in the config's `urls`, for a gateway that does not know `url`.
    upstream: int | None = None
    url: str = ""
    form: Form = ()
    #: The data-parallel rank. Some routes and most routers ignore it.
    engine: int | None = None


@dataclass(frozen=True)
class Sender:
    """Someone whom the gateway gives one salt."""

    gateway: str
    secret: str = field(repr=False)
    #: Under the `user` cache scope, a request without one could never hit.
    user: str = "probe"
    #: A salt of the sender's own choosing, which the gateway must not heed.
    forged_salt: str = ""

    def as_new_user(self) -> "Sender":
        """Under the `user` cache scope, a sender with a salt that has never been used."""
        return replace(self, user=f"probe-{secrets.token_hex(8)}")


@dataclass(frozen=True)
class Reply:
    status: int
    #: Why the gateway answered by itself. Empty if anything else did.
    refusal: str
    seconds: float
    body: bytes = field(repr=False)
    headers: str = field(repr=False)

    @cached_property
    def _reports(self) -> list[Report]:
        """Of the whole reply, or of those events of a stream that hold a count or an error."""
        lines = (line for line in self.body.splitlines() if b'"usage"' in line or b'"error"' in line)
        texts = [self.body] if self.body.lstrip().startswith(b"{") else [line.removeprefix(b"data:") for line in lines]
        return list(filter(None, map(read_report, texts)))

    @property
    def tokens(self) -> Tokens | None:
        return next(filter(None, (report.tokens() for report in reversed(self._reports))), None)

    @property
    def is_error(self) -> bool:
        """An error can come with status 200: in a stream, and on older releases in a whole reply."""
        in_body = self.body.lstrip().startswith(b'{"object":"error"') or any(r.is_failure for r in self._reports)
        return self.status != 200 or in_body

    def __str__(self) -> str:
        return f"{self.status} (refused by the gateway: {self.refusal})" if self.refusal else str(self.status)


class Client:
    """Counts what it sends, and sends nothing after `lifetime` seconds. Threads may share one."""

    def __init__(self, *, ca_file: str = "", lifetime: float = 3600, timeout: float = REPLY_SECONDS) -> None:
        self.sent = self.prompt_tokens = self._timeouts = 0
        #: Whether a gateway served a probe without confirming its endpoint, and so went by `Target.upstream`.
        self.went_by_index = False
        self._deadline, self._timeout = time.monotonic() + lifetime, timeout
        self._session, self._counting = direct_session(ca_file), threading.Lock()

    def close(self) -> None:
        self._deadline = 0
        self._session.close()

    def request(
        self,
        method: str,
        url: str,
        *,
        secret: str = "",
        body: Any = None,
        patience: float | None = None,
        headers: dict[str, str] | None = None,
    ) -> Reply:
        """`patience` is a timeout in seconds for this request alone, which may run out without stopping the rest."""
        if time.monotonic() > self._deadline:
            raise OutOfTime("The checks ran out of time.")
        if self._timeouts >= MAX_TIMEOUTS:
            raise Unanswered("Earlier probes timed out, so no more were sent.")
        headers = (headers or {}) | ({"Authorization": f"Bearer {secret}"} if secret else {})
        limits: dict[str, Any] = {"timeout": patience or self._timeout, "connect_timeout": CONNECT_SECONDS}
        with self._counting:
            self.sent += 1
        started = time.perf_counter()
        try:
            answer = fetch(self._session, method, url, headers=headers, max_bytes=MAX_BYTES, **_sent(body), **limits)
        except TimedOut as error:
            self._timeouts += patience is None
            raise Unanswered(f"No answer came within {limits['timeout']:g} seconds.") from error
        except TooLarge as error:
            raise Unanswered(f"The answer was over {MAX_BYTES:,} bytes.") from error
        except Untrusted as error:
            raise NoGateway("The certificate is not trusted.") from error
        except FetchError as error:
            raise NoGateway("The gateway cannot be reached.") from error
        if ENDPOINT_HEADER in headers and answer.status == 200 and ENDPOINT_HEADER not in answer.headers:
            self.went_by_index = True
        refusal = answer.headers.get(REFUSAL_HEADER, "")
        return Reply(
            status=answer.status,
            refusal=refusal if refusal.isalpha() and len(refusal) < 20 else "",
            seconds=time.perf_counter() - started,
            body=answer.body,
            headers=msgspec.json.encode(dict(answer.headers)).decode(),
        )

    def post(self, sender: Sender, target: Target, fields: dict[str, Any]) -> Reply:
        body: dict[str, Any] = {"model": target.model, **fields}
        body |= {"metadata": {"user_id": sender.user}} if target.route == "messages" else {"user": sender.user}
        pins = {UPSTREAM_HEADER: target.upstream, ENDPOINT_HEADER: target.url or None, ENGINE_HEADER: target.engine}
        headers = {name: str(value) for name, value in pins.items() if value is not None}
        if salt := sender.forged_salt:
            body |= {"cache_salt": salt, "extra_body": {"cache_salt": salt}}
            headers["X-Cache-Salt"] = salt
        return self.request(
            "POST", sender.gateway + ALL_ROUTES[target.route], secret=sender.secret, body=body, headers=headers
        )

    def ask(self, sender: Sender, target: Target, prompt: str) -> Reply:
        """Have the server read a prompt, or raise why it did not."""
        padded = zlib.crc32(sender.user.encode()) % 2 == 0
        reply = self.post(sender, target, fields_for(target.route, prompt, target.form, padded=padded))
        if not reply.is_error:
            with self._counting:
                self.prompt_tokens += reply.tokens.prompt if reply.tokens else 0
            return reply
        # vLLM says so with 404 or 501, and older releases with 400 or even 200. The LiteLLM plug-in closes a route,
        # and an older gateway lacks the path.
        declined = reply.status in (200, 400) and b"not support" in reply.body
        if reply.refusal in ("route", "path") or (not reply.refusal and (declined or reply.status in (404, 405, 501))):
            raise Unserved(f"The model does not serve this route: the answer was {reply}.")
        if reply.refusal == "field":
            raise NoGateway("This gateway cannot send a probe to the endpoint. Upgrade the gateways.")
        if reply.refusal in ("key", "model", "unavailable"):
            raise NoGateway(f"A probe was answered with {reply}.")
        error = Rejected if reply.status in (200, 400, 413, 422) and not reply.refusal else Unanswered
        raise error(f"A probe was answered with {'an error' if reply.status == 200 else reply}.")


def _sent(body: Any) -> dict[str, Any]:
    """A body with a file goes as a form."""
    if not (isinstance(body, dict) and "file" in body):
        return {"json": body}
    return {"files": {"file": body["file"]}, "data": {name: value for name, value in body.items() if name != "file"}}
