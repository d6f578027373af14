"""Keeps the machine's speed out of the tests that run the product in this process. See also tests/settings.py."""

import hashlib
import time

import pytest

from forwarding import current_name
from gateway.limits import store

#: Each is a few seconds in the product, which a busy machine can use up. A test of one of them sets its own value.
SHORT_TIMEOUTS = [
    "gateway.limits.store.TIMEOUT",
    "gateway.sync.saver.DISK_TIMEOUT",
    "portal.doctor.http.TIMEOUT",
    "portal.doctor.stores.TIMEOUT",
    "rotation.reconciler.BATCH_SECONDS",
    "tenants.discovery.TIMEOUT_SECONDS",
    "tenants.kubernetes.TIMEOUT_SECONDS",
    "tenants.sources.DNS_TIMEOUT_SECONDS",
]


@pytest.fixture(scope="session", autouse=True)
def long_timeouts():
    with pytest.MonkeyPatch.context() as patch:
        for name in SHORT_TIMEOUTS:
            patch.setattr(current_name(name), 60)
        yield


@pytest.fixture
def stopped_redis_clock(monkeypatch):
    """Limits by the minute do not refill, however long the test takes."""
    script = store._SCRIPT.replace(b"redis.call('TIME')", b"{%d, 0}" % time.time())
    assert script != store._SCRIPT
    monkeypatch.setattr(store, "_SCRIPT", script)
    monkeypatch.setattr(store, "_SCRIPT_ID", hashlib.sha1(script).hexdigest())
