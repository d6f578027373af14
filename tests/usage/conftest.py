from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from portal.stack.state import State
from tests.services import running
from tests.usage.history import SCRAPE_SECONDS, Load, WritablePrometheus, scrapes, write_history

DAY = 1440


def episode(usual=None, start=-10, end=0, **unusual):
    """A tenant that does something else between two minutes."""
    return lambda minute: Load(**(usual or {}) | (unusual if start < minute <= end else {}))


def cold_start(minute):
    """The cache is lost at minute -10, and is warm again after eight."""
    return Load(hit_share=0.1, first_token=0.9) if -10 < minute <= -2 else Load()


SCRIPTS = {
    "steady": episode(),
    "idle": episode({"requests": 0}),
    "troubled": episode({"throttled": 6, "failed": 3}),
    "prober": episode(one_token=20, salts=5, denied=5),
    "persistent": episode(end=30, one_token=20),
    "classifier": episode({"one_token": 60}),
    "newcomer": lambda minute: (
        None if minute < -3 else Load(requests=100 * (minute == -3), one_token=100 * (minute == -3))
    ),
    "cold": cold_start,
    "warmed": episode({"hit_share": 0.1, "first_token": 0.9}, hit_share=0.8, first_token=0.09),
    "surge": episode({"waited": 0.8}, requests=300),
    "silent": episode(requests=0),
    "small": episode({"requests": 1}, requests=4, hit_share=0, first_token=4),
    "morning": lambda minute: Load(requests=300 if -10 < minute <= 30 or -DAY + 5 < minute < -DAY + 60 else 60),
    "slow": episode({"first_token": 0.9}),
}
SERVER = {"saltern_server": "pool"}
GAUGES = [
    ("vllm:kv_cache_usage_perc", SERVER | {"engine": "0"}, lambda minute: 0.25),
    ("vllm:kv_cache_usage_perc", SERVER | {"engine": "1"}, lambda minute: 0.5),
    ("vllm:num_requests_waiting", SERVER | {"engine": "0"}, lambda minute: 2),
    ("vllm:num_requests_waiting", SERVER | {"engine": "1"}, lambda minute: 3),
    ("vllm:prefix_cache_queries_total", SERVER, lambda minute: (minute + 2 * DAY) * 100),
    ("vllm:prefix_cache_hits_total", SERVER, lambda minute: (minute + 2 * DAY) * 40),
]


@pytest.fixture(scope="session")
def recorded(binaries, tmp_path_factory):
    """The scripts from minute -75 to 30, and yesterday's for one. Minute 0 is an hour before the real time."""
    with running(WritablePrometheus(State(tmp_path_factory.mktemp("history")), binaries, [])) as server:
        now = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
        write_history(server.url, now, scrapes(-DAY - 75, -DAY + 60), {"morning": SCRIPTS["morning"]})
        write_history(server.url, now, scrapes(-75, 30), SCRIPTS, GAUGES)
        yield server.url, now


@pytest.fixture
def clock(recorded, settings):
    """Connects that Prometheus. `clock(minute)` sets the portal's time, which starts long before the history."""
    settings.PROMETHEUS_URL, now = recorded
    settings.PROMETHEUS_SCRAPE_SECONDS = SCRAPE_SECONDS
    with patch("django.utils.timezone.now") as reading:

        def set_to(minute):
            reading.return_value = now + timedelta(minutes=minute)
            return reading.return_value

        set_to(-600)
        yield set_to


@pytest.fixture
def switch_salt():
    """Leave the change record of a rotation's switch, at the portal's present time."""
    from audit.actions import audited_transaction, record
    from tests.cast import SETUP

    return audited_transaction(lambda tenant: record(SETUP, "rotation.published", tenant.salt, tenant=tenant.slug))
