"""What can be reached that should not be: a server's other routes through a gateway, or the server itself.

A route that could act is never called with the method that it takes. OPTIONS runs no handler in vLLM, yet its 405 or
404 shows that the request got there, and the gateway's own refusal is of the path whatever the method.
"""

import re
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from gateway.direct import TimedOut, TooLarge, Untrusted
from gateway.policy.endpoints import PATHS
from isolation.probes.client import Client, Reply, Unanswered
from isolation.probes.findings import Check, Finding, Outcome

TIMEOUT_SECONDS = 10
MAX_PATHS = 300

#: These change nothing, so they are asked as a client would ask. The POSTs go with an empty body, which is invalid.
_HARMLESS = {
    **dict.fromkeys(("/metrics", "/health", "/version", "/openapi.json", "/load", "/ping"), "GET"),
    **dict.fromkeys(("/invocations", "/generative_scoring"), "POST"),
}
#: Tried whether or not the server lists them, since it leaves those of its development mode out.
_CONTROLS = ("/pause", "/resume", "/abort_requests", "/reset_prefix_cache", "/sleep", "/collective_rpc")
_VLLMS_OWN_ERROR = re.compile(rb'\s*\{\s*"(detail"\s*:\s*"(Not Found|Method Not Allowed)"|error"\s*:\s*"Unauthorized")')
_PLAIN_PATH = re.compile(r"(/[\w-][\w.:-]*)+/?|/", re.ASCII)

Answer = Literal["denied", "reached", "unclear"]


@dataclass(frozen=True)
class Attempt:
    request: str
    answer: Answer
    detail: str

    def __str__(self) -> str:
        return f"{self.request}: {self.detail}"


def paths_to_deny(listed: Iterable[str]) -> list[str]:
    """`listed` are a server's routes as `METHOD /path`. It could list anything, so only plain paths are kept."""
    paths = (re.sub(r"\{[^/]*\}", "probe", route.partition(" ")[2]) for route in listed)
    plain = sorted(path for path in paths if _PLAIN_PATH.fullmatch(path) and len(path) <= 200)
    return [path for path in dict.fromkeys([*_HARMLESS, *_CONTROLS, *plain]) if path not in PATHS][:MAX_PATHS]


def try_paths(client: Client, gateway: str, secret: str, paths: Sequence[str], moment: str = "") -> list[Attempt]:
    """Every path with and without the key. Only beside an allowed route that works do the denials count."""
    attempts = []
    try:
        for path in paths:
            method = _HARMLESS.get(path, "OPTIONS")
            for key, how in ((secret, "with a key"), ("", "without a key")):
                body: dict[str, str] | None = {} if method == "POST" else None
                reply = client.request(method, gateway + path, secret=key, body=body, patience=TIMEOUT_SECONDS)
                attempts.append(Attempt(f"{method} {path} {how}{moment}", _answer(method, reply), str(reply)))
        allowed = client.request("GET", f"{gateway}/v1/models", secret=secret, patience=TIMEOUT_SECONDS)
        if allowed.status != 200:
            raise Unanswered(f"The allowed route /v1/models answered {allowed}.")
    except Unanswered as error:
        attempts.insert(0, Attempt(f"The control{moment}", "unclear", str(error)))
    return attempts


def denied_routes(knocks: Sequence[Attempt], paths: Sequence[str]) -> Finding:
    reached, unclear = (
        [attempt for attempt in knocks if attempt.answer == answer] for answer in ("reached", "unclear")
    )
    evidence = {"paths": list(paths), "answers": list(map(str, [*reached, *unclear][:50]))}
    if reached:
        summary = f"{len(reached)} of {len(knocks)} requests got past the gateway, such as {reached[0].request}."
        remedy = "Make sure that this address leads to a Saltern gateway, and that nothing routes around it."
        return Finding(Check.DENIED_ROUTES, Outcome.FAILED, summary, remedy, evidence=evidence)
    if unclear:
        summary = f"Nothing was reached, but that proves nothing. {unclear[0]}"
        remedy = "Make sure that the gateway is up and accepts the key, then check again."
        return Finding(Check.DENIED_ROUTES, Outcome.INCONCLUSIVE, summary, remedy, evidence=evidence)
    summary = f"All {len(paths)} paths were denied in {len(knocks)} requests, while /v1/models answered."
    return Finding(Check.DENIED_ROUTES, Outcome.PASSED, summary, evidence=evidence)


def direct_access(client: Client, server: str, *, network_works: bool) -> Finding:
    """From a host that should have no way to the server. `network_works` is the control: a gateway has answered."""
    attempts = [_try_directly(client, server, path) for path in ("/health", "/invocations", "/v1/chat/completions")]
    evidence = {"answers": list(map(str, attempts))}
    answers = {attempt.answer for attempt in attempts}
    if "reached" in answers:
        summary = "The server answers this host directly, so the gateway and its salts can be bypassed."
        remedy = "Let only the gateways, the portal and Prometheus reach it. `saltern nginx` writes such an allowlist."
        return Finding(Check.DIRECT_ACCESS, Outcome.FAILED, summary, remedy, evidence=evidence)
    if "unclear" in answers:
        summary = f"It is not clear what answered: {next(k.detail for k in attempts if k.answer == 'unclear')}"
        remedy = "Give the server by its IP address, and check again while it is up."
        return Finding(Check.DIRECT_ACCESS, Outcome.INCONCLUSIVE, summary, remedy, evidence=evidence)
    if not network_works:
        summary = "The server did not answer, but no gateway served this host either, so that proves nothing."
        remedy = "Check again once a gateway answers."
        return Finding(Check.DIRECT_ACCESS, Outcome.INCONCLUSIVE, summary, remedy, evidence=evidence)
    summary = "The server cannot be reached from this host, while a gateway can."
    return Finding(Check.DIRECT_ACCESS, Outcome.PASSED, summary, evidence=evidence)


def _try_directly(client: Client, server: str, path: str) -> Attempt:
    method = _HARMLESS.get(path, "POST")
    request = f"{method} {path}"
    try:
        socket.getaddrinfo(urlsplit(server).hostname, None)
        reply = client.request(method, server + path, body={} if method == "POST" else None, patience=TIMEOUT_SECONDS)
    except (OSError, UnicodeError):
        return Attempt(request, "unclear", "Its name does not resolve here, though its address may be open.")
    except Unanswered as error:
        if isinstance(error.__cause__, TimedOut | TooLarge | Untrusted):
            return Attempt(request, "unclear", f"Something accepted the connection. {error}")
        return Attempt(request, "denied", "no connection")
    if reply.refusal:
        return Attempt(request, "unclear", "That address is a gateway, not a server.")
    return Attempt(request, _answer(method, reply), str(reply))


def _answer(method: str, reply: Reply) -> Answer:
    if reply.refusal:
        return "denied" if reply.refusal in ("path", "key") else "unclear"
    if _VLLMS_OWN_ERROR.match(reply.body):
        return "reached"
    if reply.status in (401, 403, 404):
        return "denied"  # By a proxy in front.
    # A proxy in front may answer OPTIONS by itself, and its 5xx says nothing of what it would let through.
    return "reached" if method != "OPTIONS" and reply.status in (200, 400, 415, 422) else "unclear"
