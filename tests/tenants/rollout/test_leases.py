from datetime import timedelta

import pytest
from django.utils import timezone

from audit.models import ChangeRecord
from gateway.contract import LEASE_HEADER, POD_HEADER, REPLICA_HEADER
from tenants.actions import keys
from tenants.rollout import actions
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet, newest_version
from tenants.rollout.tasks import retire_replicas
from tests.cast import SETUP


def fetch(cast, name, **headers):
    return cast.api("gateway").get("/api/v1/gateway/config/", headers={REPLICA_HEADER: name, **headers})


def counted_after(seconds):
    Replica.objects.exclude(name="running").update(last_seen=timezone.now() - timedelta(seconds=seconds))
    retire_replicas()
    return [replica.name for replica in Fleet.now().replicas]


def test_a_killed_replica_retires_when_its_lease_ends_and_changes_stop_waiting(cast):
    tenant = cast.tenant()
    fetch(cast, "killed", **{LEASE_HEADER: "600"})  # It does not live to send a status.
    keys.issue_key(tenant, actor=cast.owner, name="key")
    cast.report("running")
    assert cast.api(cast.auditor).get("/api/v1/replicas/killed/").json()["lease_seconds"] == 600

    assert counted_after(300) == ["killed", "running"]
    assert not Fleet.now().rollout(newest_version().number).confirmed
    assert counted_after(610) == ["running"]
    assert Fleet.now().rollout(newest_version().number).confirmed
    assert ChangeRecord.objects.get(action="replica.expired").subject == "killed"

    fetch(cast, "killed", **{LEASE_HEADER: "600"})
    assert counted_after(0) == ["killed", "running"]


def test_a_replica_that_restarts_without_its_lease_is_waited_for_again(cast):
    fetch(cast, "one", **{LEASE_HEADER: "60"})
    fetch(cast, "one")
    assert counted_after(3600) == ["one"]


def test_a_replica_that_reports_as_it_is_being_retired_stays(cast):
    fetch(cast, "one", **{LEASE_HEADER: "60"})
    as_read = Replica.objects.get()
    fetch(cast, "one", **{LEASE_HEADER: "60"})
    actions.retire_if_silent(as_read, actor=SETUP, reason="Its lease ended.")
    assert Replica.objects.get().retired_at is None


def test_a_replica_that_is_retired_as_it_reports_counts_again_before_it_gets_config(cast, monkeypatch):
    fetch(cast, "one", **{LEASE_HEADER: "60"})
    other_token, _ = actions.issue_gateway_credential(actor=SETUP, name="other")

    def retire_meanwhile(replica, token):
        actions.retire_if_silent(replica, actor=SETUP, reason="Its lease ended.")

    monkeypatch.setattr(actions, "_require_own_name", retire_meanwhile)
    actions.record_heartbeat("one", actor=other_token)
    assert ChangeRecord.objects.filter(action="replica.expired").exists()
    assert Replica.objects.get().retired_at is None


@pytest.mark.parametrize(
    ("header", "value"),
    [(LEASE_HEADER, "-1"), (LEASE_HEADER, "1m"), (LEASE_HEADER, "86401"), (POD_HEADER, "a/../1"), (POD_HEADER, "a/b")],
)
def test_malformed_terms_are_refused_and_count_no_replica(cast, header, value):
    reply = fetch(cast, "one", **{header: value})
    assert (reply.status_code, Replica.objects.count()) == (400, 0)
    assert header in reply.json()["detail"]
