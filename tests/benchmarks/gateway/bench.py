"""The proxies under test on the first core, and everything else on the second."""

import os
import sys
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from secrets import token_hex

import psutil

from gateway.contract import Limits, Price
from portal.stack.binaries import fetch, service_binaries
from portal.stack.state import State, free_port
from portal.stack.valkey import Valkey
from portal.stack.vault import VaultServer
from tests.benchmarks.gateway.load import Proxy
from tests.gateway.configs import SERVER_KEY, key, model, server, tenant
from tests.gateway.programs import ROOT, listening, litellm, nginx
from tests.gateway.rig import environment_for, rigged, store_the_cast
from tests.services import running

REPLY = (ROOT / "tests/simulator/recordings/chat_completions-nonstream.json").read_text().replace("'", "")

#: Every kind of limit is on, for the tenant and its key, and none is reached.
LIMITS = Limits(rpm=10**8, tpm=10**12, concurrency=5000, budget=Decimal(10**6))
PRICE = Price(Decimal("0.15"), Decimal("0.015"), Decimal("0.6"))

#: For each streaming model, its events and the milliseconds between them.
STREAMS = {"burst": (100, 0), "paced": (100, 20), "slow": (20, 500)}


@contextmanager
def proxies(folder, *, with_peer=True):
    first, second, *_ = sorted(os.sched_getaffinity(0))
    pinned = ["taskset", "-c", str(first)]
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {second})
        state, binaries = State(folder), service_binaries()
        redis = stack.enter_context(running(Valkey(state, binaries)))
        vault = stack.enter_context(running(VaultServer(state, binaries)))
        store_the_cast(vault)

        static, streaming = free_port(), free_port()
        site = (
            f"server {{ listen 127.0.0.1:{static}; keepalive_requests 10000000; default_type application/json;"
            f" return 200 '{REPLY.replace('smol', 'served')}'; }}"
        )
        stack.enter_context(nginx(fetch(["nginx==1.31.1"]).find("nginx"), folder, site, static))
        streamer = [sys.executable, "-m", "tests.benchmarks.gateway.streamer", str(streaming)]
        stack.enter_context(listening(streamer, streaming, folder / "streamer.log"))
        urls = {"chat": f"http://127.0.0.1:{static}"}
        urls |= {name: f"http://127.0.0.1:{streaming}/{events}/{pause}" for name, (events, pause) in STREAMS.items()}

        rig = stack.enter_context(rigged(folder, redis.url(0), vault.access("gateway")))
        rig.portal.change(
            [tenant(models={name: name for name in urls}, limits=LIMITS, keys=[key("a", limits=LIMITS)])],
            [server(url, name=name, models=[model(name, price=PRICE)]) for name, url in urls.items()],
        )
        settings = rig.settings()
        command, environment = [*pinned, sys.executable, "-m", "gateway"], environment_for(settings)
        process = stack.enter_context(listening(command, settings.listen.port, folder / "gateway.log", env=environment))
        ours = Proxy(settings.listen.url, psutil.Process(process.pid))
        yield ours, stack.enter_context(_peer(folder, urls, pinned)) if with_peer else None
        troubles = {problem for status in rig.portal.statuses for problem in status.degraded}
        assert not troubles, f"The gateway was degraded, so its figures do not count: {troubles}"


@contextmanager
def _peer(folder, urls, pinned):
    hooks, port = "tests.benchmarks.gateway.peer", free_port()
    served = {"model": "hosted_vllm/served", "api_key": SERVER_KEY}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": served | {"api_base": f"{url}/v1"}} for name, url in urls.items()
        ],
        "general_settings": {"custom_auth": f"{hooks}.authenticate", "master_key": f"sk-{token_hex(32)}"},
        "litellm_settings": {"callbacks": [f"{hooks}.salter"]},
    }
    with litellm(folder, config, port, dict(os.environ), prefix=pinned) as process:
        yield Proxy(f"http://127.0.0.1:{port}", psutil.Process(process.pid))
