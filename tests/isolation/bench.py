"""The portal, real gateways, Vault and Redis in one process, before simulated vLLM servers. Tests play the worker."""

from contextlib import ExitStack
from datetime import timedelta

import msgspec
import requests
from aiohttp import web
from django.utils import timezone

from gateway import contract
from isolation import tasks
from isolation.actions.runs import request_run
from isolation.models import CheckRun, ServerSchedule, Standing
from isolation.probes.client import fields_for
from portal.stack.state import free_port
from rotation.reconciler import reconcile
from simulator import Faults, serve_in_thread
from tenants.actions import keys, servers
from tenants.models import Server, Status, Tenant
from tenants.rollout.actions import accept_status
from tenants.rollout.queries import Fleet, config_at, newest_version
from tenants.tasks import discover_servers, take_live
from tests.cast import SETUP
from tests.polling import wait_for

KEY = "upstream-key"


class Courier:
    """Carries config and status between the gateways' thread and the test's, whose transaction no other can see."""

    def __init__(self, rig, credential):
        self._rig, self._credential = rig, credential
        self._config, self._statuses = config_at(newest_version()), {}
        app = web.Application()
        app.add_routes(
            [web.get("/api/v1/gateway/config/", self._give), web.post("/api/v1/gateway/status/", self._take)]
        )
        self.runner, port = web.AppRunner(app), free_port()
        rig.run(self.runner.setup())
        rig.run(web.TCPSite(self.runner, "127.0.0.1", port).start())
        self.url = f"http://127.0.0.1:{port}"

    def exchange(self):
        if (version := newest_version()) != self._config.version:
            self._config = config_at(version)
            self._rig.push()
        for name in list(self._statuses):
            accept_status(self._statuses.pop(name), actor=self._credential)

    async def _give(self, request):
        config = self._config
        if request.headers.get("If-None-Match") == config.version.etag:
            return web.Response(status=304)
        return web.Response(body=msgspec.json.encode(config))

    async def _take(self, request):
        status = msgspec.json.decode(await request.read(), type=contract.Status)
        self._statuses[status.replica] = status
        return web.Response(status=204)


class Bench(ExitStack):
    def __init__(self, cast, rig, settings, vault_as):
        super().__init__()
        self.cast, self.rig, self._settings, self.vault_as = cast, rig, settings, vault_as
        self.courier = Courier(rig, cast.gateway[0])
        self.callback(lambda: rig.run(self.courier.runner.cleanup()))
        settings.GATEWAY_URLS = []
        self._simulators = []

    def add_gateway(self):
        listen = self.rig.settings().listen
        gateway = self.rig.start(portal_url=self.courier.url, listen=listen, url=listen.url, interval=1)
        self.callback(gateway.stop)
        self._settings.GATEWAY_URLS = [*self._settings.GATEWAY_URLS, gateway.url]
        wait_for(lambda: gateway.url in [replica.url for replica in Fleet.now().replicas], "a report", interval=0.03)
        return gateway

    def simulator(self, models=("sim-chat",), **faults):
        simulator = self.enter_context(serve_in_thread(key=KEY, record=True, faults=Faults(**faults)))
        simulator.models[:] = [model for model in simulator.models if model.name in models]
        self._simulators.append(simulator)
        return simulator

    def register(self, *urls, name="pool", routes=("chat",), **settings):
        settings.setdefault("hidden_engines", 1)
        self.vault_as("web")
        server = servers.register_server(
            actor=SETUP, name=name, urls=list(urls), api_key=KEY, routes=list(routes), **settings
        )
        self.vault_as("worker")
        return server

    def serve(self, routes=("chat",), models=("sim-chat",), **faults):
        """Register a new simulator as `pool`, and give it."""
        simulator = self.simulator(models, **faults)
        self.cast.server = self.register(simulator.url, routes=routes, hidden_engines=simulator.faults.engines)
        return simulator

    def work(self):
        """Do what the workers would until no run is left, and give the last one."""
        tasks.plan_checks()
        while CheckRun.objects.filter(status="running").exists():
            tasks.run_checks()
        self.catch_up()
        return CheckRun.objects.first()

    def check(self, **what):
        run = request_run(actor=self.cast.security, **what)
        tasks.run_checks()
        self.catch_up()
        return CheckRun.objects.get(pk=run.pk)

    def retry(self):
        ServerSchedule.objects.exclude(retry_at=None).update(retry_at=timezone.now() - timedelta(seconds=1))
        return self.work()

    def conclusive(self, run):
        """Timing is inconclusive while this machine is busy, so check again, with misses that take longer."""
        for _ in range(10):
            if not run.results.filter(tenant=None, outcome="inconclusive", method="timing").exists():
                break
            for simulator in self._simulators:
                simulator.faults.prefill_delay *= 1.5
            run = self.check(deep=run.deep)
        return run

    def probe_lightly(self):
        tasks.probe_lightly()
        self.catch_up()

    def discover(self):
        Server.objects.update(discovery_due=None)
        discover_servers()
        self.catch_up()

    def live_key(self, slug="alpha", **terms):
        (tenant,) = self.provision(slug, **terms)
        assert self.verify(tenant) == ["live"]
        return self.key_of(tenant)

    def call(self, key, route="chat", form=(), model="sim-chat"):
        """A tenant's request through the gateway. Gives the status."""
        body = {"model": model, **fields_for(route, "Hello", form)}
        headers = {"Authorization": f"Bearer {key}"}
        return requests.post(
            self.gateway.url + contract.ROUTES[route], json=body, headers=headers, timeout=60
        ).status_code

    def catch_up(self):
        def caught_up():
            version = newest_version().number
            return all(r.is_silent or (r.has(version) and not r.unread_salts) for r in Fleet.now().replicas)

        wait_for(caught_up, "the gateways to catch up", interval=0.03)

    def provision(self, *slugs, **terms):
        """Tenants that are verifying, with real salts."""
        tenants = [self.cast.approved(slug, **{"models": ["sim-chat@pool"]} | terms) for slug in slugs]

        def provisioned():
            reconcile()
            self.courier.exchange()
            return not Tenant.objects.filter(status=Status.PROVISIONING).exists()

        wait_for(provisioned, "the salts", interval=0.03)
        self.catch_up()
        return tenants

    def verify(self, *tenants):
        """Let the gate judge whoever is waiting, and give the statuses of these."""
        tasks.verify_tenants()
        self.catch_up()
        take_live()
        for tenant in tenants:
            tenant.refresh_from_db()
        return [tenant.status for tenant in tenants]

    def key_of(self, tenant):
        _, secret = keys.issue_key(tenant, actor=tenant.owner, name="own")
        self.catch_up()
        return secret


def outcomes(run, check, by="route"):
    return {getattr(result, by): result.outcome for result in run.results.filter(kind=check)}


def open_routes(server="pool", **place):
    found = Standing.objects.filter(model__server__name=server, **place)
    return {standing.route for standing in found if standing.is_open}
