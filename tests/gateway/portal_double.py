"""The portal's side of the config protocol, with a history that a test can rewrite."""

import asyncio
import time

import msgspec
from aiohttp import web

from gateway.contract import INSTANCE_HEADER, Config, EndedKeys, RefusedKeys, Spend, Status, UsageBatch
from tests.gateway.configs import version

TOKEN = "gateway-token"


class PortalDouble:
    def __init__(self):
        self.tenants, self.servers = {}, {}
        self.history = [Config(version(0))]
        self.lifetime = 86_400
        #: A status to answer everything with, or a body to answer config requests with.
        self.failure = self.forced = self.frozen = None
        self.delay = 0
        self.usage_failure = None
        self.spend = {}
        #: By digest, the keys that were once valid, and all that gateways have reported as tried.
        self.ended_keys, self.attempts = {}, []
        self.statuses, self.batches, self.fetches = [], [], []
        self.instances = set()
        self.on_status = lambda status: None

    @property
    def version(self):
        return self.history[-1].version

    def change(self, tenants=(), servers=(), removed=()):
        self.tenants = {slug: each for slug, each in self.tenants.items() if slug not in removed}
        self.tenants |= {each.slug: each for each in tenants}
        self.servers = self.servers | {each.name: each for each in servers}
        number = self.version.number + 1
        self.history.append(Config(version(number), list(tenants), list(servers), removed_tenants=list(removed)))

    def status_of(self, replica):
        return next((status for status in reversed(self.statuses) if status.replica == replica), Status(replica))

    def ledger(self, name):
        batches = {batch.id: batch for batch in list(self.batches)}
        return sum(getattr(row, name) for batch in batches.values() for row in batch.usage)

    async def listen(self):
        self.runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"

    async def _handle(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(status=401)
        self.instances.add(request.headers.get(INSTANCE_HEADER))
        if self.failure:
            return web.Response(status=self.failure)
        route = (request.method, request.path.removeprefix("/api/v1/gateway/"))
        if route == ("GET", "config/"):
            await asyncio.sleep(self.delay)
            return self._config(request)
        if route == ("GET", "usage/"):
            return _json(Spend(time.strftime("%Y-%m", time.gmtime()), **self.spend))
        content = await request.content.read()
        if route == ("POST", "status/"):
            status = msgspec.json.decode(content, type=Status)
            self.on_status(status)
            self.statuses.append(status)
            return web.Response(status=204)
        if route == ("POST", "refused-keys/"):
            attempts = msgspec.json.decode(content, type=RefusedKeys).attempts
            self.attempts += attempts
            digests = self.ended_keys.keys() & {each.digest for each in attempts}
            return _json(EndedKeys({digest: self.ended_keys[digest] for digest in digests}))
        self.batches.append(msgspec.json.decode(content, type=UsageBatch))
        return web.Response(status=self.usage_failure or 204)

    def _config(self, request):
        held, history = request.headers.get("If-None-Match"), list(self.history)
        self.fetches.append((held, "changes" in request.query))
        if self.frozen:
            return web.Response(status=409, body=msgspec.json.encode(self.frozen))
        if self.forced:
            return _json(self.forced)
        etags = [config.version.etag for config in history]
        if held == etags[-1]:
            return web.Response(status=304)
        if held and held not in etags:
            return web.Response(status=409)
        head, tenants, servers = history[-1].version, self.tenants, list(self.servers.values())
        if "changes" not in request.query:
            return _json(Config(head, list(tenants.values()), servers, lifetime=self.lifetime))
        since, *later = history[etags.index(held) :]
        slugs = {slug for each in later for slug in (*each.removed_tenants, *(t.slug for t in each.tenants))}
        changed, removed = [tenants[slug] for slug in slugs if slug in tenants], [s for s in slugs if s not in tenants]
        return _json(Config(head, changed, servers, since.version, removed, lifetime=self.lifetime))


def _json(document):
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")
