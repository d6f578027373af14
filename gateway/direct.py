"""Blocking HTTP calls to other services: no proxy, no redirects, a total deadline and a size limit."""

import http.client
import io
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import requests
import urllib3


class FetchError(Exception):
    """The service cannot be reached. Callers word their own message, since the cause may quote a secret."""


class TimedOut(FetchError):
    """The service took the connection, but its reply was not complete by the deadline."""


class Untrusted(FetchError):
    """TLS failed."""


class TooLarge(FetchError):
    """The body is over the limit."""


@dataclass(frozen=True)
class Fetched:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)


def direct_session(ca_file: str = "") -> requests.Session:
    """A session that takes nothing from the environment. A proxy named there would be handed keys and salts.

    Its read timeout covers the whole reply, so a server that sends a byte at a time cannot outlast it.
    """
    session = requests.Session()
    session.trust_env = False
    session.verify = ca_file or True
    session.mount("http://", _Adapter())
    session.mount("https://", _Adapter())
    return session


def fetch(
    session: requests.Session,
    method: str,
    url: str,
    *,
    timeout: float,
    max_bytes: int,
    connect_timeout: float | None = None,
    **fields: Any,
) -> Fetched:
    """One request on a `direct_session`, within `timeout` seconds in all. `fields` are those of `requests.Request`."""
    limit: Any = urllib3.Timeout(total=timeout, connect=connect_timeout)
    verify: Any = session.verify
    try:
        request = session.prepare_request(requests.Request(method, url, **fields))
        # Not `session.send`, which reads the whole body of a redirect even when it does not follow it.
        adapter = session.get_adapter(url)
        with adapter.send(request, stream=True, timeout=limit, verify=verify, proxies=session.proxies) as reply:
            body = bytearray()
            for chunk in reply.raw.stream(65_536, decode_content=True):
                body += chunk
                if len(body) > max_bytes:
                    raise TooLarge
            return Fetched(reply.status_code, reply.headers, bytes(body))
    except (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError) as error:
        raise TimedOut from error
    except requests.exceptions.SSLError as error:
        raise Untrusted from error
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        raise FetchError from error


class _DeadlineReader(io.RawIOBase):
    """Turns a socket's timeout, which starts again with every read, into one deadline for all reads."""

    def __init__(self, sock: socket.socket, timeout: float) -> None:
        self._sock, self._file = sock, sock.makefile("rb", buffering=0)
        self._deadline = time.monotonic() + timeout

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._sock.settimeout(left)
        return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        if timeout := sock.gettimeout():
            self.fp.close()
            self.fp = io.BufferedReader(_DeadlineReader(sock, timeout))


class _Http(urllib3.connection.HTTPConnection):
    response_class = _Response


class _Https(urllib3.connection.HTTPSConnection):
    response_class = _Response


class _Adapter(requests.adapters.HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _Https if pool.scheme == "https" else _Http
        return pool
