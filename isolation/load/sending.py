"""Sends a phase's requests on schedule, whether or not earlier ones were answered. It never touches the database."""

import asyncio
import random
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle

import aiohttp
import certifi
import msgspec

from gateway.contract import REFUSAL_HEADER, Shape
from gateway.limits.memory import REQUEST_BYTES
from gateway.policy.tokens import read_report
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason
from isolation.load.measuring import TIMED_OUT, Sample
from isolation.models import Workload
from isolation.probes.bodies import fields_for
from isolation.probes.client import MAX_BYTES, REPLY_SECONDS
from isolation.probes.gauge import fresh_prompt

#: A phase sends no more once this many requests have failed, or once its open ones hold this much of a gateway's
#: memory, which is about 500 short ones. The server is then far behind, and real tenants are waiting too.
MAX_FAILURES = 50
MAX_OPEN_BYTES = 64 * 1024 * 1024
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Sender:
    """A workload with the key of its probe tenant."""

    workload: Workload
    secret: str = field(repr=False)
    #: What each of its prompts starts with, so that the cache spares the server as much as it does for the tenant.
    prefix: str = field(repr=False)

    def arrivals(self, seconds: float) -> list[float]:
        """At random moments, as independent users send, and at the same ones in every phase."""
        moments = random.Random(self.workload.name)  # noqa: S311
        return sorted(moments.uniform(0, seconds) for _ in range(max(round(self.workload.rpm * seconds / 60), 1)))

    def body(self, output_tokens: int) -> bytes:
        workload, route = self.workload, ROUTE_TABLE[self.workload.route]
        prompt = f"{self.prefix} {fresh_prompt(workload.prompt_tokens - workload.cached_tokens)}".strip()
        fields = fields_for(workload.route, prompt, (Shape.STREAM,) if route.output_caps else ())
        fields |= {cap: max(output_tokens, 1) for cap in route.output_caps if cap in fields}
        fields |= {"ignore_eos": True} if "ignore_eos" in route.allowed else {}
        return msgspec.json.encode({"model": workload.model, **fields})


class Phase:
    """`run` blocks. Another thread may meanwhile read `samples` and `elapsed`, and call `stop`.

    With a `budget`, the clock skips the time in which nothing is open, and nothing is sent after that many real
    seconds. A tenant that sends twice a minute is so measured alone in a moment.
    """

    def __init__(
        self,
        senders: Sequence[Sender],
        gateways: Sequence[str],
        seconds: float,
        *,
        ca_file: str = "",
        budget: float = 0,
    ) -> None:
        self.senders, self.seconds = senders, seconds
        #: For each sender.
        self.samples: list[list[Sample]] = [[] for _ in senders]
        #: Why it stopped sending early, if it did so to spare the server.
        self.overload = ""
        self._gateways, self._ca_file, self._budget = cycle(gateways), ca_file, budget
        self._stopping = threading.Event()
        self._open: set[asyncio.Task[None]] = set()
        self._open_bytes = self._failures = 0
        self._began, self._skipped, self._ended = time.monotonic(), 0.0, 0.0

    @property
    def elapsed(self) -> float:
        return self._ended or time.monotonic() - self._began + self._skipped

    def run(self) -> None:
        asyncio.run(self._run())

    def stop(self) -> None:
        """Open requests are closed, which makes the server drop them."""
        self._stopping.set()

    def _schedule(self) -> Iterator[tuple[float, int]]:
        arrivals = ((at, index) for index, sender in enumerate(self.senders) for at in sender.arrivals(self.seconds))
        return iter(sorted(arrivals))

    def _timeout(self, sender: Sender) -> float:
        return sender.workload.timeout

    def _output_tokens(self, sender: Sender) -> int:
        return sender.workload.output_tokens

    async def _run(self) -> None:
        connector = aiohttp.TCPConnector(
            limit=0, ssl=ssl.create_default_context(cafile=self._ca_file or certifi.where())
        )
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
            try:
                await self._send_all(session)
                # By then each open request has its first token or has timed out. A long reply is not waited for.
                deadline = self.elapsed + max(map(self._timeout, self.senders)) + 1
                while self._open and self.elapsed < deadline and not self._stopping.is_set():
                    await asyncio.wait(self._open, timeout=_POLL_SECONDS)
            finally:
                for task in self._open:
                    task.cancel()
                await asyncio.gather(*self._open, return_exceptions=True)
                self._ended = self.elapsed

    async def _send_all(self, session: aiohttp.ClientSession) -> None:
        schedule = self._schedule()
        self._began = time.monotonic()
        for at, index in schedule:
            if not await self._reach(at):
                return
            sender = self.senders[index]
            body = sender.body(self._output_tokens(sender))
            size = REQUEST_BYTES + 2 * len(body)
            if self._failures >= MAX_FAILURES:
                self.overload = f"{self._failures} requests had failed"
                return
            if self._open and self._open_bytes + size > MAX_OPEN_BYTES:
                self.overload = f"{len(self._open)} requests were open at once, the most that a load test holds"
                return
            sample = Sample(self.elapsed, lag=self.elapsed - at, ahead=len(self._open))
            self.samples[index].append(sample)
            self._open_bytes += size
            task = asyncio.create_task(self._request(session, sender, body, sample, size))
            self._open.add(task)
            task.add_done_callback(self._open.discard)
        await self._reach(self.seconds)

    async def _reach(self, at: float) -> bool:
        """Wait until the clock says `at`. False if nothing more is to be sent."""
        await asyncio.sleep(0)
        while not (self._stopping.is_set() or 0 < self._budget < time.monotonic() - self._began):
            if (left := at - self.elapsed) <= 0:
                return True
            if not self._budget:
                await asyncio.sleep(min(left, _POLL_SECONDS))
            elif self._open:
                await asyncio.wait(self._open, timeout=min(left, _POLL_SECONDS))
            else:
                self._skipped += left
        return False

    async def _request(
        self, session: aiohttp.ClientSession, sender: Sender, body: bytes, sample: Sample, size: int
    ) -> None:
        url = next(self._gateways) + ROUTE_TABLE[sender.workload.route].path
        headers = {"Authorization": f"Bearer {sender.secret}", "Content-Type": "application/json"}
        try:
            async with (
                asyncio.timeout(self._timeout(sender)) as deadline,
                session.post(url, data=body, headers=headers, allow_redirects=False) as reply,
            ):
                if reply.status == 200:
                    await self._read(reply, sender, sample, deadline)
                else:
                    _note_refusal(reply, sender, sample)
        except TimeoutError:
            sample.error = TIMED_OUT if sample.first is None else "the reply stalled"
        except (aiohttp.ClientError, OSError):
            sample.error = "the connection failed"
        finally:
            sample.ended = self.elapsed
            self._open_bytes -= size
            self._failures += bool(sample.error)

    async def _read(
        self, reply: aiohttp.ClientResponse, sender: Sender, sample: Sample, deadline: asyncio.Timeout
    ) -> None:
        mark, rest = ROUTE_TABLE[sender.workload.route].token_mark, b""
        streams, loop = reply.content_type == "text/event-stream", asyncio.get_running_loop()
        async for chunk in reply.content.iter_any():
            rest += chunk
            if len(rest) > MAX_BYTES:
                sample.error = "the reply was too large"
                return
            if streams:
                *lines, rest = rest.split(b"\n")
                for line in lines:
                    if mark in line:
                        sample.first, sample.tokens = sample.first or self.elapsed, sample.tokens + 1
                    _note_report(line.removeprefix(b"data:"), sample)
                if sample.first and not deadline.expired():
                    deadline.reschedule(loop.time() + self._timeout(sender))
        if not streams:
            _note_report(rest, sample)
            sample.first, sample.tokens = None if sample.error else self.elapsed, sample.tokens or sample.prompt_tokens
        elif sample.first is None:
            sample.error = sample.error or "the reply was empty"


class WarmUp(Phase):
    """One short reply for a sender. It fills the cache with the prefix, and a cold server may take long over it."""

    def __init__(self, sender: Sender, gateways: Sequence[str], *, ca_file: str = "") -> None:
        super().__init__([sender], gateways, 0, ca_file=ca_file)

    def _timeout(self, sender: Sender) -> float:
        return REPLY_SECONDS

    def _output_tokens(self, sender: Sender) -> int:
        return 1


def _note_refusal(reply: aiohttp.ClientResponse, sender: Sender, sample: Sample) -> None:
    refusal = reply.headers.get(REFUSAL_HEADER, "")
    if refusal == Reason.CONCURRENCY and sender.workload.concurrency:
        sample.throttled = True
    elif refusal in list(Reason):
        sample.error = f"the gateway answered {reply.status} ({refusal})"
    else:
        sample.error = f"the answer was {reply.status}"


def _note_report(text: bytes, sample: Sample) -> None:
    """The server's own count replaces that of the events, each of which may hold several tokens."""
    if (b'"usage"' in text or b'"error"' in text) and (report := read_report(text)):
        if report.is_failure:
            sample.error = "the reply held an error"
        elif tokens := report.tokens():
            sample.prompt_tokens, sample.tokens = tokens.prompt, tokens.completion or sample.tokens
