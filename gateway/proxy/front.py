"""The public port. In order: route, key, model, fields, salt, limits, place, forward, meter, log."""

import asyncio
from functools import partial
from io import BytesIO

import aiohttp
from aiohttp import web

from gateway.admission import fairness_headers
from gateway.checker import BULK_BYTES
from gateway.contract import ENDPOINT_HEADER
from gateway.policy import endpoints
from gateway.policy.errors import Refusal, RequestError
from gateway.policy.fence import Call
from gateway.policy.register import Caller
from gateway.proxy.health import Health
from gateway.proxy.pool import Answer
from gateway.proxy.relay import LargeResponse, interruption, relay
from gateway.proxy.upstream import Unreachable, Upstream
from gateway.replica import Replica
from gateway.series import Reason
from gateway.visit import Visit


class Front:
    def __init__(self, replica: Replica, upstream: Upstream) -> None:
        self._replica = replica
        self._upstream = upstream
        self._settings = replica.settings
        self._admission = replica.admission
        self.health = Health(replica, upstream)
        self.draining = False

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        visit = self._replica.arrive(request.method, path, request.headers, request.remote or "")
        try:
            response = await self._serve(request, visit)
        except Exception as fault:
            error = visit.fail(fault)
            fault.__traceback__ = fault.__context__ = None  # Or the body would stay until the next collection.
            if request.writer.output_size:
                raise ConnectionError from None
            body = endpoints.error_body(error, visit.route, request.headers)
            response = web.Response(status=error.status, body=body, headers=visit.reply_headers)
            self._admission.vacate(visit)
            if pause := self._admission.pause_after_refusal(visit):
                await asyncio.sleep(pause)
        finally:
            if check := self.health.ended(visit):
                self._admission.vacate(visit)
                check.add_done_callback(lambda _: self._replica.leave(visit))
            else:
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
        await replica.admit(visit, caller, raw)
        del raw

        call, api_keys, answer = await self._send(visit)
        hold = partial(self._admission.hold, visit)
        try:
            response = await relay(request, visit, call, answer, api_keys, hold, self._admission.checker)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
            visit.tokens = None
            raise interruption(error) from None
        finally:
            answer.close()
        if isinstance(response, LargeResponse):
            self._admission.vacate(visit)
            await response.send(request)
        return response

    async def _send(self, visit: Visit) -> tuple[Call, list[str], Answer]:
        """Another endpoint is tried only after one that took no connection or answered 503, and so never started."""
        admission, upstream = self._admission, self._upstream
        while True:
            call, target = await admission.take_place(visit)
            headers = endpoints.forwarded(visit.headers) | fairness_headers(visit, call.server)
            try:
                api_keys = admission.api_keys(call)
                self.health.watch(visit, call, target)
                if visit.pinned_url or visit.engine_header:
                    # A Kubernetes Service picks a pod for each connection, so on a kept one all would meet the same.
                    keep, headers = ENDPOINT_HEADER not in visit.reply_headers, {**headers, **visit.engine_header}
                    answer = await upstream.send(call, [target.url], api_keys, headers, keep=keep)
                else:
                    answer = await upstream.send_to(target, call, api_keys, headers)
            except Unreachable as error:
                self.health.unreachable(visit, f"connecting failed with {error.cause}")
                if admission.pass_over(visit):
                    continue
                raise
            except (RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
                visit.tokens = None
                if not isinstance(error, RequestError | TimeoutError):
                    self.health.unreachable(visit, "it closed a connection without answering")
                raise interruption(error) from None
            if answer.status != 503 or not admission.pass_over(visit):
                return call, api_keys, answer
            answer.close()
            self.health.failed(visit)

    async def _read_slowly(self, request: web.BaseRequest, visit: Visit, caller: Caller) -> bytes:
        self._replica.receive(visit, caller, 0)  # It holds memory from now on, even if no byte ever comes.
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = BytesIO()
        refusal = None
        try:
            async with asyncio.timeout(self._settings.client_timeout):
                while chunk := await request.content.readany():
                    refusal = refusal or self._keep(visit, caller, body, chunk)
                    if (received := request.content.total_bytes) > BULK_BYTES:
                        await self._admission.checker.turn(visit.sender)
                    endpoints.require_within(received, self._settings.max_body_bytes)
        except TimeoutError:
            raise endpoints.too_slow(self._settings.client_timeout) from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, ConnectionError):
            raise Refusal(400, Reason.BODY, "The body was cut off or its chunks are malformed.") from None
        if refusal:
            raise refusal
        return body.getvalue()

    def _keep(self, visit: Visit, caller: Caller, body: BytesIO, chunk: bytes) -> Refusal | None:
        """Gives the refusal of a large body that must still be read, which aiohttp would do without taking turns."""
        try:
            self._replica.receive(visit, caller, len(chunk))
        except Refusal as refusal:
            if refusal.status != 429 or not visit.held:
                raise
            body.truncate(0)
            self._admission.drop_body(visit)
            return refusal
        body.write(chunk)
        return None
