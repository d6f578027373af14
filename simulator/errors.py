"""Errors in vLLM's shapes."""

from typing import Any


class ApiError(Exception):
    """A refusal or a failure, to be sent to the client."""

    def __init__(
        self, message: str, status: int = 400, kind: str = "BadRequestError", param: str | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.status, self.kind, self.param = message, status, kind, param

    def openai_shape(self) -> dict[str, Any]:
        return {"error": {"message": self.message, "type": self.kind, "param": self.param, "code": self.status}}

    def anthropic_shape(self) -> dict[str, Any]:
        return {"type": "error", "error": {"type": self.kind, "message": self.message}}


class InvalidBodyError(ApiError):
    """Raised before a route's own code runs, so it has OpenAI's shape even on /v1/messages."""

    def __init__(self, detail: object, param: str | None = None) -> None:
        super().__init__(f"1 validation error:\n  {detail}", kind="Bad Request", param=param)

    def anthropic_shape(self) -> dict[str, Any]:
        return self.openai_shape()


def engine_failure(status: int, quote: str = "") -> ApiError:
    return ApiError(f"Simulated engine failure.{quote}", status, "InternalServerError")


def too_long(limit: int, tokens: int, consequence: str) -> ApiError:
    message = (
        f"This model's maximum context length is {limit} tokens. However, your prompt contains at least "
        f"{tokens} input tokens, {consequence}. Please reduce the length of the input prompt."
    )
    return bad_parameter(message, "input_tokens", tokens)


def bad_parameter(message: str, param: str, value: object = None) -> ApiError:
    shown = "" if value is None else f", value={value}"
    return ApiError(f"{message} (parameter={param}{shown})", param=param)
