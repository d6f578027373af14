"""The public port. In order: route, key, model, fields, limits, salt, forward, meter, log."""

import asyncio
import logging
import re
import time
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from gateway.contract import DROPPED_HEADER, ROUTES, UPSTREAM_HEADER
from gateway.limits.meter import rate_headers
from gateway.policy.errors import Refusal, RequestError
from gateway.policy.fence import Call
from gateway.policy.parsing import parse
from gateway.policy.register import Caller
from gateway.policy.tokens import Tokens
from gateway.proxy.relay import interruption, relay
from gateway.proxy.upstream import Upstream
from gateway.replica import Replica
from gateway.series import Reason
from gateway.visit import Visit

logger = logging.getLogger(__name__)

#: Compared with the path as it was sent, so no spelling of another path can be normalised into one of these.
_ENDPOINTS = {path: ("POST", name) for name, path in ROUTES.items()} | {"/v1/models": ("GET", "models")}

#: The only headers of a caller that reach a server, each in the only form it may take.
_FORWARDED = {
    "traceparent": re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    "anthropic-version": re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"),
}


class Front:
    def __init__(self, replica: Replica, upstream: Upstream) -> None:
        self._replica = replica
        self._upstream = upstream
        self._settings = replica.settings
        self.draining = False

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        method, route = _ENDPOINTS.get(request.raw_path.partition("?")[0], ("", ""))
        visit = self._replica.arrive(route if method == request.method else "")
        headers = {"X-Request-Id": visit.id}
        try:
            response = await self._serve(request, visit, method, headers)
        except Exception as error:
            if not isinstance(error, RequestError):
                logger.exception("The request %s met a fault in the gateway.", visit.id)
                error = RequestError(500, f"The gateway failed. Give its operator the request id {visit.id}.")
            visit.fail(error)
            if request.writer.output_size:
                raise ConnectionError from None
            response = web.Response(
                status=error.status,
                body=error.body(anthropic=route == "messages" or "anthropic-version" in request.headers),
                headers=headers | error.headers | {"Content-Type": "application/json"},
            )
        finally:
            self._replica.leave(visit)
        if self.draining:
            response.force_close()
        return response

    async def _serve(
        self, request: web.BaseRequest, visit: Visit, method: str, headers: dict[str, str]
    ) -> web.StreamResponse:
        replica, secret = self._replica, _secret(request)
        if not visit.route:
            visit.caller = replica.register.identify(secret, time.time())
            if method:
                raise Refusal(405, Reason.PATH, f"This path takes only {method}.", headers={"Allow": method})
            raise Refusal(404, Reason.PATH, f"The gateway serves only {', '.join(_ENDPOINTS)}.")
        caller = replica.authenticate(visit, secret)
        if visit.route == "models":
            visit.succeed()
            return web.Response(body=self._model_list(caller), headers=headers, content_type="application/json")

        self._require_readable(request)
        if request.content.is_eof():
            raw = request.content.read_nowait()
        else:
            raw = await self._read_slowly(request)
            caller = replica.authenticate(visit, secret)  # The key may have been revoked during the upload.
        if len(raw) > self._settings.max_body_bytes:
            raise self._too_large()
        visit.sent_salt = "X-Cache-Salt" in request.headers
        call, api_keys = await replica.admit(visit, caller, parse(raw), len(raw))
        del raw
        if visit.reservation:
            headers |= rate_headers(visit.reservation.meters)
        if call.dropped:
            headers[DROPPED_HEADER] = ", ".join(call.dropped)

        urls = self._urls(request, caller, call)
        # Stands unless the server reports a count or an error, so that hanging up early is not a way to be served free.
        visit.tokens = Tokens(call.prompt_estimate, 0, 0, estimated=True)
        try:
            answer = await self._upstream.send(call, urls, api_keys, _upstream_headers(request))
        except (RequestError, TimeoutError) as error:
            visit.tokens = None
            raise interruption(error) from None
        try:
            return await relay(request, visit, call, answer, api_keys, headers)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
            raise interruption(error) from None
        finally:
            # A connection whose reply was read to the end is already back in the pool. Closing any other is what
            # makes the server stop generating.
            answer.close()

    def _urls(self, request: web.BaseRequest, caller: Caller, call: Call) -> list[str]:
        if not caller.key.probe or (index := request.headers.get(UPSTREAM_HEADER)) is None:
            return self._upstream.urls_for(call)
        urls = call.server.urls
        if index not in map(str, range(len(urls))):
            raise Refusal(400, Reason.FIELD, f"{UPSTREAM_HEADER} must be a number from 0 to {len(urls) - 1}.")
        return [urls[int(index)]]

    def _require_readable(self, request: web.BaseRequest) -> None:
        if (request.content_length or 0) > self._settings.max_body_bytes:
            raise self._too_large()
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(415, Reason.BODY, "The body must not be compressed. Send it without Content-Encoding.")

    async def _read_slowly(self, request: web.BaseRequest) -> bytes:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        parts, size, patience = [], 0, self._settings.client_timeout
        try:
            async with asyncio.timeout(patience):
                while size <= self._settings.max_body_bytes and (chunk := await request.content.readany()):
                    parts.append(chunk)
                    size += len(chunk)
        except TimeoutError:
            raise Refusal(408, Reason.BODY, f"The body did not arrive within {patience:g} seconds.") from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, ConnectionError):
            raise Refusal(400, Reason.BODY, "The body was cut off or its chunks are malformed.") from None
        return b"".join(parts)

    def _too_large(self) -> Refusal:
        limit = self._settings.max_body_bytes
        return Refusal(413, Reason.BODY, f"The body is larger than {limit:,} bytes. Send less at once.")

    def _model_list(self, caller: Caller) -> bytes:
        """In a shape that the OpenAI and the Anthropic clients can both read."""
        models: list[dict[str, Any]] = [
            {"id": model.name, "object": "model", "created": 0, "owned_by": "saltern"}
            | {"type": "model", "display_name": model.name, "created_at": "1970-01-01T00:00:00Z"}
            | {"max_model_len": model.max_tokens}
            for model in self._replica.register.models_of(caller)
        ]
        return msgspec.json.encode({"object": "list", "data": models, "has_more": False})


def _secret(request: web.BaseRequest) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" and secret else request.headers.get("x-api-key", "")


def _upstream_headers(request: web.BaseRequest) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    for name, form in _FORWARDED.items():
        if (value := request.headers.get(name)) and form.fullmatch(value):
            headers[name] = value
    return headers
