import pytest

from gateway.environment import SettingError
from gateway.settings import Settings
from tests.gateway.rig import environment_for
from tests.polling import wait_for


def status(gateway):
    return gateway.get("/v1/models").status_code


@pytest.mark.slow
def test_a_replica_stops_serving_when_its_lease_ends_and_starts_again_with_the_portal(rig):
    gateway = rig.start(lease=1)
    wait_for(lambda: status(gateway) == 200)
    rig.portal.failure = 503
    wait_for(lambda: status(gateway) == 503)
    assert gateway.internal("/ready").status_code == 503
    rig.portal.failure = None
    wait_for(lambda: status(gateway) == 200)


@pytest.mark.parametrize(
    ("before", "after", "expected"), [(600, 600, 200), (0, 600, 200), (600, 0, 503), (600, 900, 503)]
)
def test_a_restart_serves_the_saved_config_unless_that_would_outlast_the_lease(rig, before, after, expected):
    gateway = rig.start(lease=before)
    rig.wait_until_confirmed(gateway.replica.name)
    rig.portal.failure = 503
    gateway.restart(lease=after)
    assert status(gateway) == expected


@pytest.mark.parametrize(("name", "value"), [("LEASE_SECONDS", "1"), ("LEASE_SECONDS", "90000"), ("POD", "a/b")])
def test_a_lease_or_pod_that_cannot_work_stops_the_start(rig, monkeypatch, name, value):
    monkeypatch.setattr("os.environ", environment_for(rig.settings()) | {f"SALTERN_GATEWAY_{name}": value})
    with pytest.raises(SettingError, match=f"SALTERN_GATEWAY_{name}"):
        Settings.from_environment()
