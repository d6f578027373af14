"""A simulated fleet grows and shrinks under traffic, with one leaking pod and one gateway killed on the way.

    python -m tests.benchmarks.fleet [--pods 10] [--engines 1]

It installs the Helm chart on a real API server and runs the chart's processes. After set-up it only reads from the
portal. An EndpointSlice may not hold a loopback address, so the whole run moves into a network namespace whose one
interface is loopback, and gives that the pods' addresses. That takes root, `unshare` and `ip`.
"""

import argparse
import asyncio
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import requests
from aiohttp import web

from portal.stack.binaries import service_binaries
from portal.stack.postgres import Postgres
from portal.stack.state import State
from simulator import Faults, Leak, Model, Simulator, create_app
from tests.e2e.stack import onboard
from tests.kubernetes.cluster import cluster_in
from tests.kubernetes.programs import kubernetes_binaries
from tests.kubernetes.release import MODELS, NAMESPACE, Release, list_pods
from tests.polling import wait_for
from tests.services import running

KEY, PROMPT, LEAKING, PORT = "upstream-key", "A tenant's own words", 5, 8000


def address_of(number):
    return f"192.0.2.{number}"


class Fleet:
    """Simulated vLLM pods, and the EndpointSlice that lists them."""

    def __init__(self, cluster):
        self._cluster, self._loop, self._runners = cluster, asyncio.new_event_loop(), {}
        #: Tenants' requests, by the number of the pod that got them.
        self.served = Counter()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def scale(self, size):
        leaving = [number for number in self._runners if number > size]
        for number in range(len(self._runners) + 1, size + 1):
            self._runners[number] = self._run(self._start(number))
        self._list({number: {"ready": number <= size, "terminating": number > size} for number in self._runners})
        # They stop at once, before any gateway can have been told.
        for number in leaving:
            self._run(self._runners.pop(number).cleanup())
        self._list({number: {"ready": True} for number in self._runners})

    def _list(self, conditions):
        list_pods(
            self._cluster, "vllm", [(address_of(number), str(number), conditions[number]) for number in conditions]
        )

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, number):
        @web.middleware
        async def count(request, handler):
            if PROMPT.encode() in await request.read():
                self.served[number] += 1
            return await handler(request)

        faults = Faults(leaks=[Leak()] if number == LEAKING else [])
        app = create_app(Simulator(key=KEY, faults=faults, models=[Model("sim-chat", "generate", 8192)]))
        app.middlewares.insert(0, count)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, address_of(number), PORT).start()
        return runner


class Traffic(threading.Thread):
    """To one gateway, without retries. Each request is another user's, so they spread over every pod that is open."""

    def __init__(self, tenant, gateway):
        super().__init__(daemon=True)
        self._tenant, self._gateway, self.answers, self._stopping = tenant, gateway, Counter(), threading.Event()
        self.start()

    def run(self):
        for number in itertools.takewhile(lambda _: not self._stopping.wait(0.05), itertools.count()):
            try:
                reply = self._tenant.chat(PROMPT, gateway=self._gateway, user=f"user-{number}", max_tokens=8)
                self.answers["200" if reply.ok else f"{reply.status_code} {reply.text}"] += 1
            except requests.RequestException as error:
                self.answers[type(error).__name__] += 1

    def stop(self):
        self._stopping.set()
        self.join()
        return self.answers


def demonstrate(release, size, engines):
    fleet, operator = Fleet(release.cluster), release.api("operator")

    def endpoints():
        return operator.get("servers/fleet/")["endpoints"]

    def is_open(count):
        return sum(bool(endpoint["open_routes"]) for endpoint in endpoints()) == count

    def is_retired():
        return operator.get("replicas/gateway-2/")["state"] == "retired"

    def is_idle():
        return not operator.get("checks/", status="running")["results"]

    def seconds_until(**conditions):
        began, seconds = time.monotonic(), {}

        def are_met():
            for name, condition in conditions.items():
                if name not in seconds and condition():
                    seconds[name] = time.monotonic() - began
                    print(f"{name.replace('_', ' ')}: {seconds[name]:.0f} s", flush=True)
            return len(seconds) == len(conditions)

        wait_for(are_met, list(conditions), timeout=60 + 15 * size, interval=1)

    fleet.scale(2)
    operator.post("servers/", name="fleet", source=f"kubernetes://vllm.{MODELS}", api_key=KEY, hidden_engines=engines)
    wait_for(lambda: is_open(2), "the first two pods", interval=1)
    tenant = onboard(release, cache_scope="user")
    wait_for(is_idle, "the first checks", interval=1)
    last_by_a_person = operator.get("changes/")["results"][0]["number"]
    traffic = [Traffic(tenant, gateway) for gateway in (0, 0, 1)]

    fleet.scale(3)
    seconds_until(one_new_pod_serves=lambda: fleet.served[3])
    fleet.scale(size)
    answers = traffic.pop().stop()  # What is open at a gateway when it is killed is lost, and does not count.
    release.pods["gateway-2"].reap(0)
    release.cluster.delete("pods", "gateway-2", NAMESPACE)
    seconds_until(the_killed_gateway_is_retired=is_retired, every_sound_pod_is_open=lambda: is_open(size - 1))
    if size <= 20:
        seconds_until(each_has_then_served=lambda: len(fleet.served) >= size - 1)
    fleet.scale(2)
    seconds_until(back_at_two_pods=lambda: len(endpoints()) == 2)
    time.sleep(3)

    answers = sum((each.stop() for each in traffic), answers)
    changes = itertools.takewhile(lambda change: change["number"] > last_by_a_person, operator.list("changes/"))
    actors = Counter(change["actor"] for change in changes)
    print(f"answers: {dict(answers)}\nby pod: {dict(sorted(fleet.served.items()))}\nchanges by: {dict(actors)}")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    assert set(answers) == {"200"}, "A request failed."
    assert not fleet.served[LEAKING], "A tenant's request reached the leaking pod."
    assert not any("@" in actor for actor in actors), "A person made a change."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pods", type=int, default=10, choices=range(LEAKING, 201), metavar="N")
    parser.add_argument("--engines", type=int, default=1, help="The server's `hidden_engines`.")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given, binaries = parser.parse_args(), service_binaries()
    if not given.inside:
        kubernetes_binaries()
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]])
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "-batch", "-"], input=b"link set lo up\naddress add 192.0.2.1/24 dev lo\n", check=True)
    print(f"Logs are kept in {(folder := Path(tempfile.mkdtemp(prefix='saltern-fleet-')))}", flush=True)
    with ExitStack() as stack:
        postgres = stack.enter_context(running(Postgres(State(folder), binaries, durable=False)))
        release = stack.enter_context(Release(stack.enter_context(cluster_in(folder)), binaries, postgres))
        release.install().start(gateways=2)
        demonstrate(release, given.pods, given.engines)


if __name__ == "__main__":
    main()
