"""What one route's check costs, and whether 100 checks each of two pools are all judged rightly.

    python -m pytest tests/benchmarks/probe_cost.py -s

The probes call the simulator in memory, on a simulated clock. isolation_runs.py goes through a real gateway instead.
"""

from collections import Counter
from itertools import cycle

import pytest

from simulator import Faults, Leak
from tests.isolation.deployments import Deployment
from tests.isolation.test_topologies import ROUTINGS, is_open


@pytest.mark.parametrize(
    ("name", "faults", "engines"),
    [
        ("One engine, stated", Faults(), 1),
        ("One engine, 8 allowed for", Faults(), 8),
        ("Two ranks, 8 allowed for", Faults(ranks=2), 8),
        ("Eight at random", Faults(workers=8, routing="random"), 8),
    ],
)
def test_cost(monkeypatch, name, faults, engines):
    deployment = Deployment(monkeypatch, faults)
    finding = deployment.check(engines)
    requests, tokens = deployment.sent, deployment.model.usage.prompt_tokens
    deployment.probe_lightly(finding)
    light = deployment.sent - requests, deployment.model.usage.prompt_tokens - tokens
    print(f"\n| {name} | {requests:,} | {tokens:,} | {light[0]:,} | {light[1]:,} |")
    assert finding.outcome == "passed"


@pytest.mark.parametrize("leaking", [False, True], ids=["sound", "leaking"])
def test_no_verdict_is_wrong(monkeypatch, leaking):
    verdicts = Counter()
    for seed, routing in zip(range(100), cycle(ROUTINGS)):
        leaks = [Leak(engines={seed % 8}, shape="streamed")] * leaking
        faults = Faults(workers=8, routing=routing, seed=seed, leaks=leaks)
        finding = Deployment(monkeypatch, faults, other_traffic=0.2).check()
        verdicts[finding.outcome, is_open(finding, "stream")] += 1
    assert verdicts == {("failed", False) if leaking else ("passed", True): 100}
