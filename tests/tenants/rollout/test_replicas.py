from datetime import timedelta

import msgspec
import pytest
import redis
from django.utils import timezone

from gateway import contract
from portal.overview import waiting_for
from tenants.actions import keys
from tenants.rollout.actions import retire_replica
from tenants.rollout.models import Replica
from tenants.rollout.queries import EMPTY, Fleet, newest_version, replica_state
from tenants.rollout.tasks import push_config


@pytest.fixture
def behind(cast):
    """One replica has the newest config. This one has not."""
    cast.tenant()
    cast.report("ahead")
    cast.report("behind", applied=EMPTY)
    return Replica.objects.get(name="behind")


def standing(replica, silent_for=timedelta(0)):
    Replica.objects.filter(pk=replica.pk).update(last_seen=timezone.now() - silent_for)
    replica.refresh_from_db()
    return replica_state(replica, newest_version()), Fleet.now().rollout(newest_version().number).confirmed


def test_a_silent_replica_holds_a_change_back_until_its_config_has_expired(cast, behind):
    assert standing(behind) == ("lagging", False)
    assert standing(behind, timedelta(hours=23)) == ("stalled", False)
    assert "behind is stalled" in [item.title for item in waiting_for(cast.operator)]
    assert standing(behind, timedelta(hours=25)) == ("expired", True)


def test_a_retired_replica_counts_again_once_it_reports(cast, behind):
    retire_replica(behind, actor=cast.operator, reason="Its host is gone")
    assert standing(behind) == ("retired", True)
    cast.report("behind", applied=EMPTY)
    assert standing(behind) == ("lagging", False)


def test_a_replica_that_says_it_is_leaving_is_not_waited_for(cast, behind):
    cast.report("behind", applied=EMPTY, leaving=True)
    assert standing(behind) == ("retired", True)


def test_a_salt_is_confirmed_only_once_it_has_been_read(cast, behind):
    cast.report("behind", unread_salts=["salts/new"])
    assert standing(behind) == ("degraded", True)
    assert Fleet.now().rollout(newest_version().number, "salts/new").waiting_for == [behind]


def test_nothing_is_confirmed_without_a_replica(db):
    assert not Fleet.now().rollout(0).confirmed


def test_a_version_is_pushed_only_while_a_replica_lacks_it(cast, behind, settings, redis_url):
    settings.LIMITS_URL = redis_url
    with redis.Redis.from_url(redis_url) as client, client.pubsub() as channel:
        channel.subscribe(contract.CONFIG_CHANNEL)
        channel.get_message(timeout=30)
        push_config()
        cast.report("behind")
        push_config()
        client.publish(contract.CONFIG_CHANNEL, "end")
        pushed = [channel.get_message(timeout=30)["data"] for _ in range(2)]
    assert pushed == [msgspec.json.encode(newest_version()), b"end"]


def test_a_keys_last_use_never_goes_back_or_into_the_future(cast):
    key, _ = keys.issue_key(cast.tenant(), actor=cast.owner, name="key")
    for moment in (1e18, 1000):
        cast.report(keys_used={str(key.pk): moment})
    key.refresh_from_db()
    assert timedelta(0) <= timezone.now() - key.last_used_at < timedelta(minutes=3)


@pytest.mark.parametrize(
    "status",
    [
        {"replica": "../one"},
        {"replica": 1},
        {"applied": {"number": -1, "digest": "x"}},
        {"keys_used": {"x": 1}},
        {"error": "\0"},
    ],
)
def test_a_malformed_status_is_refused_and_counts_no_replica(cast, status):
    assert cast.api("gateway").post("/api/v1/gateway/status/", {"replica": "one"} | status).status_code == 400
    assert not Replica.objects.exists()
