"""From the bytes of a body to the bytes that go upstream. Pure, so that another process can do it."""

import time
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gateway.contract import AUDIO_ROUTES, Config
from gateway.policy.errors import RequestError
from gateway.policy.fence import Call, fence, place
from gateway.policy.forms import parse_form
from gateway.policy.parsing import parse
from gateway.policy.register import Caller, Register
from gateway.policy.replies import Reply
from gateway.policy.salts import user_of
from gateway.policy.tokens import Tokens


class Submission(Struct, frozen=True):
    caller: Caller
    route: str
    headers: Mapping[str, str]
    raw: bytes
    salt: str

    def __repr__(self) -> str:
        return f"Submission({self.route})"


class Checked(Struct):
    """A call or an error, and what the log and the metrics need in either case."""

    call: Call | None = None
    error: RequestError | None = None
    model: str = ""
    sent_salt: bool = False
    user: str | None = None
    #: Seconds of CPU.
    effort: float = 0


def check(given: Submission, register: Register, openers: bytes | None = None) -> Checked:
    """The call holds its body encoded, because a parsed one can take thirty times the memory."""
    caller, found, started = given.caller, Checked(), time.perf_counter()
    try:
        if given.route in AUDIO_ROUTES:
            body = parse_form(given.raw, given.headers.get("content-type", ""))
        else:
            body = parse(given.raw, openers)
        found.sent_salt = "cache_salt" in body
        found.user = user_of(caller, given.route, body, given.headers)[1]
        server, model = place(register, caller, body)
        found.model = model.name
        routing, size = register.routing[server.name, model.name], len(given.raw)
        call = fence(
            caller, given.route, server, model, body, size=size, salt=given.salt, routing=routing, headers=given.headers
        )
        found.call = replace(call, body={}, payload=call.encode())
    except RequestError as error:
        error.__context__ = None
        found.error = error.with_traceback(None)  # Its frames would keep the parsed body.
    found.effort = time.perf_counter() - started
    return found


# Jobs for the child process.


def check_apart(given: Submission, config: Config, raw: bytes) -> tuple[Checked, bytes]:
    register = Register()
    register.apply(config)
    found = check(replace(given, raw=raw), register)
    if (call := found.call) is None:
        return found, b""
    return replace(found, call=replace(call, payload=b"")), call.payload


def clean_apart(reply: Reply, text: bytes) -> tuple[Tokens | RequestError, bytes]:
    try:
        text = reply.whole(text)
    except RequestError as error:
        return error.with_traceback(None), b""
    return reply.tokens, text


def clean_events_apart(reply: Reply, events: bytes) -> tuple[Reply, bytes]:
    return reply, reply.clean_events(events)
