import time
from datetime import timedelta

import pytest
from django.utils import timezone

from portal.overview import waiting_for
from tenants.actions.keys import issue_key, revoke_key
from tenants.models import Key
from usage.actions import acknowledge_alert
from usage.models import Alert
from usage.revoked_keys import QUIET
from usage.watch import watch


@pytest.fixture
def keys(cast):
    tenant = cast.tenant()
    issued = {name: issue_key(tenant, actor=cast.owner, name=name)[0] for name in ("cron", "laptop", "old", "live")}
    for name in ("cron", "laptop"):
        revoke_key(issued[name], actor=cast.owner, reason="Not needed")
    Key.objects.filter(name="old").update(expires_at=timezone.now())
    return issued


def tried(cast, *digests, **values):
    attempts = [{"digest": each, "count": 2, "at": time.time(), "source": "192.0.2.7"} | values for each in digests]
    return cast.api("gateway").post("/api/v1/gateway/refused-keys/", {"attempts": attempts}, format="json")


@pytest.mark.slow
def test_a_gateway_learns_which_keys_have_ended_and_only_a_revoked_one_raises_an_alert(cast, keys):
    ended = tried(cast, keys["old"].digest, keys["live"].digest, "0" * 64).json()["keys"]
    assert ended == {keys["old"].digest: {"id": str(keys["old"].pk), "tenant": "alpha", "state": "expired"}}
    watch(timezone.now())
    assert not Alert.objects.exists()

    for _ in range(2):
        assert tried(cast, keys["cron"].digest).json()["keys"][keys["cron"].digest]["state"] == "revoked"
    watch(timezone.now())
    alert = Alert.objects.get()
    assert alert.summary == "The revoked key “cron” was tried from 192.0.2.7, and refused."
    assert (alert.evidence["key"], alert.evidence["attempts"]) == (f"cron ({keys['cron'].pk})", "4")
    assert [item.urgent for item in waiting_for(cast.security) if item.kind == "Alert" and "revoked" in item.title]
    assert "the key has leaked" in cast.browser(cast.owner).get(alert.get_absolute_url()).text


def test_an_acknowledged_alert_stands_for_its_key_does_not_hide_another_and_clears_in_the_end(cast, keys):
    def firing(when=timedelta()):
        watch(timezone.now() + when)
        return list(Alert.objects.filter(cleared_at=None, acknowledged_at=None))

    tried(cast, keys["cron"].digest)
    acknowledge_alert(*firing(), actor=cast.owner, reason="An old job")
    tried(cast, keys["cron"].digest)
    assert not firing()
    tried(cast, keys["laptop"].digest, source="<b>", at=1e300)
    (alert,) = firing()
    assert (alert.evidence["source"], alert.evidence["other_keys"]) == ("unknown", "cron from 192.0.2.7")
    assert firing(timedelta(days=1)) == [alert]
    assert not firing(QUIET)


def test_an_impossible_report_is_refused_whole(cast, keys):
    assert tried(cast, keys["cron"].digest, count=-1).status_code == 400
    assert tried(cast, *[keys["cron"].digest] * 2001).status_code == 400
