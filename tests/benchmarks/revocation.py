"""From asking the portal to revoke a key until both of two replicas refuse it, on a calm day and on bad ones."""

import itertools
import math
import os
import random
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path
from statistics import median

import click
import psutil
import psycopg

from audit.writers_lock import WRITERS_LOCK
from gateway.contract import REPLICA_HEADER, SALT_FIELD, Version
from gateway.direct import direct_session
from portal.stack.service import http_status
from tests.e2e.api import Api
from tests.e2e.stack import Stack
from tests.polling import wait_for

SLUG = "measured"
IDLE_CORES = 0.25
IDLE_TARGET_MS, TARGET_MS = 250, 1500
WHY = {"reason": "A benchmark"}
STALLS = [
    b"",
    b"GET / HTTP/1.1\r\nHost: localhost\r\nX-Slow: ",
    b"POST /sign-in/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\na",
    b"GET /static/drf_spectacular_sidecar/swagger-ui-dist/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 4,
]


class Site:
    def __init__(self, stack, tenants):
        self.stack, self.tenants, self.session = stack, tenants, direct_session()
        self.owner, self.operator, self.security = map(stack.api, ("owner", "operator", "security"))
        self.gateways, self.internal = stack.gateways, stack.ready["gateways_internal"]
        self.threads = ThreadPoolExecutor(3)

    def fill(self):
        def store(path):
            secret = {SALT_FIELD: uuid.uuid4().hex + uuid.uuid4().hex}
            kv.create_or_update_secret(path, secret, mount_point="saltern")

        self.stack.onboard(SLUG)
        kv = self.stack.vault.secrets.kv.v2
        adding = f"from tests.benchmarks.crowd import add_tenants; add_tenants({SLUG!r}, range({self.tenants}))"
        list(self.threads.map(store, (f"salts/{uuid.UUID(int=number)}" for number in range(self.tenants))))
        self.stack.manage("shell", "--command", adding)
        wait_for(self.is_confirmed, "both replicas to hold the crowd", timeout=600, interval=1)

    def is_confirmed(self):
        return all(self.operator.get(f"replicas/local-{number}/")["state"] == "current" for number in (1, 2))

    def holds_every_salt(self, number):
        try:
            page = self.session.get(f"{self.internal[number]}/metrics", timeout=60).text
        except OSError:
            return False
        return "gateway_unread_salts 0" in page and "gateway_config_version 0" not in page

    def cpu_seconds(self):
        total = 0
        for process in self.stack.family():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])  # With its children that have ended.
        return total

    def settle(self, seconds):
        """Let the work that the last part left come to rest, so that each condition is measured alone."""
        wait_for(lambda: all(map(self.holds_every_salt, (0, 1))), "every salt", timeout=600, interval=1)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(3)
            if (self.cpu_seconds() - before) / 3 < IDLE_CORES:
                return
        click.echo(f"The stack was still busy after {seconds} s.", err=True)

    def state_folder(self):
        return self.stack.state / "gateways" / "local-1"

    def wait_until_both_answer(self, status, key):
        headers = {"x-api-key": key["secret"]}
        for url in self.gateways:
            wait_for(
                lambda url=url: self.session.get(f"{url}/v1/models", headers=headers).status_code == status,
                interval=0.01,
            )

    def revocations(self, scenario, samples):
        """Times in ms. A scenario yields for as long as it lasts, and each yield is one revocation."""
        keys = [self.owner.post(f"tenants/{SLUG}/keys/", name="measured") for _ in range(samples)]
        times = []
        for key in keys:
            self.wait_until_both_answer(200, key)
        with scenario(self) as moments:
            for _ in itertools.islice(moments, samples):
                key, started = keys.pop(), time.perf_counter()
                self.owner.post(f"keys/{key['id']}/revoke/", **WHY)
                self.wait_until_both_answer(401, key)
                times.append((time.perf_counter() - started) * 1000)
        for key in keys:
            self.owner.post(f"keys/{key['id']}/revoke/", **WHY)
        return sorted(times)


def paced(seconds, until=lambda: False):
    """Uneven pauses, so that revocations do not fall in step with polls."""
    while True:
        time.sleep(random.uniform(0, 2 * seconds))
        yield
        if until():
            return


@contextmanager
def idle(site):
    """With pauses in which the jobs that the last revocation woke come to rest."""
    yield (time.sleep(0.6) for _ in itertools.count())


@contextmanager
def large_import(site):
    run = uuid.uuid4().hex[:6]
    rows = [f"{run}-{n},Team {n},{run}-{n % 2000}@saltern.test,internal,sim-chat" for n in range(2 * site.tenants)]
    body = "\n".join(["slug,name,owner,sensitivity,models", *(f"t{row}" for row in rows)]).encode()
    call = site.threads.submit(site.operator.request, "POST", "tenants/import/", data=body, timeout=600)
    yield paced(0.4, call.done)
    assert call.result().ok, call.result().text[:500]


@contextmanager
def emergency(site):
    body = {"confirmation": "everyone", **WHY}
    call = site.threads.submit(site.security.request, "POST", "emergencies/", json=body, timeout=600)
    yield paced(0.2)
    assert call.result().ok, call.result().text
    click.echo(f"Declaring the emergency took {call.result().elapsed.total_seconds():.0f} s.", err=True)


@contextmanager
def pack(site):
    def is_built():
        return site.security.get(f"evidence-packs/{asked['id']}/")["size"]

    asked = site.security.post("evidence-packs/", since="2020-01-01", until=str(date.today()))  # noqa: DTZ011
    yield paced(0.1, is_built)
    wait_for(is_built, "the pack", timeout=600, interval=1)


@contextmanager
def stalled_connections(site):
    with ExitStack() as clients:
        for sent in STALLS * 16:
            client = clients.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect(("127.0.0.1", site.stack.port))
            client.sendall(sent)
        yield paced(0.1)


@contextmanager
def frozen_worker(site):
    """Nothing is pushed. Three silent sessions stand at the writers' lock anew each time, as its threads might."""

    def moments():
        for _ in itertools.islice(paced(0.3), 40):
            with ExitStack() as sessions:
                for _ in range(3):
                    session = psycopg.connect(site.stack.secrets["settings.worker"]["SALTERN_DATABASE_URL"])
                    sessions.callback(session.close)
                    session.pgconn.send_query(f"BEGIN; SELECT pg_advisory_xact_lock({WRITERS_LOCK})".encode())
                time.sleep(0.02)
                yield

    with site.stack.paused("worker"):
        yield (frozen := moments())
        frozen.close()


@contextmanager
def hung_disk(site):
    """SQLite opens its journal before each write, and opening a pipe that has no writer never returns."""
    pipe = site.state_folder() / "config.sqlite-journal"
    wait_for(lambda: os.mkfifo(pipe) is None, "the last save to end", ignoring=(FileExistsError,))
    try:
        yield paced(0.1)
        wait_for(lambda: "disk" in str(site.operator.get("replicas/local-1/")["degraded"]), interval=0.5)
    finally:
        writer = os.open(pipe, os.O_RDWR)
        pipe.unlink()
        os.close(writer)


@contextmanager
def frozen_config(site):
    liar = Api(site.stack.portal, site.operator.post("gateway-credentials/", name="another")["secret"])
    name, made_up = f"liar-{uuid.uuid4().hex}", Version(10**9, uuid.uuid4().hex * 2)
    reply = liar.request("GET", "gateway/config/", headers={REPLICA_HEADER: name, "If-None-Match": made_up.etag})
    assert reply.status_code == 409
    yield paced(0.1)
    site.operator.post(f"replicas/{name}/retire/", **WHY)
    site.security.post("restore/reconcile/", false_alarm=True, **WHY)


def cold_start(site):
    """A replica that starts with no saved config, beside one that runs."""
    salts = {tenant["salt"]["path"] for tenant in site.stack.api("gateway").get("gateway/config/")["tenants"]}
    assert len(salts) > site.tenants, f"The config names only {len(salts)} salts."
    with site.stack.paused("gateway-1"):
        (site.state_folder() / "config.sqlite").unlink()
        site.stack.kill("gateway-1")
    replica = psutil.Process(site.stack.pids["gateway-1"])
    wait_for(lambda: http_status(f"{site.internal[0]}/ready") == 200, "the replica", timeout=600, interval=0.1)
    ready = time.time() - replica.create_time()
    wait_for(lambda: site.holds_every_salt(0), "every salt", timeout=600, interval=0.5)
    seconds, memory = time.time() - replica.create_time(), replica.memory_info().rss / 1e6
    held = f"held all {len(salts):,} salts after {seconds:.0f} s, in {memory:.0f} MB"
    return f"A cold replica was ready after {ready:.0f} s, and {held}."


def table_row(part, times):
    percentile, target = times[math.ceil(len(times) * 0.99) - 1], IDLE_TARGET_MS if part == "idle" else TARGET_MS
    figures = " | ".join(f"{figure:,.0f}" for figure in (len(times), median(times), percentile, times[-1]))
    return f"| {part} | {figures} | {target:,}: {'met' if percentile < target else '**missed**'} |"


#: Those that leave the register larger or the worker busy come last.
SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (idle, stalled_connections, frozen_worker, hung_disk, frozen_config, pack, large_import, emergency)
}


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(["fill", "cold", *SCENARIOS]))
@click.option("--tenants", default=10_000)
@click.option("--samples", type=click.IntRange(1, 190), default=100, help="The most revocations in one scenario.")
@click.option("--settle", default=90, help="The longest wait for a quiet stack before each part, in seconds.")
def main(folder, parts, tenants, samples, settle):
    """Print the table of docs/benchmarks.md. FOLDER keeps the stack, so that later runs can leave `fill` out."""
    folder.mkdir(exist_ok=True)
    stack = Stack(folder.resolve(), "--gateways", "2", "--no-examples")
    try:
        site = Site(stack.start(), tenants)
        click.echo("| While | Revocations | Median ms | 99th percentile | Longest | Target |")
        for part in parts or ["fill", "cold", *SCENARIOS]:
            started = time.monotonic()
            if part == "fill":
                site.fill()
            else:
                site.settle(settle)
                is_cold = part == "cold"
                click.echo(cold_start(site) if is_cold else table_row(part, site.revocations(SCENARIOS[part], samples)))
            click.echo(f"({part} took {time.monotonic() - started:.0f} s)", err=True)
    finally:
        stack.discard()


if __name__ == "__main__":
    main()
