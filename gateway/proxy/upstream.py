"""Gets a call to one of its server's URLs."""

import hashlib
import logging
import time
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO

import aiohttp
from yarl import URL

from gateway.policy.errors import Refusal, RequestError
from gateway.policy.fence import Call
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason
from gateway.settings import Settings

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 5
#: Shorter than the five seconds after which vLLM closes an idle connection.
_KEEPALIVE = 3
#: How long a URL that failed is tried last.
_COOLDOWN = 5
#: What vLLM, or a proxy in front of it, answers without having started on the request.
_NOT_SERVING = (502, 503)
#: A larger body is sent in pieces, so that other requests are served in between.
_ONE_WRITE_BYTES = 1024 * 1024


@lru_cache(maxsize=4096)
def _endpoint(base: str, route: str) -> URL:
    return URL(base.rstrip("/") + ROUTE_TABLE[route].path)


def _session(settings: Settings, connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, sock_read=settings.upstream_timeout),
        # A cookie set for one tenant would be sent for the next.
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding", "User-Agent"),
        auto_decompress=False,
        # Embeddings as bytes are described in a header, at some 100 bytes for each input.
        max_field_size=512 * 1024,
    )


class Upstream:
    def __init__(self, settings: Settings) -> None:
        tls = settings.upstream_tls
        self._pooled = _session(settings, aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=_KEEPALIVE))
        # A Kubernetes Service picks a pod for each connection, so probes on a kept one would all meet the same pod.
        self._unpooled = _session(settings, aiohttp.TCPConnector(limit=0, ssl=tls, force_close=True))
        self._failed_at: dict[str, float] = {}

    def urls_for(self, call: Call) -> list[str]:
        """The same salt prefers the same URL on every replica, and losing one URL moves only the salts it had."""
        urls = call.urls
        if len(urls) == 1:
            return urls
        cooling_since = time.monotonic() - _COOLDOWN

        def rank(url: str) -> tuple[bool, bytes]:
            cooling = url in self._failed_at and self._failed_at[url] > cooling_since
            return cooling, hashlib.sha256(f"{call.salt} {url}".encode()).digest()

        return sorted(urls, key=rank)

    async def send(
        self,
        call: Call,
        urls: list[str],
        api_keys: list[str],
        headers: dict[str, str],
        *,
        is_open: Callable[[str], bool] = lambda url: True,
        new_connection: bool = False,
    ) -> aiohttp.ClientResponse:
        """Returns at the first byte of an answer. A timeout is not retried: the server may still be working."""
        body, headers["Content-Type"] = call.encode(), call.content_type
        session = self._unpooled if new_connection else self._pooled
        tried = False
        for url in urls:
            # A kept connection may have been closed by the server just as it was taken, which earns one more try.
            # A probe gets none: sent twice, it could hit the blocks that it had left itself.
            keys, may_reconnect = api_keys, not new_connection
            while is_open(url):
                tried = True
                if keys:
                    headers["Authorization"] = f"Bearer {keys[0]}"
                try:
                    target, data = _endpoint(url, call.route), BytesIO(body) if len(body) > _ONE_WRITE_BYTES else body
                    reply = await session.post(target, data=data, headers=headers, allow_redirects=False)
                except aiohttp.SocketTimeoutError:
                    self._mark_failed(call, url, "a timeout")
                    raise
                except aiohttp.ClientError as error:
                    if may_reconnect and _was_disconnected(error):
                        may_reconnect = False
                        continue
                    self._mark_failed(call, url, type(error).__name__)
                    break
                if reply.status in (401, 403) and len(keys) > 1:
                    reply.release()
                    keys = keys[1:]
                    continue
                if reply.status not in _NOT_SERVING or url is urls[-1]:
                    return reply
                reply.close()
                self._mark_failed(call, url, f"status {reply.status}")
                break
        if not tried:
            message = f"The route was closed for {call.model.name} just as the request arrived. Try again."
            raise Refusal(503, Reason.UNAVAILABLE, message, headers={"Retry-After": "1"})
        raise RequestError(502, f"The server of {call.model.name} cannot be reached. Try again, or tell its operator.")

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    def _mark_failed(self, call: Call, url: str, cause: str) -> None:
        now = time.monotonic()
        if url not in self._failed_at or now - self._failed_at[url] > _COOLDOWN:
            self._failed_at[url] = now
            logger.warning("%s of the server %s failed with %s.", URL(url).with_user(None), call.server.name, cause)


def _was_disconnected(error: aiohttp.ClientError) -> bool:
    connected = not isinstance(error, aiohttp.ClientConnectorError)
    return connected and isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
