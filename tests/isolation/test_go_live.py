import pytest
from django.utils import timezone

from audit.models import ChangeRecord
from audit.vault import vault
from gateway.sync.keyring import Keyring
from isolation import tasks
from isolation.actions import probes, runs
from isolation.models import CheckRun, ProbeTenants, Trigger
from isolation.probes.client import Unanswered
from isolation.suite import session
from isolation.suite import tenants as roll
from tenants.actions.policy import create_group
from tenants.models import Key, Tenant
from tenants.rollout.models import Divergence
from tenants.rollout.queries import newest_version
from tests.cast import SETUP
from tests.isolation.bench import open_routes, outcomes


def test_tenants_of_every_kind_go_live_in_one_run(bench):
    bench.add_gateway()
    bench.serve()
    create_group(actor=SETUP, name="team")
    tenants = [
        *bench.provision("tiny", rpm=1, tpm=1, concurrency=1, budget=0),
        *bench.provision("empty", models=[]),
        *bench.provision("by-key", cache_scope="key"),
        *bench.provision("by-user", cache_scope="user"),
        *bench.provision("first-partner", cache_scope="group", group="team"),
    ]
    assert bench.verify(*tenants) == ["verifying", "live", "verifying", "verifying", "verifying"]
    assert tenants[0].verification_note == "Waiting for the checks of its models' routes."
    bench.work()
    assert set(bench.verify(*tenants)) == {"live"}
    assert CheckRun.objects.filter(trigger="onboarding", results__tenant=tenants[0]).distinct().get().status == "passed"
    assert CheckRun.objects.filter(trigger="onboarding").count() == 2  # The empty one did not wait for a route.

    (partner,) = bench.provision("second-partner", cache_scope="group", group="team")
    assert bench.verify(partner) == ["live"]
    assert partner.check_results.get(kind="group_sharing").outcome == "passed"
    assert not Key.objects.exists()


def test_all_pairs_are_covered_by_a_linear_number_of_requests(bench, monkeypatch):
    simulator = bench.serve()
    bench.work()
    tenants = bench.provision(*(f"team-{number}" for number in range(6)))
    simulator.requests.clear()
    assert set(bench.verify(*tenants)) == {"live"}
    assert len([request for request in simulator.requests if request.method == "POST"]) == 2 * len(tenants) + 2

    # The first and the last, which are in different batches, come to share a salt.
    monkeypatch.setattr(roll, "BATCH", 3)
    salt = Keyring.salt
    twins = ("team-0", "team-5")
    monkeypatch.setattr(Keyring, "salt", lambda self, t: "one-for-the-two" if t.slug in twins else salt(self, t))
    run = bench.check()
    failed = [str(t) for t, outcome in outcomes(run, "tenant_separation", by="tenant").items() if outcome == "failed"]
    assert (run.status, failed) == ("failed", ["team-5"])
    waiting = bench.cast.api(bench.cast.owner).get("/api/v1/overview/").json()["waiting"]
    assert [item["title"] for item in waiting if item["urgent"]] == ["The check of tenant separation failed for Team-5"]
    assert Tenant.objects.exclude(verification_note="").get() == tenants[5]

    monkeypatch.setattr(Keyring, "salt", salt)
    assert bench.check(tenant=tenants[5]).status == "passed"
    assert not Tenant.objects.exclude(verification_note="").exists()


def test_a_partner_that_is_given_a_strangers_salt_does_not_go_live(bench, monkeypatch):
    bench.serve()
    bench.work()
    create_group(actor=SETUP, name="team")
    assert bench.verify(*bench.provision("first", cache_scope="group", group="team")) == ["live"]
    tenants = [*bench.provision("alpha"), *bench.provision("second", cache_scope="group", group="team")]
    salt, twins = Keyring.salt, ("alpha", "second")
    monkeypatch.setattr(Keyring, "salt", lambda self, t: "one-for-the-two" if t.slug in twins else salt(self, t))
    assert bench.verify(*tenants)[1] == "verifying"
    assert "group sharing was inconclusive" in tenants[1].verification_note


def test_the_run_of_a_tenant_with_no_open_route_is_no_pass(bench):
    bench.serve(salt_ignored_on={"/v1/chat/completions"})
    bench.work()
    (tenant,) = bench.provision("alpha")
    assert bench.verify(tenant) == ["verifying"]
    run = bench.check(tenant=tenant)
    assert (run.status, run.note) == ("inconclusive", runs.NO_ROUTE)


def test_no_check_starts_while_a_restore_has_frozen_config(bench):
    bench.serve()
    (tenant,) = bench.provision("empty", models=[])
    Divergence.objects.create(number=10**6, digest="lost")
    tasks.plan_checks()
    assert bench.verify(tenant) == ["verifying"]
    assert not CheckRun.objects.exists()
    assert bench.check().started_at is None

    Divergence.objects.update(reconciled_at=timezone.now())
    assert bench.work().status == "passed"
    assert bench.verify(tenant) == ["live"]


def test_a_scope_that_the_gateway_does_not_keep_blocks_go_live(bench, monkeypatch):
    bench.serve()
    bench.work()
    monkeypatch.setattr("gateway.policy.fence.scoped", lambda salt, *_: salt)
    tenants = [*bench.provision("by-key", cache_scope="key"), *bench.provision("by-user", cache_scope="user")]
    assert bench.verify(*tenants, *bench.provision("plain")) == ["verifying", "verifying", "live"]


def test_a_newcomer_that_finds_a_leak_closes_that_route_and_goes_live_on_another(bench):
    simulator = bench.serve(("chat", "completions"))
    bench.work()
    simulator.faults.salt_ignored_on = {"/v1/chat/completions"}
    (tenant,) = bench.provision("alpha")
    assert (bench.verify(tenant), open_routes()) == (["verifying"], {"completions"})
    assert "chat route that this check used does not keep salts apart" in tenant.verification_note
    assert bench.check(tenant=tenant).status == "passed"
    assert bench.verify(tenant) == ["live"]


def test_a_prompt_that_is_evicted_during_the_roll_call_proves_nothing(bench):
    simulator = bench.serve()
    bench.work()
    (tenant,) = bench.provision("alpha")
    simulator.models[0].cache.capacity = 2
    assert bench.verify(tenant) == ["verifying"]
    assert "evicted" in tenant.verification_note


def test_the_probes_of_a_worker_that_died_are_removed(cast, vault_as):
    vault_as("worker")
    tenant = cast.tenant()
    run = runs.queue_run(Trigger.MANUAL, actor=SETUP)
    runs.begin_run(run)
    left = ProbeTenants.objects.create(run=run)
    vault().create(path := left.salt_path("a"), {"salt": "of a probe tenant"})
    probes.issue_probes(left, cast.server, [tenant], actor=SETUP)
    assert len(cast.config().tenants) == 5

    tasks.run_checks()
    tasks.run_checks()
    run.refresh_from_db()
    assert (run.status, run.note) == ("inconclusive", tasks.ABANDONED)
    assert [(entry.slug, entry.keys) for entry in cast.config().tenants] == [("alpha", [])]
    assert not vault().holds(path)
    assert ChangeRecord.objects.filter(action="check.probes_withdrawn").count() == 1


def test_probes_are_removed_when_a_check_meets_a_fault(bench):
    bench.serve()
    subject = session.Subject.of(runs.queue_run(Trigger.MANUAL, actor=SETUP), bench.cast.server)
    with pytest.raises(ZeroDivisionError), session.probing(subject):
        raise ZeroDivisionError
    assert bench.cast.config().tenants == []


def test_a_replica_that_lacks_a_probe_key_is_waited_for_even_if_no_salt_is_new(cast, monkeypatch):
    cast.tenant("alpha")
    cast.report()
    monkeypatch.setattr(session, "CONFIRMATION_SECONDS", 0)
    with pytest.raises(Unanswered, match="replica-1 did not confirm"):
        session.await_replicas(newest_version().number + 1)
