"""Checks a sound and a barely leaking pool again and again, through a real gateway and under other tenants' traffic.

    python -m pytest tests/benchmarks/isolation_runs.py -s

The pool is eight simulated engines behind one URL, and the routing changes from run to run. In the leaking pool, one
engine loses the salt of streamed requests alone. SALTERN_BENCHMARK_RUNS sets the number of runs. The default is 100.
"""

import os
import threading
from collections import Counter
from itertools import cycle, islice
from statistics import median

import pytest
import requests

from gateway.contract import ROUTES
from isolation.models import Standing
from isolation.probes.client import fields_for
from simulator import Leak
from tests.isolation.bench import KEY
from tests.isolation.conftest import bench  # noqa: F401

ROUTINGS = ["in-turn", "random", "connection", "prefix-and-salt", "prefix"]


def send_traffic(simulator, stop):
    with requests.Session() as http:
        while not stop.wait(0.05):
            body = {"model": "sim-chat", "cache_salt": "theirs", **fields_for("chat", "word " * 40)}
            http.post(simulator.url + ROUTES["chat"], json=body, headers={"Authorization": f"Bearer {KEY}"})


@pytest.mark.parametrize("leaking", [False, True], ids=["sound", "leaking"])
def test_no_verdict_is_wrong(bench, leaking):  # noqa: F811
    simulator, stop = bench.serve(workers=8, prefill_delay=0.00001), threading.Event()
    simulator.record = False
    traffic = threading.Thread(target=send_traffic, args=(simulator, stop))
    traffic.start()
    verdicts, sent = Counter(), []
    try:
        for number, routing in enumerate(islice(cycle(ROUTINGS), int(os.environ.get("SALTERN_BENCHMARK_RUNS", "100")))):
            simulator.faults.routing = routing
            simulator.faults.leaks = [Leak(engines={number % 8}, shape="streamed")] * leaking
            Standing.objects.all().delete()  # A leak that is remembered would make the next run look harder.
            run = bench.check()
            standing = Standing.objects.get()
            verdicts[
                run.status,
                "streams served" if standing.is_open and "stream" not in standing.closed_shapes else "streams refused",
            ] += 1
            sent.append(run.requests)
    finally:
        stop.set()
        traffic.join()
    print(f"\n{dict(verdicts)}. The median run sent {median(sent):,.0f} requests.")
    assert set(verdicts) == {("failed", "streams refused") if leaking else ("passed", "streams served")}
