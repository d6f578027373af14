"""What every route does with HTTP: read the body, start a job, send events."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

import msgspec
from aiohttp import web

from simulator.bodies import B, Json, SaltedBody, parse
from simulator.engine import Task
from simulator.errors import ApiError, InvalidBodyError
from simulator.jobs import Job, admit
from simulator.server import Simulator

SIMULATOR = web.AppKey("simulator", Simulator)


class Exchange:
    """A request with a JSON object for its body."""

    def __init__(self, request: web.Request, document: object) -> None:
        if request.content_type != "application/json":
            raise InvalidBodyError("Unsupported Media Type: Only 'application/json' is allowed")
        if not isinstance(document, dict):
            raise InvalidBodyError({"type": "json_invalid", "loc": "body", "msg": "Expected a JSON object"}, "body")
        self.request = request
        self.document: Json = document
        self.simulator = request.app[SIMULATOR]

    def parse(self, shape: type[B]) -> B:
        return parse(self.document, shape, echo=self.simulator.faults.echo_salt)

    def job(self, body: SaltedBody, prompts: list[list[str]], task: Task) -> AbstractAsyncContextManager[Job]:
        path, connection, rank = self.request.path, connection_id(self.request), _rank(self.request)
        return admit(self.simulator, path, self.document, body, prompts, task, connection=connection, rank=rank)

    def require_tool_parser(self, tools: list[Json] | None, tool_choice: str | Json | None) -> None:
        """Chat and messages call this. vLLM makes no such check on /v1/responses."""
        if not self.simulator.faults.no_tool_parser:
            return
        match tool_choice or ("auto" if tools else "none"):
            case "none" | {"type": "none"}:
                return
            case "auto" | {"type": "auto"}:
                raise ApiError('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
            case {"function": {"name": name}} | {"name": name}:
                raise ApiError(f'tool_choice=function "{name}" requires --tool-call-parser to be set')
        raise ApiError('tool_choice="required" requires --tool-call-parser to be set')

    async def stream(
        self, events: AsyncIterator[Json], on_error: Callable[[ApiError], Json], *, named: bool
    ) -> web.StreamResponse:
        return await send_events(self.request, events, on_error, named=named)


async def send_events(
    request: web.Request, events: AsyncIterator[Json], on_error: Callable[[ApiError], Json], *, named: bool
) -> web.StreamResponse:
    """Server-sent events: either each `named` after its type, or unnamed and followed by [DONE]."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    await response.prepare(request)

    async def send(event: Json) -> None:
        name = f"event: {event['type']}\n".encode() if named else b""
        await response.write(name + b"data: " + msgspec.json.encode(event) + b"\n\n")

    try:
        async for event in events:
            await send(event)
    except ApiError as error:
        await send(on_error(error))
    await response.write_eof(b"" if named else b"data: [DONE]\n\n")
    return response


def connection_id(request: web.Request) -> int:
    """The client's port, which on loopback tells its connections apart."""
    return int(request.get_extra_info("peername", ("", 0))[1])


def _rank(request: web.Request) -> int | None:
    """vLLM ignores a header that is not a whole number."""
    try:
        return int(request.headers.get("X-data-parallel-rank", ""))
    except ValueError:
        return None


async def read_json(request: web.Request) -> object:
    """None if the body is not JSON. Of two equal keys the last wins, as in vLLM."""
    try:
        return msgspec.json.decode(await request.read())
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None


def json_reply(document: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


def nulls(names: str) -> Json:
    """vLLM writes out the fields it has no value for, and clients may count on finding them."""
    return dict.fromkeys(names.split())
