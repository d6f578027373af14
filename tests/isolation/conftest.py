import pytest

from tenants.rollout.queries import Fleet
from tests.gateway.rig import rigged
from tests.isolation.bench import Bench


@pytest.fixture
def bench(cast, tmp_path, empty_redis_url, vault_server, vault_as, settings, monkeypatch):
    """With one gateway, and no server yet. Whoever looks at the fleet first lets config and status travel."""
    vault_as("worker")
    # Late caches and the longest prompts take time. test_topologies.py tries them on a clock that needs no waiting.
    monkeypatch.setattr("isolation.probes.gauge.FILL_SECONDS", 0)
    monkeypatch.setattr("isolation.probes.survey.LONGEST_TOKENS", 1100)
    monkeypatch.setattr("isolation.probes.survey.SLOW_SECONDS", 600)
    monkeypatch.setattr("tenants.discovery.VERSION_SAMPLES", 4)
    monkeypatch.setattr("isolation.suite.monitoring.LIFETIME_SECONDS", 600)
    monkeypatch.setattr("isolation.suite.monitoring.START_SECONDS", 600)
    monkeypatch.setattr("isolation.suite.routes.GATHERING_SECONDS", 600)
    with (
        rigged(tmp_path, empty_redis_url, vault_server.access("gateway")) as rig,
        Bench(cast, rig, settings, vault_as) as bench,
    ):
        look = Fleet.now
        monkeypatch.setattr(Fleet, "now", lambda: bench.courier.exchange() or look())
        bench.gateway = bench.add_gateway()
        yield bench
