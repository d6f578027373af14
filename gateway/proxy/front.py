"""The public port. In order: route, key, model, fields, salt, limits, forward, meter, log."""

import asyncio

import aiohttp
from aiohttp import web

from gateway.contract import ENDPOINT_HEADER
from gateway.policy import endpoints
from gateway.policy.errors import Refusal, RequestError
from gateway.policy.register import Caller
from gateway.proxy.relay import interruption, relay
from gateway.proxy.upstream import Upstream
from gateway.replica import Replica
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason
from gateway.visit import Visit


class Front:
    def __init__(self, replica: Replica, upstream: Upstream) -> None:
        self._replica = replica
        self._upstream = upstream
        self._settings = replica.settings
        self.draining = False

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        visit = self._replica.arrive(request.method, path, request.headers, request.remote or "")
        try:
            response = await self._serve(request, visit)
        except Exception as fault:
            error = visit.fail(fault)
            if request.writer.output_size:
                raise ConnectionError from None
            body = endpoints.error_body(error, visit.route, request.headers)
            response = web.Response(status=error.status, body=body, headers=visit.reply_headers)
        finally:
            self._replica.leave(visit)
        if self.draining:
            response.force_close()
        return response

    async def _serve(self, request: web.BaseRequest, visit: Visit) -> web.StreamResponse:
        replica = self._replica
        if visit.route in endpoints.OWN_ROUTES:
            return web.Response(body=await replica.answer(visit), headers=visit.reply_headers)

        caller = replica.authenticate(visit)
        endpoints.require_readable(request.headers, self._settings.max_body_bytes)
        if request.content.is_eof():
            raw = request.content.read_nowait()
            replica.receive(visit, caller, len(raw))
        else:
            raw = await self._read_slowly(request, visit, caller)
            caller = replica.authenticate(visit)  # The key may have been revoked during the upload.
        call, api_keys = await replica.admit(visit, caller, raw)
        del raw

        try:
            answer = await self._upstream.send(
                call,
                [visit.pinned_url] if visit.pinned_url else self._upstream.urls_for(call),
                api_keys,
                {**endpoints.forwarded(request.headers), **visit.engine_header},
                is_open=lambda url: url in replica.open_urls(visit),
                new_connection=ENDPOINT_HEADER in visit.reply_headers,
            )
        except (RequestError, TimeoutError) as error:
            visit.tokens = None
            raise interruption(error) from None
        visit.endpoint = str(answer.url).removesuffix(ROUTE_TABLE[call.route].path)
        try:
            return await relay(request, visit, call, answer, api_keys)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
            raise interruption(error) from None
        finally:
            # A connection whose reply was read to the end is already back in the pool. Closing any other is what
            # makes the server stop generating.
            answer.close()

    async def _read_slowly(self, request: web.BaseRequest, visit: Visit, caller: Caller) -> bytes:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        parts = []
        try:
            async with asyncio.timeout(self._settings.client_timeout):
                while chunk := await request.content.readany():
                    parts.append(chunk)
                    self._replica.receive(visit, caller, len(chunk))
        except TimeoutError:
            raise endpoints.too_slow(self._settings.client_timeout) from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, ConnectionError):
            raise Refusal(400, Reason.BODY, "The body was cut off or its chunks are malformed.") from None
        return b"".join(parts)
