"""`saltern up`: which processes make the local stack, what each is told, and the order they start in."""

import json
import shutil
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import requests

from gateway.direct import direct_session
from portal.stack import StackError
from portal.stack.binaries import service_binaries
from portal.stack.environments import Settings, inherited, keep_settings, prefixed
from portal.stack.postgres import Postgres
from portal.stack.programs import CeleryProgram, HttpProgram, Step, TrafficProgram
from portal.stack.prometheus import RULES, Prometheus, portal_jobs
from portal.stack.service import STOP_SECONDS, Service, end_orphans, http_status
from portal.stack.state import HOST, State, write_private
from portal.stack.supervisor import Supervisor, say, wait_for_all
from portal.stack.valkey import Valkey
from portal.stack.vault import VaultServer
from portal.stack.welcome import welcome

DEFAULT_PORT = 8400
CONFIG_SECONDS = 30
BROKER_DATABASE, LIMITS_DATABASE = 0, 1
# They stop in the reverse order, so a gateway can still hand its last usage to the portal, and the portal store it.
STORES, SERVERS, CLIENTS = range(3)
#: The flags of the simulators behind the further examples, by their servers' names.
EXAMPLE_SIMULATORS = {
    "example-dedicated": ["--model", "sim-private", "generate"],
    "example-leaky": ["--model", "sim-legacy", "generate", "--salt-ignored-on=/v1/messages"],
}


@dataclass(frozen=True)
class StackPlan:
    port: int
    gateways: int
    upstream: str | None
    upstream_key: str = field(repr=False)
    examples: bool
    few_examples: bool = False
    upstream_engines: int | None = None


@dataclass(frozen=True)
class Replica:
    name: str
    listen: str
    internal: str


class LocalStack:
    def __init__(self, state: State, plan: StackPlan) -> None:
        self.state = state
        self.plan = plan
        self.portal_url = f"http://{HOST}:{plan.port}"
        self._supervisor = Supervisor(on_restart=self._write_ready_file)
        self._ready: dict[str, Any] | None = None
        self._ready_lock = threading.RLock()

    def run(self) -> None:
        with self.state.locked(), self._supervisor.supervising():
            try:
                self._preflight()
                self._define_services()
                self._announce(self._start())
                if self.example_urls:
                    self._load_more_examples()
                while True:
                    time.sleep(1)
            except OSError as error:
                raise StackError(f"Cannot run the stack in {self.state.path}: {error}") from None
            finally:
                with self._ready_lock:
                    self._ready = None
                    self.state.ready_file.unlink(missing_ok=True)

    def _preflight(self) -> None:
        self.state.ready_file.unlink(missing_ok=True)
        if count := end_orphans(self.state):
            say(f"Ended {count} processes that were left running when the last start was killed.")
        self.state.claim_port("portal", self.plan.port)
        if self.plan.upstream:
            try:
                direct_session().get(f"{self.plan.upstream}/health", timeout=10, allow_redirects=False)
            except requests.RequestException as error:
                raise StackError(
                    f"No server answers at {self.plan.upstream} ({type(error).__name__}). "
                    "Check --upstream, or wait until vLLM has loaded its model."
                ) from None

    def _define_services(self) -> None:
        state, binaries = self.state, service_binaries()
        self.replicas = [self._replica(number) for number in range(1, self.plan.gateways + 1)]
        self.gateway_urls = [f"http://{replica.listen}" for replica in self.replicas]
        self.upstream_url = self.plan.upstream or f"http://{HOST}:{state.port('simulator')}"
        self.upstream_key = self.plan.upstream_key if self.plan.upstream else state.password("simulator")
        self.example_urls = {name: f"http://{HOST}:{state.port(name)}" for name in self._example_simulators()}
        self.postgres = Postgres(state, binaries)
        self.redis = Valkey(state, binaries)
        self.vault = VaultServer(state, binaries)
        self.monitoring_token_file = state.folder("prometheus") / "token"
        jobs = portal_jobs(self.portal_url, self.monitoring_token_file)
        self.prometheus = Prometheus(state, binaries, jobs, rules=RULES)
        for name in state.moved_ports:
            say(f"The port that {name} had last time is taken, so it moves to {state.port(name)}.")
        for folder in state.folder("gateways").iterdir():
            if folder.name not in {replica.name for replica in self.replicas}:
                shutil.rmtree(folder)  # Its saved config would be out of date if the replica ever came back.

    def _example_simulators(self) -> list[str]:
        """The further examples go only into a new state folder, where they are in nobody's way."""
        kept = self.state.secrets.read()
        if not self.plan.examples or self.plan.few_examples or ("prepared" in kept and "more_examples" not in kept):
            return []
        self.state.secrets.write("more_examples", True)
        return list(EXAMPLE_SIMULATORS)

    def _start(self) -> dict[str, Any]:
        keep = self._supervisor.keep
        say(f"Starting PostgreSQL, Redis, Vault and Prometheus in {self.state.path}")
        database = keep(self.postgres, tier=STORES)
        starts = [keep(store, tier=STORES) for store in (self.redis, self.vault, self.prometheus)]
        if not self.plan.upstream:
            self.simulator = self._simulator("simulator")
            simulators = [
                self.simulator,
                *(self._simulator(name, *EXAMPLE_SIMULATORS[name]) for name in self.example_urls),
            ]
            starts += [keep(simulator, tier=SERVERS) for simulator in simulators]
        database.result()
        Step("migrate", self.state, ["migrate"], inherited() | self._portal_settings()).run()
        wait_for_all(starts)

        say("Starting the portal, its workers and the gateway")
        web_settings, worker_settings = (
            keep_settings(self.state, role, self._portal_settings() | self._vault_settings(role))
            for role in ("web", "worker")
        )
        worker_environment = inherited() | worker_settings
        listen = ["web", f"--listen={HOST}:{self.plan.port}"]
        self.web = HttpProgram("web", self.state, listen, inherited() | web_settings, f"{self.portal_url}/readyz")
        self.celery = [
            CeleryProgram("worker", self.state, ["worker"], worker_environment),
            CeleryProgram("slow_worker", self.state, ["worker", "--slow"], worker_environment),
            CeleryProgram("beat", self.state, ["beat"], inherited() | self._portal_settings()),
        ]
        portal = keep(self.web, tier=SERVERS)
        starts = [keep(program, tier=CLIENTS) for program in self.celery]
        self._web_environment = inherited() | web_settings
        prepared = self._prepare_register(self._web_environment)
        write_private(self.monitoring_token_file, prepared["monitoring_token"])
        portal.result()
        self.gateways = [self._gateway(replica, prepared["gateway_token"]) for replica in self.replicas]
        wait_for_all([*starts, *(keep(gateway, tier=CLIENTS) for gateway in self.gateways)])
        self._wait_for_config()
        if prepared["senders"]:
            keep(self._traffic(prepared["senders"]), tier=CLIENTS).result()
        return prepared

    def _prepare_register(self, environment: Settings) -> dict[str, Any]:
        """Have the portal set up the local accounts, the server and the examples. It keeps digests of tokens only."""
        request = {
            "upstream": {
                "url": self.upstream_url,
                "key": self.upstream_key,
                "simulated": not self.plan.upstream,
                "engines": self.plan.upstream_engines,
            },
            "examples": self.plan.examples,
            "more_examples": bool(self.example_urls),
            "replicas": [replica.name for replica in self.replicas],
            "previous": self.state.secrets.read().get("prepared"),
        }
        step = Step("prepare_local", self.state, ["manage", "prepare_local"], environment)
        prepared = json.loads(step.run(json.dumps(request)))
        kept = {name: prepared[name] for name in ("tokens", "gateway_token", "monitoring_token", "upstream_key_digest")}
        self.state.secrets.write("prepared", kept)
        return prepared

    def _load_more_examples(self) -> None:
        step = Step("prepare_examples", self.state, ["manage", "prepare_examples"], self._web_environment)
        try:
            senders = json.loads(step.run(json.dumps({"urls": self.example_urls, "key": self.upstream_key})))
        except StackError as error:
            say(f"The further examples and their traffic are left out. {error}")
        else:
            if senders:
                self._supervisor.keep(self._traffic(senders), tier=CLIENTS).result()

    def _wait_for_config(self) -> None:
        deadline = time.monotonic() + CONFIG_SECONDS
        for replica, gateway in zip(self.replicas, self.gateways, strict=True):
            while http_status(f"http://{replica.internal}/ready") != 200:
                if time.monotonic() > deadline:
                    # Not fatal: the portal is where the cause, such as a restored database, is shown and fixed.
                    say(f"{gateway.name} has no config to serve yet. Its log is {gateway.log_path}")
                    break
                time.sleep(0.1)

    def _announce(self, prepared: dict[str, Any]) -> None:
        ready = {
            "portal": self.portal_url,
            "gateways": self.gateway_urls,
            "gateways_internal": [f"http://{replica.internal}" for replica in self.replicas],
            "upstream": self.upstream_url,
            "prometheus": self.prometheus.url,
            "database_url": self.postgres.superuser_url,
            "tokens": prepared["tokens"],
        }
        upstream = self.plan.upstream or f"{self.upstream_url} (simulated; give --upstream URL for a real one)"
        say(welcome(ready, prepared, upstream, str(self.state.folder("logs"))))
        with self._ready_lock:
            self._ready = ready
            self._write_ready_file()

    def _write_ready_file(self) -> None:
        with self._ready_lock:
            if self._ready is None:
                return
            services = [self.web, *self.celery, self.vault, self.redis, self.postgres, self.prometheus]
            if not self.plan.upstream:
                services.append(self.simulator)
            pids: dict[str, Any] = {service.name: service.pid for service in services}
            pids["gateways"] = [gateway.pid for gateway in self.gateways]
            write_private(self.state.ready_file, json.dumps(self._ready | {"pids": pids}, indent=2))

    def _replica(self, number: int) -> Replica:
        name = f"local-{number}"
        # Beside a --port of the caller's choosing, the next ones may be meant for something else.
        preferred = DEFAULT_PORT + number if self.plan.port == DEFAULT_PORT else None
        listen = self.state.port(f"gateway-{name}", preferred=preferred)
        internal = self.state.port(f"gateway-{name}-internal")
        return Replica(name, f"{HOST}:{listen}", f"{HOST}:{internal}")

    def _simulator(self, name: str, *flags: str) -> Service:
        port = self.state.port(name)
        arguments = ["simulator", f"--port={port}", *flags]
        environment = inherited(portal_process=False) | prefixed(SIMULATOR_KEY=self.upstream_key)
        return HttpProgram(name, self.state, arguments, environment, f"http://{HOST}:{port}/health")

    def _traffic(self, senders: list[dict[str, Any]]) -> Service:
        settings = prefixed(EXAMPLE_TRAFFIC=json.dumps(senders), GATEWAY_URLS=",".join(self.gateway_urls))
        return TrafficProgram("traffic", self.state, [], inherited(portal_process=False) | settings)

    def _gateway(self, replica: Replica, token: str) -> Service:
        settings = self._vault_settings("gateway") | prefixed(
            PORTAL_URL=self.portal_url,
            GATEWAY_TOKEN=token,
            LIMITS_URL=self.redis.url(LIMITS_DATABASE),
            GATEWAY_LISTEN=replica.listen,
            GATEWAY_INTERNAL=replica.internal,
            GATEWAY_STATE=self.state.folder("gateways", replica.name),
            GATEWAY_REPLICA=replica.name,
        )
        keep_settings(self.state, "gateway", settings)
        # It must finish draining, and save its usage, before the supervisor's stop timeout.
        environment = prefixed(GATEWAY_DRAIN_TIMEOUT=STOP_SECONDS // 2) | inherited(portal_process=False) | settings
        health_url = f"http://{replica.internal}/health"
        return HttpProgram(f"gateway-{replica.name}", self.state, ["gateway"], environment, health_url)

    def _portal_settings(self) -> Settings:
        return prefixed(
            MODE="local",
            SECRET_KEY=self.state.password("django"),
            DATABASE_URL=self.postgres.url,
            BROKER_URL=self.redis.url(BROKER_DATABASE),
            LIMITS_URL=self.redis.url(LIMITS_DATABASE),
            PORTAL_URL=self.portal_url,
            GATEWAY_URLS=",".join(self.gateway_urls),
            PROMETHEUS_URL=self.prometheus.url,
            EXAMPLE_CURRENCY="USD" if self.example_urls else "",
        )

    def _vault_settings(self, role: str) -> Settings:
        access = self.vault.access(role)
        return prefixed(VAULT_URL=access.url, VAULT_ROLE_ID=access.role_id, VAULT_SECRET_ID=access.secret_id)
