"""Gets a call to one of its server's URLs."""

import hashlib
import logging
import time
from functools import lru_cache

import aiohttp
import msgspec
from yarl import URL

from gateway.contract import ROUTES
from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.settings import Settings

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 5
#: Shorter than the five seconds after which vLLM closes an idle connection.
_KEEPALIVE = 3
#: How long a URL that failed is tried last.
_REST = 5
#: What vLLM, or a proxy in front of it, answers without having started on the request.
_NOT_SERVING = (502, 503)


@lru_cache(maxsize=4096)
def _endpoint(base: str, route: str) -> URL:
    return URL(base.rstrip("/") + ROUTES[route])


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=settings.upstream_tls, keepalive_timeout=_KEEPALIVE),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, sock_read=settings.upstream_timeout),
            # A cookie set for one tenant would be sent for the next.
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding", "User-Agent"),
            auto_decompress=False,
        )
        self._failed_at: dict[str, float] = {}

    def urls_for(self, call: Call) -> list[str]:
        """The same salt prefers the same URL on every replica, and losing one URL moves only the salts it had."""
        urls = call.server.urls
        if len(urls) == 1:
            return urls
        resting_since = time.monotonic() - _REST

        def rank(url: str) -> tuple[bool, bytes]:
            resting = url in self._failed_at and self._failed_at[url] > resting_since
            return resting, hashlib.sha256(f"{call.salt} {url}".encode()).digest()

        return sorted(urls, key=rank)

    async def send(
        self, call: Call, urls: list[str], api_keys: list[str], headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        """Returns at the first byte of an answer. A timeout is not retried: the server may still be working."""
        body = msgspec.json.encode(call.body)
        for url in urls:
            try:
                reply = await self._post(_endpoint(url, call.route), body, api_keys, headers)
            except aiohttp.SocketTimeoutError:
                self._rest(call, url, "a timeout")
                raise
            except aiohttp.ClientError as error:
                self._rest(call, url, type(error).__name__)
                continue
            if reply.status not in _NOT_SERVING or url is urls[-1]:
                return reply
            reply.close()
            self._rest(call, url, f"status {reply.status}")
        raise RequestError(502, f"The server of {call.model.name} cannot be reached. Try again, or tell its operator.")

    async def close(self) -> None:
        await self._session.close()

    async def _post(
        self, url: URL, body: bytes, api_keys: list[str], headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        if api_keys:
            headers["Authorization"] = f"Bearer {api_keys[0]}"
        try:
            reply = await self._session.post(url, data=body, headers=headers, allow_redirects=False)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                raise
            # Most likely a kept connection that the server closed just as it was taken.
            reply = await self._session.post(url, data=body, headers=headers, allow_redirects=False)
        if reply.status in (401, 403) and len(api_keys) > 1:
            reply.release()
            return await self._post(url, body, api_keys[1:], headers)
        return reply

    def _rest(self, call: Call, url: str, cause: str) -> None:
        now = time.monotonic()
        if url not in self._failed_at or now - self._failed_at[url] > _REST:
            self._failed_at[url] = now
            position = call.server.urls.index(url) + 1
            logger.warning("URL %d of the server %s failed with %s.", position, call.server.name, cause)
