"""One JSON line for each request on standard output, and the replica's own messages as JSON on standard error."""

import asyncio
import hmac
import logging
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import BinaryIO
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gateway.contract import EndedKey
from gateway.policy.endpoints import PATHS, trace_id
from gateway.policy.tokens import Tokens
from gateway.visit import Visit

logger = logging.getLogger(__name__)

_MAX_BYTES_WAITING = 16 * 1024 * 1024
_MAX_MESSAGES_WAITING = 1000
_FLUSH_TIMEOUT = 2
_MAX_LINES_HELD = 2000
_MAX_SEGMENTS = 8
#: The longest in any path of vLLM's has 24 characters.
_MAX_SEGMENT_LENGTH = 24
_NO_TOKENS = Tokens(0, 0, 0)


class _Line(Struct, gc=False):
    """Only `method` and `path` are the caller's own text, and neither can hold a key or a salt."""

    time: datetime
    request: str
    tenant: str | None
    key: str | None
    probe: bool
    route: str | None
    model: str | None
    status: int
    outcome: str
    reason: str | None
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    estimated: bool
    first_token_ms: float | None
    duration_ms: float
    config_version: int | None
    source: str | None
    method: str
    path: str
    trace: str | None
    endpoint: str | None
    waited_ms: float
    user: str | None
    key_state: str | None = None

    def name_key(self, ended: EndedKey | None) -> None:
        if ended:
            self.tenant, self.key, self.key_state = ended.tenant, ended.id, ended.state


def user_hash(key: str, slug: str, user: object) -> str | None:
    """Whoever holds the key can test a name. The same name in two tenants gives two hashes."""
    if not user or type(user) is not str:
        return None
    return hmac.digest(key.encode(), f"{slug}:{user}".encode(errors="surrogatepass"), "sha256")[:16].hex()


def _harmless(text: str) -> str:
    """Percent-encoded, and without any segment that is long enough to be a secret or a sentence."""
    segments = text.split("/", _MAX_SEGMENTS)
    return "/".join(
        quote(segment, safe="%:", errors="backslashreplace") if len(segment) <= _MAX_SEGMENT_LENGTH else "[redacted]"
        for segment in segments
    )


class RequestLog:
    """Lines gather in memory and a thread writes them, so a slow reader of the log never slows a request."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._waiting = bytearray()
        #: Lines that wait for the portal to say whose key was tried, each with the key's digest.
        self._held: list[tuple[str, _Line]] = []
        self._lost = 0
        self._encoder = msgspec.json.Encoder()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="log")

    def add(self, visit: Visit, duration: float, ended: EndedKey | None = None) -> None:
        caller, tokens = visit.caller, visit.tokens or _NO_TOKENS
        line = _Line(
            datetime.now(UTC),
            visit.id,
            caller.tenant.slug if caller else None,
            caller.key.id if caller else None,
            caller is not None and caller.key.probe,
            visit.route or None,
            visit.model or None,
            visit.status,
            visit.outcome,
            visit.reason,
            tokens.prompt,
            tokens.cached,
            tokens.completion,
            tokens.estimated,
            None if visit.first_token is None else int(visit.first_token * 1e5) / 100,
            int(duration * 1e5) / 100,
            visit.version,
            visit.source or None,
            visit.method if visit.route else _harmless(visit.method),
            visit.path if visit.path in PATHS else _harmless(visit.path),
            trace_id(visit.headers),
            visit.endpoint or None,
            int(visit.waited * 1e5) / 100,
            visit.user,
        )
        if visit.refused_key and not ended and len(self._held) < _MAX_LINES_HELD:
            self._held.append((visit.refused_key, line))
            return
        line.name_key(ended)
        self._queue(line)

    @contextmanager
    def naming_keys(self, ended: Callable[[str, float], EndedKey | None]) -> Iterator[None]:
        """Ask the portal inside this block. However it ends, the lines that were held before it are written."""
        held, self._held = self._held, []
        try:
            yield
        finally:
            for digest, line in held:
                line.name_key(ended(digest, line.time.timestamp()))
                self._queue(line)

    def _queue(self, line: _Line) -> None:
        if len(self._waiting) > _MAX_BYTES_WAITING:
            self._lost += 1
            return
        self._encoder.encode_into(line, self._waiting, -1)
        self._waiting += b"\n"

    async def flush(self) -> None:
        if self._waiting:
            lines, self._waiting = self._waiting, bytearray()
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._writer, self._write, lines))
        if self._lost:
            logger.warning("%d request lines were dropped, because standard output was not being read.", self._lost)
            self._lost = 0

    def _write(self, lines: bytearray) -> None:
        with suppress(OSError):
            self._output.write(lines)
            self._output.flush()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            # asyncio follows its first line with the objects involved, which can hold a request.
            "message": record.getMessage().strip().partition("\n")[0],
        }
        if record.exc_info and record.exc_info[0]:
            # An exception's own words can quote a body or a header, so only its type and place are kept.
            line["error"] = record.exc_info[0].__name__
            line["trace"] = [f"{at.filename}:{at.lineno}" for at in traceback.extract_tb(record.exc_info[2])]
        return msgspec.json.encode(line).decode()


class _StandardError(logging.Handler):
    """A thread writes, because standard error may be a full pipe or a file on a hung disk. The surplus is dropped."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: queue.Queue[str] = queue.Queue(_MAX_MESSAGES_WAITING)
        threading.Thread(target=self._write_forever, name="messages", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self._waiting.put_nowait(self.format(record))

    def flush(self) -> None:
        """Called as the process ends."""
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def _write_forever(self) -> None:
        while message := self._waiting.get():
            with suppress(OSError):  # Not `sys.stderr`, whose lock a hung write would keep.
                os.write(2, f"{message}\n".encode())
            self._waiting.task_done()


def log_as_json() -> None:
    handler = _StandardError()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("gateway").setLevel(logging.INFO)
