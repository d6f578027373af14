"""The portal's routes for gateways."""

import math
import os
import socket
import zlib
from contextlib import suppress
from io import BytesIO
from typing import TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from gateway.contract import (
    INSTANCE_HEADER,
    LEASE_HEADER,
    POD_HEADER,
    REPLICA_HEADER,
    Config,
    EndedKeys,
    Frozen,
    RefusedKeys,
    Spend,
    Status,
    Version,
)
from gateway.settings import Settings

T = TypeVar("T")


class PortalError(Exception):
    """The portal did not do what was asked. `status` is its answer, if it gave one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class FrozenError(PortalError):
    def __init__(self, frozen: Frozen) -> None:
        super().__init__("The portal's history lacks the version held, or is being reconciled.", 409)
        self.frozen = frozen


class Portal:
    def __init__(self, settings: Settings, replica: str) -> None:
        self._url = settings.portal_url
        place = f"{socket.gethostname()}:{settings.state.absolute()}"
        self._session = aiohttp.ClientSession(
            # A connection for each call: the portal's server may close an idle one just as it is used again.
            connector=aiohttp.TCPConnector(ssl=settings.portal_tls, force_close=True),
            headers={
                "Authorization": f"Bearer {settings.token}",
                "Accept": "application/json",
                "Content-Type": "application/json",
                REPLICA_HEADER: replica,
                INSTANCE_HEADER: f"{zlib.crc32(os.fsencode(place)):08x}",
                LEASE_HEADER: str(settings.lease),
                POD_HEADER: settings.pod,
            },
            timeout=aiohttp.ClientTimeout(total=120, connect=3, sock_read=20),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def config(
        self, held: Version | None, *, whole: bool, unconfirmed_for: float = 0, narrowed_to: Version | None = None
    ) -> Config | None:
        """None when what is held is current."""
        query = {"unconfirmed_for": str(math.ceil(max(unconfirmed_for, 0)))} if held else {}
        if held and not whole:
            query |= {"changes": "1", "keys": "1"}
        if narrowed_to:
            query["narrowed_to"] = narrowed_to.etag
        headers = {"If-None-Match": held.etag} if held else None
        status, body = await self._call("GET", f"config/?{urlencode(query)}", headers=headers)
        return None if status == 304 else _read(body, Config)

    async def report(self, status: Status) -> None:
        await self._call("POST", "status/", msgspec.json.encode(status))

    async def send_usage(self, batch: bytes) -> None:
        await self._call("POST", "usage/", batch)

    async def report_refused_keys(self, refused: RefusedKeys) -> EndedKeys:
        _, body = await self._call("POST", "refused-keys/", msgspec.json.encode(refused))
        return _read(body, EndedKeys)

    async def spend(self) -> Spend:
        _, body = await self._call("GET", "usage/")
        return _read(body, Spend)

    async def close(self) -> None:
        await self._session.close()

    async def _call(
        self, method: str, route: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        url = f"{self._url}/api/v1/gateway/{route}"
        try:
            # As a file, a large body is sent in pieces and does not hold up requests.
            data = None if body is None else BytesIO(body)
            async with self._session.request(method, url, data=data, headers=headers, allow_redirects=False) as reply:
                status, content = reply.status, await reply.read()
        except aiohttp.ClientSSLError:
            raise PortalError("The portal's certificate is not trusted. Set SALTERN_PORTAL_CA.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise PortalError(f"The portal does not answer at SALTERN_PORTAL_URL ({type(error).__name__}).") from None
        route = route.partition("?")[0]
        if status == 409 and route == "config/":
            raise FrozenError(_refusal(content))
        if status in (401, 403):
            detail = _refusal(content).detail[:300]
            raise PortalError(f"The portal refuses this gateway's token. Check SALTERN_GATEWAY_TOKEN. {detail}", status)
        if status >= 300 and status != 304:
            raise PortalError(f"The portal answered {status} to {method} gateway/{route}.", status)
        return status, content


def _refusal(body: bytes) -> Frozen:
    """Every refusal of the portal's has a `detail`. A proxy's need not."""
    with suppress(PortalError):
        return _read(body, Frozen)
    return Frozen()


def _read(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise PortalError(f"The portal's {shape.__name__.lower()} cannot be read: {error}", 200) from None
