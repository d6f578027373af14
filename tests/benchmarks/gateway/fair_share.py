"""A quiet tenant beside a flood of eight times the server's capacity, through two replicas."""

import asyncio
import random
import re
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count
from secrets import token_hex
from statistics import mean, median, quantiles

import aiohttp
import requests
import uvloop

from gateway.contract import ROUTES
from tests.benchmarks.gateway.bench import LIMITS, program, replica, services
from tests.gateway.configs import body, model, secret, server, tenant
from tests.gateway.rig import store
from tests.polling import wait_for

FLOOD = 8
_TOKEN = re.compile(rb'"content": ?"[^"]|"finish_reason": ?"')


def measure(folder, url, api_key, capacity, seconds):
    """Yields the table's rows. Without `url`, the server is simulated."""
    with services(folder) as (rig, pinned), ExitStack() as stack:
        served, is_real = "served", bool(url)
        if is_real:
            url = url.rstrip("/").removesuffix("/v1")
            listed = requests.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {api_key}"}, timeout=30)
            listed.raise_for_status()
            served = listed.json()["data"][0]["id"]
        else:
            url = stack.enter_context(program(folder, "first_come", capacity))

        store(rig.vault, "servers/measured/1", api_key or "none")

        def state(capacity):
            rig.portal.change(
                servers=[
                    server(
                        url, models=[model(upstream_name=served)], capacity=capacity, api_key_path="servers/measured/1"
                    )
                ]
            )
            rig.push()

        rig.portal.change([tenant(slug, limits=LIMITS) for slug in "ab"])
        state(None)
        gateways = [stack.enter_context(replica(folder, rig, pinned)).url for _ in range(2)]
        run, alone = _Run(gateways, url, capacity, is_real), None
        floods = [("Alone", capacity, 0), ("Beside the flood, with a capacity", capacity, FLOOD * capacity)]
        for name, stated, flood in [*floods, ("Beside the flood, with none", None, FLOOD * capacity)]:
            state(stated)
            wait_for(lambda: sum(each.applied == rig.portal.version for each in _latest(rig)) == 2)
            times, busy, replies = uvloop.run(run.measure(flood, seconds if flood else seconds / 3))
            p95 = quantiles(times, n=20, method="inclusive")[-1] if len(times) > 1 else times[0]
            alone = alone or p95
            flooded = [f"{busy:.0%}", replies[200], replies.total() - replies[200]] if flood else [""] * 3
            yield name, median(times) * 1000, p95 * 1000, p95 / alone, len(times), *flooded


def _latest(rig):
    return {status.replica: status for status in rig.portal.statuses}.values()


class _Run:
    def __init__(self, gateways, url, capacity, is_real):
        self._gateways, self._url, self._capacity, self._is_real = gateways, url, capacity, is_real
        self._random, self._turn = random.Random(1), count()

    async def measure(self, flood, seconds):
        """The quiet tenant's times to a first token, how busy the server was, and the statuses of the flood."""
        limitless = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
        async with aiohttp.ClientSession(**limitless) as self._session:
            for _ in range(2):
                await self._quiet()
            replies = Counter()
            jobs = [asyncio.create_task(self._flood(replies)) for _ in range(flood)]
            await asyncio.sleep(2 if flood else 0)
            busy, quiet = asyncio.create_task(self._busy(seconds)), []
            # At a fixed pace, so that a slow answer does not mean fewer samples. A real server on a CPU is slower.
            while not busy.done():
                quiet.append(asyncio.create_task(self._quiet()))
                await asyncio.sleep((2 if self._is_real else 0.4) * self._random.uniform(0.75, 1.25))
            times = await asyncio.gather(*quiet)
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)
            return times, busy.result(), replies

    async def _quiet(self):
        status, seconds = await self._ask("b", "Name a kind of salt.", 4)
        assert status == 200, f"The quiet tenant got {status}."
        return seconds

    async def _flood(self, replies):
        while True:
            words, tokens = (200, 16) if self._is_real else (1000, self._random.randint(25, 75))
            status, _ = await self._ask("a", f"{token_hex(8)} {'salt ' * words}", tokens)
            replies[status] += 1

    async def _ask(self, slug, text, tokens):
        url = self._gateways[next(self._turn) % 2] + ROUTES["chat"]
        given, started, first = body("chat", text, max_tokens=tokens, stream=True), time.perf_counter(), None
        async with self._session.post(url, json=given, headers={"x-api-key": secret(slug)}) as reply:
            async for line in reply.content:
                if first is None and _TOKEN.search(line):
                    first = time.perf_counter() - started
        return reply.status, first

    async def _busy(self, seconds):
        """The share of the capacity in use. Of a real server it is sampled from what vLLM says is running."""
        started = time.monotonic()
        if not self._is_real:
            before = float(await self._get("/busy"))
            await asyncio.sleep(seconds)
            return (float(await self._get("/busy")) - before) / (time.monotonic() - started) / self._capacity
        samples = []
        while time.monotonic() < started + seconds:
            running = re.findall(r"(?m)^vllm:num_requests_running\S* (\S+)$", await self._get("/metrics"))
            samples.append(min(sum(map(float, running)) / self._capacity, 1))
            await asyncio.sleep(0.5)
        return mean(samples)

    async def _get(self, path):
        async with self._session.get(self._url + path) as reply:
            return await reply.text()
