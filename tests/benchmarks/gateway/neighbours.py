"""What one tenant's worst requests cost a neighbour, and the replica's memory, which is capped meanwhile."""

import asyncio
import json
import multiprocessing
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from statistics import median, quantiles
from urllib.parse import urlsplit

import aiohttp
import psutil
import redis
import uvloop

from gateway.contract import ROUTES, Limits
from tests.benchmarks.gateway.bench import LIMITS, program, replica, services, static_server
from tests.gateway.configs import body, key, model, secret, server, tenant

#: The bound that docs/gateway.md states for the default settings. The kernel refuses either process any more.
CAP_BYTES = 1024 * 1024 * 1024
SECONDS, PACE, TURNS = 8, 0.01, 3
CONNECTING_FIRST = "The same at 1 a minute, on connections that are already open"


def _request(content, slug="a"):
    head = f"POST {ROUTES['chat']} HTTP/1.1\r\nHost: gateway\r\nx-api-key: {secret(slug)}\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


def _chat(model="chat", **fields):
    return json.dumps(body("chat", model=model, **fields), separators=(",", ":")).encode()


def _empty_messages():
    return _request(_chat(messages=[{}] * 43_300))


def _schemas():
    properties = {f"p{n}": {"type": "string"} for n in range(120_000)}
    return _request(_chat("slow", tools=[{"type": "function", "function": {"name": "f", "parameters": properties}}]))


def _long_headers():
    return b"POST / HTTP/1.1\r\n" + b"".join(b"X-%d: %b\r\n" % (n, b"x" * 8000) for n in range(100))


#: What it does: its limits, how many connections, what each sends, and whether it then reads and sends again.
CASES = {
    "Nothing": (LIMITS, 0, bytes, False),
    "400 at once of 127 KiB of `{},`, at 1 a minute": (Limits(rpm=1), 400, _empty_messages, True),
    "The same with no limit": (LIMITS, 400, _empty_messages, True),
    CONNECTING_FIRST: (Limits(rpm=1), 400, _empty_messages, True),
    "12 open with 3 MB tool schemas": (LIMITS, 12, _schemas, False),
    "40 unread 30 MB replies, 1 at once": (Limits(concurrency=1), 40, lambda: _request(_chat("large")), False),
    "40 unread 30 MB replies, no limit": (LIMITS, 40, lambda: _request(_chat("large")), False),
    "40 open with 30 MB bodies": (LIMITS, 40, lambda: _request(_chat("slow", text="x" * 30_000_000)), False),
    "500 connections with long headers and no key": (LIMITS, 500, _long_headers, False),
    "4,000 with unfinished 31 KB headers": (LIMITS, 4000, lambda: _long_headers()[:31_000], False),
}


def measure(folder):
    """Yields the table's rows. Each turn has a new replica, so that its peak is its own."""
    numbers = ",".join(["-0.0123456789"] * 2_150_000)
    (folder / "large.json").write_text(f'{{"model":"served","data":[{numbers}],"usage":{{"prompt_tokens":1}}}}')
    large = "location /large/ { error_page 405 =200 /large.json; return 405; }"
    large += f" location = /large.json {{ root {folder}; }}"
    with services(folder) as (rig, pinned), ExitStack() as stack:
        # Two servers, or the neighbour would wait for the one that is writing large replies.
        (folder / "large").mkdir()
        static = stack.enter_context(static_server(folder))
        bulky = stack.enter_context(static_server(folder / "large", large))
        slow = stack.enter_context(program(folder, "streamer"))
        urls = {"chat": static, "large": f"{bulky}/large", "slow": f"{slow}/2/60000"}
        servers = [server(url, name=name, models=[model(name)]) for name, url in urls.items()]
        other = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        other.submit(_long_headers).result()
        models, turns = {name: name for name in urls}, {name: [] for name in CASES}
        for name, (limits, *_) in list(CASES.items()) * TURNS:
            cast = [tenant("a", limits=limits, models=models), tenant("b", limits=LIMITS, models=models)]
            rig.portal.change([*cast, tenant("c", salt=cast[0].salt, models=models)], servers)
            with redis.Redis.from_url(rig.redis_url) as limits_store:
                limits_store.flushall()
            with replica(folder, rig, [*pinned, "prlimit", f"--data={CAP_BYTES}"]) as gateway:
                turns[name].append(_turn(rig, gateway, other, name))
    alone = median(turn[1] for turn in turns["Nothing"])
    for name, own in turns.items():
        usual, p99, revocation, peak, replies = zip(*own, strict=True)
        ratios = median(p99) / alone, max(p99) / alone
        yield name, median(usual), median(p99), *ratios, median(revocation), max(peak), replies[-1]


def _turn(rig, gateway, other, name):
    _times(gateway.url, 0.5)
    misbehaving, revocation = other.submit(_misbehave, name, gateway.url), []
    threading.Timer(1, lambda: revocation.append(_revoke(rig, gateway.url))).start()
    times = _times(gateway.url, SECONDS)
    peak = sum(map(_peak_megabytes, [gateway.process, *gateway.process.children()]))
    replies = ", ".join(f"{n} {what}" for what, n in sorted(misbehaving.result().items()))
    return median(times) * 1000, quantiles(times, n=100)[-1] * 1000, revocation[0] * 1000, peak, replies


def _peak_megabytes(process):
    with suppress(psutil.Error), open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def _times(url, seconds):
    """At a fixed pace, so that a stall counts for every request that falls in it."""

    async def ask(session):
        started = time.perf_counter()
        async with session.post(ROUTES["chat"], json=body("chat"), headers={"x-api-key": secret("b")}) as reply:
            assert reply.status == 200, await reply.text()
            await reply.read()
        return time.perf_counter() - started

    async def run():
        async with aiohttp.ClientSession(url) as session:
            asked, end = [], time.monotonic() + seconds
            while time.monotonic() < end:
                asked.append(asyncio.create_task(ask(session)))
                await asyncio.sleep(PACE)
            return await asyncio.gather(*asked)

    return uvloop.run(run())


def _revoke(rig, url):
    started = time.perf_counter()
    rig.portal.change([tenant("c", salt=tenant("a").salt, keys=[key("unused")])])
    rig.push()
    while True:
        with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port)) as connection:
            connection.sendall(_request(_chat(), "c"))
            if connection.recv(12).endswith(b"401"):
                return time.perf_counter() - started
        time.sleep(0.005)


def _misbehave(name, url):
    """In a process of its own, so that its work is not in the neighbour's times."""
    _, connections, build, repeats = CASES[name]
    request, address, replies = build(), (urlsplit(url).hostname, urlsplit(url).port), Counter()

    async def send(stack):
        while True:
            reader, writer = await asyncio.open_connection(*address, limit=1024)
            stack.callback(writer.transport.abort)
            if name == CONNECTING_FIRST and not replies:
                await asyncio.sleep(2)  # The kernel hands a silent connection over after one second.
            writer.write(request)
            status = "closed"
            with suppress(ConnectionError):
                status = (await reader.read(12))[9:].decode() or status
            replies[status] += 1
            if not repeats:
                await asyncio.Event().wait()
            writer.transport.abort()

    async def run():
        with ExitStack() as stack:
            jobs = [asyncio.create_task(send(stack)) for _ in range(connections)]
            await asyncio.sleep(SECONDS)
            for job in jobs:
                job.cancel()

    uvloop.run(run())
    return replies if repeats else replies + Counter(open=connections - replies.total())
