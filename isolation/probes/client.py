"""One probe: who sends it, where to, and what came back."""

import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
import requests

from gateway.contract import REFUSAL_HEADER, ROUTES, UPSTREAM_HEADER
from gateway.direct import direct_session
from gateway.policy.tokens import Tokens, read_report

CONNECT_SECONDS = 5
#: A busy CPU server has taken over 20 s for its first request.
REPLY_SECONDS = 120
MOST_BYTES = 2_000_000
#: After this many, a server that is drowning is left in peace.
MOST_TIMEOUTS = 2


class Unanswered(Exception):
    """No verdict can be drawn, for the reason in the message. The message never quotes a reply."""


class Unserved(Unanswered):
    """The model does not serve this route."""


class Rejected(Unanswered):
    """The server is up, and finds the probe invalid."""


@dataclass(frozen=True)
class Target:
    """One route of one model at one of its server's URLs."""

    model: str
    route: str
    #: The index of the URL, for a server that has several.
    upstream: int | None = None


@dataclass(frozen=True)
class Sender:
    """Someone whom the gateway gives one salt."""

    gateway: str
    secret: str = field(repr=False)
    #: Under the `user` cache scope, a request without one could never hit.
    user: str = "probe"
    #: A salt of the sender's own choosing, which the gateway must not heed.
    forged_salt: str = ""


@dataclass(frozen=True)
class Reply:
    status: int
    #: Why the gateway answered by itself. Empty if anything else did.
    refusal: str
    seconds: float
    body: bytes = field(repr=False)
    headers: str = field(repr=False)

    @property
    def tokens(self) -> Tokens | None:
        report = read_report(self.body)
        return report.tokens() if report else None

    def __str__(self) -> str:
        return f"{self.status} (refused by the gateway: {self.refusal})" if self.refusal else str(self.status)


class Client:
    """Counts what it sends, and sends nothing after `lifetime` seconds."""

    def __init__(self, *, ca_file: str = "", lifetime: float = 3600) -> None:
        self.sent = self._timeouts = 0
        self._deadline = time.monotonic() + lifetime
        self._session = direct_session(ca_file)

    def close(self) -> None:
        self._session.close()

    def request(
        self,
        method: str,
        url: str,
        *,
        secret: str = "",
        body: Any = None,
        patience: float = REPLY_SECONDS,
        headers: dict[str, str] | None = None,
    ) -> Reply:
        if time.monotonic() > self._deadline:
            raise Unanswered("The checks ran out of time.")
        if self._timeouts >= MOST_TIMEOUTS:
            raise Unanswered("Earlier probes went unanswered, so no more were sent.")
        headers = (headers or {}) | ({"Authorization": f"Bearer {secret}"} if secret else {})
        self.sent += 1
        started = time.perf_counter()
        try:
            with self._session.request(
                method,
                url,
                json=body,
                headers=headers,
                timeout=(CONNECT_SECONDS, patience),
                allow_redirects=False,
                stream=True,
            ) as answer:
                text = bytearray()
                for chunk in answer.iter_content(65_536):
                    text += chunk
                    if len(text) > MOST_BYTES:
                        break
        except requests.ReadTimeout as error:
            self._timeouts += patience >= REPLY_SECONDS
            raise Unanswered(f"No answer came within {patience:g} seconds.") from error
        except requests.exceptions.SSLError as error:
            raise Unanswered("The certificate is not trusted.") from error
        except (requests.RequestException, ValueError) as error:
            raise Unanswered("The gateway cannot be reached.") from error
        refusal = answer.headers.get(REFUSAL_HEADER, "")
        return Reply(
            status=answer.status_code,
            refusal=refusal if refusal.isalpha() and len(refusal) < 20 else "",
            seconds=time.perf_counter() - started,
            body=bytes(text),
            headers=msgspec.json.encode(dict(answer.headers)).decode(),
        )

    def post(self, sender: Sender, target: Target, fields: dict[str, Any]) -> Reply:
        body: dict[str, Any] = {"model": target.model, **fields}
        body |= {"metadata": {"user_id": sender.user}} if target.route == "messages" else {"user": sender.user}
        headers = {} if target.upstream is None else {UPSTREAM_HEADER: str(target.upstream)}
        if salt := sender.forged_salt:
            body |= {"cache_salt": salt, "extra_body": {"cache_salt": salt}}
            headers["X-Cache-Salt"] = salt
        return self.request(
            "POST", sender.gateway + ROUTES[target.route], secret=sender.secret, body=body, headers=headers
        )

    def ask(self, sender: Sender, target: Target, prompt: str) -> Reply:
        """Have the server read a prompt, or raise why it did not."""
        reply = self.post(sender, target, fields_for(target.route, prompt))
        if reply.status == 200 and not reply.body.lstrip().startswith((b'{"error":{', b'{"object":"error"')):
            return reply
        # vLLM says so with 404 or 501, and older releases with 400 or even 200. The LiteLLM plug-in closes a route.
        declined = reply.status in (200, 400) and b"not support" in reply.body
        if reply.refusal == "route" or (not reply.refusal and (declined or reply.status in (404, 405, 501))):
            raise Unserved(f"The model does not serve this route: the answer was {reply}.")
        error = Rejected if reply.status in (400, 422) and not reply.refusal else Unanswered
        raise error(f"A probe was answered with {reply}.")


def fields_for(route: str, prompt: str) -> dict[str, Any]:
    """The least that makes a route read the prompt. With one token of output, a reply's time is that of the first."""
    chat = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 1}
    fields: dict[str, dict[str, Any]] = {
        "chat": chat,
        "completions": {"prompt": prompt, "max_tokens": 1},
        "responses": {"input": prompt, "max_output_tokens": 1},
        "messages": chat,
        "embeddings": {"input": prompt},
        "rerank": {"query": prompt, "documents": ["probe"]},
    }
    return fields[route]
