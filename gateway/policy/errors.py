"""Errors, and how each family of clients expects to see them."""

import msgspec

from gateway.contract import REFUSAL_HEADER
from gateway.series import Outcome, Reason

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class RequestError(Exception):
    """The request ends with this status. The message goes to the caller, so it never holds a key or a salt."""

    def __init__(self, status: int, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.param = param
        self.reason: Reason | None = None
        self.headers: dict[str, str] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Lets one come back from the process that checks heavy bodies, whatever its class's arguments."""
        return _blank, (type(self),), vars(self)

    @property
    def outcome(self) -> Outcome:
        if self.status >= 500:
            return Outcome.SERVER_ERROR
        if self.reason is None:
            return Outcome.CLIENT_ERROR
        return Outcome.THROTTLED if self.status == 429 else Outcome.REFUSED

    @property
    def kind(self) -> str:
        return _TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")

    def body(self, *, anthropic: bool) -> bytes:
        error = {"type": self.kind, "message": self.message}
        if anthropic:
            return msgspec.json.encode({"type": "error", "error": error})
        return msgspec.json.encode({"error": error | {"param": self.param, "code": self.reason}})

    def event(self, *, anthropic: bool) -> bytes:
        """The error as the last event of a stream whose status has already been sent."""
        return b"%bdata: %b\n\n" % (b"event: error\n" if anthropic else b"", self.body(anthropic=anthropic))


class Refusal(RequestError):
    """The gateway's own decision: no server was asked."""

    def __init__(
        self,
        status: int,
        reason: Reason,
        message: str,
        *,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, param=param)
        self.reason = reason
        self.headers = {REFUSAL_HEADER: reason.value, **(headers or {})}


def _blank(kind: type[RequestError]) -> RequestError:
    return kind.__new__(kind)


def bad_field(name: str, problem: str) -> Refusal:
    return Refusal(400, Reason.FIELD, f"`{name}` {problem}", param=name)
