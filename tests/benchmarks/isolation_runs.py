"""Runs all the checks again and again on a sound simulated server under other tenants' traffic.

    python -m pytest tests/benchmarks/isolation_runs.py -s

SALTERN_BENCHMARK_RUNS sets the number of runs. The default is 100.
"""

import os
import time
from collections import Counter
from statistics import median

from tests.e2e.conftest import own_stack  # noqa: F401
from tests.polling import wait_for


def test_no_run_on_a_sound_server_fails(own_stack):  # noqa: F811
    with own_stack("--gateways", "2") as stack:
        security = stack.start().api("security")
        statuses, results, seconds = Counter(), Counter(), []
        for _ in range(int(os.environ.get("SALTERN_BENCHMARK_RUNS", "100"))):
            started, path = time.monotonic(), f"checks/{security.post('checks/')['id']}/"
            wait_for(lambda path=path: security.get(path)["status"] != "running", path, timeout=600, interval=0.5)
            seconds.append(time.monotonic() - started)
            run = security.get(path)
            statuses[run["status"]] += 1
            results.update(result["outcome"] for result in run["results"])
    print(f"\nRuns: {dict(statuses)}. Results: {dict(results)}.")
    print(f"Median {median(seconds):.1f} s. The last sent {run['requests']} requests.")
    assert "failed" not in statuses
