"""Processes that were given one replica name must not confirm a change for each other."""

from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone

from gateway import contract
from tenants.actions.lifecycle import suspend_tenant
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet, newest_version
from tests.cast import SETUP

A, B, C = "0000000a", "0000000b", "0000000c"


@pytest.fixture
def report(cast):
    cast.tenant()
    api = cast.api("gateway")

    def send(instance, **status):
        body = msgspec.json.encode(contract.Status("one", **{"applied": newest_version()} | status))
        headers = {contract.INSTANCE_HEADER: instance}
        return api.post("/api/v1/gateway/status/", body, content_type="application/json", headers=headers).status_code

    return send


def waiting_for():
    return [replica.name for replica in Fleet.now().rollout(newest_version().number).waiting_for]


@pytest.mark.slow
def test_each_process_with_the_name_must_confirm(cast, report):
    for instance in (A, B, C) * 2:
        assert report(instance) == 204
    suspend_tenant(cast.tenant("bravo"), actor=SETUP, reason="Leaked")
    report(C)
    report(B)
    assert waiting_for() == [f"one.{A}"]
    report(A, leaving=True)
    assert (waiting_for(), len(Fleet.now().replicas)) == ([], 2)


def test_a_process_keeps_its_own_name_when_the_other_falls_silent(report):
    for instance in (A, B, A):
        report(instance)
    Replica.objects.filter(name="one").update(last_seen=timezone.now() - timedelta(hours=1))
    report(A)
    assert [(replica.name, replica.is_silent) for replica in Fleet.now().replicas] == [
        ("one", True),
        (f"one.{A}", False),
    ]


def test_a_replica_that_moves_to_another_host_and_back_stays_one_and_confirms_anew(cast, report):
    report(A)
    headers = {contract.REPLICA_HEADER: "one", contract.INSTANCE_HEADER: B}
    assert cast.api("gateway").get("/api/v1/gateway/config/", headers=headers).status_code == 200
    assert waiting_for() == ["one"]
    Replica.objects.update(last_seen=timezone.now() - timedelta(hours=1))
    report(A)
    report("")  # As a gateway of an earlier release does.
    assert (waiting_for(), Replica.objects.count()) == ([], 1)


def test_a_malformed_instance_is_refused(report):
    assert (report("a/b"), Replica.objects.count()) == (400, 0)
