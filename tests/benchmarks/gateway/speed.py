"""The gateway beside other proxies. Their turns alternate, so that other work on the machine weighs on both."""

import asyncio
import sys
from statistics import median

import aiohttp
import uvloop

from gateway.contract import ROUTES
from tests.benchmarks.gateway.bench import STREAMS
from tests.gateway.configs import body, secret

ROUNDS = 3
SECONDS = 3


def throughput(folder, proxies):
    """For each proxy: requests a second, CPU µs a request, and the median latency in ms with one connection."""
    for proxy in proxies:
        proxy.load(folder, connections=8, seconds=3)
    busy = [[proxy.load(folder, connections=32, seconds=4) for proxy in proxies] for _ in range(ROUNDS)]
    calm = [[proxy.load(folder, connections=1, seconds=1) for proxy in proxies] for _ in range(ROUNDS)]
    for runs, single in zip(zip(*busy, strict=True), zip(*calm, strict=True), strict=True):
        rate = median(run.requests / run.seconds for run in runs)
        cpu = median(run.cpu_seconds * 1e6 / run.requests for run in runs)
        yield rate, cpu, median(run.median_ms for run in single)


def compare(folder, ours, peer):
    def rounds(seconds=SECONDS, **load):
        for proxy in (ours, peer):
            proxy.load(folder, seconds=2, **load | {"connections": min(load["connections"], 2)})
        turns = [[proxy.load(folder, seconds=seconds, **load) for proxy in (ours, peer)] for _ in range(ROUNDS)]
        return list(zip(*turns, strict=True))

    def medians(runs, figure):
        return [median(map(figure, each)) for each in runs]

    def rates(name, unit, runs, per_request=1):
        rate = medians(runs, lambda run: run.requests * per_request / run.seconds)
        cpu = medians(runs, lambda run: run.cpu_seconds * 1e6 / (run.requests * per_request))
        yield name, *rate, rate[0] / rate[1]
        yield f"… CPU µs a {unit}", *cpu, cpu[1] / cpu[0]

    peer.load(folder, connections=32, seconds=5)
    yield from rates("Requests a second, 100 KB prompts", "request", rounds(connections=8, size=100_000))
    # Few connections, because wrk counts only finished streams and LiteLLM would be left with many unfinished.
    bursts = rounds(connections=4, model="burst", stream=True)
    yield from rates("Streamed chunks a second", "chunk", bursts, STREAMS["burst"][0])
    paced = [paced_cost(proxy) for proxy in (ours, peer)]
    yield "CPU µs a chunk when each arrives alone, 20 ms apart", *paced, paced[1] / paced[0]
    yield "Memory in MB, after all of the above", ours.megabytes, peer.megabytes, peer.megabytes / ours.megabytes


def paced_cost(proxy, streams=16):
    before = proxy.cpu_seconds
    uvloop.run(_stream(proxy, "paced", streams))
    return (proxy.cpu_seconds - before) * 1e6 / (streams * STREAMS["paced"][0])


def hold_streams(ours, streams=1000):
    megabytes = uvloop.run(_stream(ours, "slow", streams))
    return f"{streams:,} streams open at once, each delivered whole: {megabytes:.0f} MB."


def soak(folder, ours, requests):
    ours.load(folder, connections=32, seconds=2)
    done, sizes = 0, [ours.megabytes]
    while done < requests:
        done += ours.load(folder, connections=32, seconds=10).requests
        sizes.append(ours.megabytes)
        print(f"{done:,} requests, {sizes[-1]:.1f} MB", file=sys.stderr)
    return f"Memory over {done:,} requests: {sizes[0]:.1f} MB before, {sizes[-1]:.1f} after, {max(sizes):.1f} at most."


async def _stream(proxy, model, streams):
    """Returns the proxy's memory at a moment when all were open."""
    headers = {"Authorization": f"Bearer {secret('a')}"}
    async with aiohttp.ClientSession(proxy.url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        given = body("chat", model=model, stream=True)
        replies = await asyncio.gather(*(session.post(ROUTES["chat"], json=given) for _ in range(streams)))
        megabytes = proxy.megabytes
        assert not any(reply.content.is_eof() for reply in replies), "A stream ended before the last had begun."
        for text in await asyncio.gather(*(reply.read() for reply in replies)):
            assert text.count(b'"content":" t') == STREAMS[model][0], text[-500:]
    return megabytes
