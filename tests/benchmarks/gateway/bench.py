"""The proxies under test on the first core, and everything else on the second."""

import os
import sys
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import psutil

from gateway.contract import Limits, Price
from portal.stack.binaries import fetch, service_binaries
from portal.stack.state import State, free_port
from portal.stack.valkey import Valkey
from portal.stack.vault import VaultServer
from tests.benchmarks.gateway.load import Proxy
from tests.benchmarks.gateway.peers import PEERS
from tests.gateway.configs import key, model, server, tenant
from tests.gateway.programs import ROOT, listening, nginx
from tests.gateway.rig import environment_for, rigged, store_the_cast
from tests.services import running

REPLY = (ROOT / "tests/simulator/recordings/chat_completions-nonstream.json").read_text().replace("'", "")

#: Every kind of limit is on, for the tenant and its key, and none is reached.
LIMITS = Limits(rpm=10**8, tpm=10**12, concurrency=5000, budget=Decimal(10**6))
PRICE = Price(Decimal("0.15"), Decimal("0.015"), Decimal("0.6"))

#: For each streaming model, its events and the milliseconds between them.
STREAMS = {"burst": (100, 0), "paced": (100, 20), "slow": (20, 500)}


@contextmanager
def services(folder):
    """A portal double with real Redis and Vault. Gives it, and the command that pins a program to the first core."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {second})
        state, binaries = State(folder), service_binaries()
        redis = stack.enter_context(running(Valkey(state, binaries)))
        vault = stack.enter_context(running(VaultServer(state, binaries)))
        store_the_cast(vault)
        rig = stack.enter_context(rigged(folder, redis.url(0), vault.access("gateway")))
        rig.vault = vault
        yield rig, ["taskset", "-c", str(first)]
        troubles = {problem for status in rig.portal.statuses for problem in status.degraded}
        assert not troubles, f"The gateway was degraded, so its figures do not count: {troubles}"


@contextmanager
def replica(folder, rig, prefix, **variables):
    settings = rig.settings()
    command, environment = [*prefix, sys.executable, "-m", "gateway"], environment_for(settings) | variables
    with listening(command, settings.listen.port, folder / "gateway.log", env=environment) as process:
        yield Proxy(settings.listen.url, psutil.Process(process.pid))


@contextmanager
def program(folder, module, *arguments):
    """One of this package's model servers. Gives its URL."""
    port = free_port()
    command = [sys.executable, "-m", f"tests.benchmarks.gateway.{module}", *map(str, (port, *arguments))]
    with listening(command, port, folder / f"{module}.log"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def static_server(folder, locations=""):
    port = free_port()
    site = (
        f"server {{ listen 127.0.0.1:{port}; keepalive_requests 10000000; default_type application/json;"
        f" client_max_body_size 0; location / {{ return 200 '{REPLY.replace('smol', 'served')}'; }} {locations} }}"
    )
    with nginx(fetch(["nginx==1.31.1"]).find("nginx"), folder, site, port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def proxies(folder, peers=()):
    """The gateway, and then each of `peers`."""
    with services(folder) as (rig, pinned), ExitStack() as stack:
        urls, streamer = {"chat": stack.enter_context(static_server(folder))}, program(folder, "streamer")
        streaming = stack.enter_context(streamer)
        urls |= {name: f"{streaming}/{events}/{pause}" for name, (events, pause) in STREAMS.items()}
        rig.portal.change(
            [tenant(models={name: name for name in urls}, limits=LIMITS, keys=[key("a", limits=LIMITS)])],
            [server(url, name=name, models=[model(name, price=PRICE)]) for name, url in urls.items()],
        )
        started = [replica(folder, rig, pinned), *(PEERS[name](folder, urls, pinned) for name in peers)]
        yield [stack.enter_context(each) for each in started]
