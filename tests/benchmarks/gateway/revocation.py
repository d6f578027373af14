"""From asking the portal to revoke a key until both of two replicas refuse it, on the whole stack."""

import math
import time
from statistics import median

import psutil

from gateway.direct import direct_session
from tests.e2e.stack import Stack
from tests.polling import wait_for

SAMPLES = 100
TENANTS, KEYS_EACH = 10_000, 5


def revocations(folder):
    stack = Stack(folder, "--gateways", "2", "--no-examples")
    try:
        slug = stack.start().onboard().slug
        yield "1 tenant", *_measure(stack, slug)
        filling = f"from tests.benchmarks.crowd import add_tenants; add_tenants({slug!r}, range({TENANTS}))"
        stack.manage("shell", "--command", filling)
        config = stack.api("gateway").get("gateway/config/")
        assert sum(len(tenant["keys"]) for tenant in config["tenants"]) > TENANTS * KEYS_EACH
        yield f"{TENANTS:,} tenants, {TENANTS * KEYS_EACH:,} keys", *_measure(stack, slug)
    finally:
        stack.discard()


def _measure(stack, slug):
    """The median, 99th percentile and longest in ms, and a replica's memory in MB."""
    owner, session, gateways = stack.api("owner"), direct_session(), stack.gateways

    def wait_until_both_answer(status, key):
        for url in gateways:
            headers = {"x-api-key": key["secret"]}
            wait_for(
                lambda url=url, headers=headers: session.get(f"{url}/v1/models", headers=headers).status_code == status,
                interval=0.005,
            )

    keys, times = [owner.post(f"tenants/{slug}/keys/", name=f"key {n}") for n in range(SAMPLES)], []
    for key in reversed(keys):
        wait_until_both_answer(200, key)
        started = time.perf_counter()
        owner.post(f"keys/{key['id']}/revoke/", reason="Measuring")
        wait_until_both_answer(401, key)
        times.append((time.perf_counter() - started) * 1000)
    megabytes = psutil.Process(stack.pids["gateway-1"]).memory_info().rss / 1e6
    return median(times), sorted(times)[math.ceil(SAMPLES * 0.99) - 1], max(times), megabytes
