"""The HTTP server: gunicorn keeps the processes, and waitress serves in each.

Waitress gives a request a thread once it has arrived whole, and buffers the reply, so a slow client holds no thread.
This adds a bound on what such clients can hold instead, and threads that are kept for gateways and urgent actions.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from wsgiref.util import FileWrapper

from django.urls import Resolver404, resolve, reverse
from gunicorn.workers.base import Worker
from waitress import wasyncore
from waitress.server import create_server
from waitress.task import ThreadedTaskDispatcher

from web.urgency import is_urgent

#: For each process. Beyond the first the idlest connection is closed, and beyond the second the one that holds most.
MAX_CONNECTIONS = 1000
MAX_BUFFERED_BYTES = 2**30
MAX_BODY_BYTES = 100 * 2**20
MAX_URL_BYTES = 4094
IDLE_SECONDS = 60
#: For gateways, and as many again for urgent actions.
RESERVED_THREADS = 4


class ThreadPools:
    """Stands in for waitress's one pool, so that neither a poll nor a revocation queues behind downloads."""

    def __init__(self, threads: int) -> None:
        self._polled = {reverse("api:gateway-config"), reverse("api:gateway-status"), "/healthz", "/readyz"}
        self._general, self._gateways, self._urgent = pools = [ThreadedTaskDispatcher() for _ in range(3)]
        for pool, count in zip(pools, (threads, RESERVED_THREADS, RESERVED_THREADS), strict=True):
            pool.set_thread_count(count)

    def add_task(self, channel: Any) -> None:
        request = channel.requests[0]
        (self._general if request.error else self._pool_for(request.command, request.path)).add_task(channel)

    def _pool_for(self, method: str, path: str) -> ThreadedTaskDispatcher:
        if path in self._polled:
            return self._gateways
        with suppress(Resolver404):
            if is_urgent(resolve(path).func, method):
                return self._urgent
        return self._general


class Server:
    def __init__(self, application: Callable[..., Any], sockets: list[Any], threads: int) -> None:
        def guarded(environ: dict[str, Any], start_response: Any) -> Any:
            if len(environ["REQUEST_URI"]) > MAX_URL_BYTES:
                start_response("414 URI Too Long", [("Content-Type", "text/plain")])
                return [f"The path and query are over {MAX_URL_BYTES:,} bytes.".encode()]
            # With the wrapper of waitress, each unread reply would keep a file open, which no limit here counts.
            environ["wsgi.file_wrapper"] = lambda file, _=0: FileWrapper(file, 2**18)
            return application(environ, start_response)

        self._map: dict[int, Any] = {}
        create_server(
            guarded,
            self._map,
            _dispatcher=ThreadPools(threads),
            sockets=sockets,
            ident="",
            clear_untrusted_proxy_headers=False,  # Django's settings say which of them count.
            log_socket_errors=False,
            max_request_header_size=2**16,
            max_request_body_size=MAX_BODY_BYTES,
            recv_bytes=2**16,
            inbuf_overflow=2**16,
            # At these limits waitress would stop accepting, or make a thread wait. `_shed` acts first.
            connection_limit=sys.maxsize,
            outbuf_high_watermark=sys.maxsize,
        )
        self._next_inspection = 0.0

    def poll(self) -> None:
        wasyncore.loop(timeout=0.5, use_poll=True, map=self._map, count=1)
        if len(self._map) > MAX_CONNECTIONS or time.monotonic() > self._next_inspection:
            self._next_inspection = time.monotonic() + 0.1
            self._shed()

    def drain(self, seconds: float) -> None:
        """Accept no more, and finish the replies that are under way."""
        for listener in self._map.values():
            listener.accepting = False
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(each.requests or each.total_outbufs_len for each in self._channels()):
            self.poll()

    def _channels(self) -> list[Any]:
        return [each for each in list(self._map.values()) if hasattr(each, "requests")]

    def _shed(self) -> None:
        channels = self._channels()
        waiting_for_client = [each for each in channels if not each.requests]
        surplus, idle_since = len(channels) - MAX_CONNECTIONS, time.time() - IDLE_SECONDS
        for rank, channel in enumerate(sorted(waiting_for_client, key=lambda each: each.last_activity)):
            if rank < surplus or channel.last_activity < idle_since:
                channel.handle_close()
        while sum(map(_buffered, channels := self._channels())) > MAX_BUFFERED_BYTES:
            max(channels, key=_buffered).handle_close()


def _buffered(channel: Any) -> int:
    requests = filter(None, [channel.request, *channel.requests])
    return channel.total_outbufs_len + sum(request.body_bytes_received for request in requests)


class WaitressWorker(Worker):
    def run(self) -> None:
        # A connection can take a socket and temporary files, and the usual soft limit is 1,024.
        with suppress(ValueError, OSError):
            hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        # After each query a revocation would otherwise wait 5 ms for a thread that is reading an import.
        sys.setswitchinterval(0.0005)
        server = Server(self.wsgi, [listener.sock for listener in self.sockets], self.cfg.threads)
        while self.alive and self.ppid == os.getppid():
            self.notify()
            server.poll()
        server.drain(self.cfg.graceful_timeout)
