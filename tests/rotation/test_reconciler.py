import socket
from dataclasses import replace

import pytest

from audit.chain import verify_chain
from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.vault import Vault, VaultError
from notices.models import Notice
from rotation import actions, attention, planner, reconciler
from rotation.actions import steps
from rotation.models import Rotation
from rotation.queries import work
from tenants.actions.lifecycle import offboard_tenant
from tenants.rollout.actions import raise_divergence


class Crash(BaseException):
    pass


def status(rotation):
    rotation.refresh_from_db()
    return rotation.status


@pytest.mark.slow
def test_the_old_salt_goes_only_after_every_replica_and_the_grace_period(rig, settings):
    alpha = rig.tenant()
    settings.ROTATION_GRACE_SECONDS = 600
    old, rotation = alpha.salt.path, actions.rotate(alpha, **rig.signed)
    reconciler.reconcile()
    assert (rig.published(alpha).path, rig.published(alpha).fallback_path) == (rotation.path, old)

    rig.cast.report("one")
    rig.cast.report("two", unread_salts=[rotation.path])
    reconciler.reconcile()
    assert status(rotation) == "published"

    rig.settle()
    assert (status(rotation), rig.readable()) == ("live", {old, rotation.path})
    rig.clock.skip(seconds=601)
    rig.settle()
    assert (status(rotation), rotation.confirmed_by) == ("completed", ["one", "two"])
    rig.assert_at_rest()


def test_one_rotation_is_open_at_a_time(rig):
    alpha = rig.tenant()
    actions.rotate(alpha, **rig.signed)
    with pytest.raises(Conflict, match="already pending"):
        actions.rotate(alpha, **rig.signed)


@pytest.mark.slow
def test_a_crash_before_any_commit_and_a_doubled_step_change_nothing(rig, monkeypatch):
    """Each step's Vault call has been made when its commit is lost. The step is then run again, twice."""
    alpha = rig.tenant()
    rotation = actions.rotate(alpha, **rig.signed)

    def crash_then_double(step, calls):
        def faulty(ids, *, actor):
            calls.append(ids)
            if len(calls) == 1:
                raise Crash
            step(ids, actor=actor)
            step(ids, actor=actor)

        return faulty

    names = ("mark_stored", "switch", "mark_live", "complete")
    for name in names:
        monkeypatch.setattr(steps, name, crash_then_double(getattr(steps, name), []))
    for _ in names:
        with pytest.raises(Crash):
            rig.settle()
        assert rig.published(alpha).path in rig.readable()
    rig.settle()
    rig.assert_at_rest()
    assert reconciler.vault().metadata(rotation.path)["current_version"] == 1
    assert ChangeRecord.objects.filter(subject_id=rotation.pk).count() == 5
    assert verify_chain().ok


@pytest.mark.slow
def test_a_sealed_vault_shows_its_cause_and_is_tried_less_and_less_often(rig):
    alpha = rig.tenant()
    rotation = actions.rotate(alpha, **rig.signed)
    rig.server.seal()
    pauses = []
    for _ in range(7):
        reconciler.reconcile()
        reconciler.reconcile()
        rotation.refresh_from_db()
        pauses.append(round((rotation.due_at - rotation.failed_at).total_seconds()))
        rig.clock.go_to(rotation.due_at)
    assert pauses == [1, 2, 4, 8, 16, 30, 30]
    assert "Vault is sealed" in rig.cast.browser(rig.cast.owner).get(rotation.get_absolute_url()).text
    planner.follow_schedules()
    planner.follow_schedules()
    (notice,) = Notice.objects.filter(topic="rotation.stalled")
    assert "alpha: Vault is sealed" in notice.body

    rig.server.unseal()
    rig.settle()
    assert (status(rotation), rotation.error) == ("completed", "")


@pytest.mark.slow
def test_a_vault_that_does_not_answer_costs_one_timeout_for_all(rig, settings):
    for slug in ("alpha", "bravo", "charlie"):
        rig.cast.approved(slug)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        settings.VAULT = replace(settings.VAULT, url=f"http://127.0.0.1:{mute.getsockname()[1]}", timeout=1)
        reconciler.advance()
    assert {rotation.error for rotation in Rotation.objects.all()} == {"Vault did not answer within 1 seconds."}
    assert Rotation.objects.exclude(failed_at=None).count() == 1


@pytest.mark.slow
def test_a_refusing_vault_is_asked_twice_and_not_for_each(rig, settings):
    for slug in ("alpha", "bravo", "charlie", "delta"):
        rig.cast.approved(slug)
    settings.VAULT = rig.server.access("web")
    reconciler.advance()
    assert all("403" in rotation.error for rotation in Rotation.objects.all())
    assert Rotation.objects.exclude(failed_at=None).count() <= 2


@pytest.mark.slow
def test_one_bad_path_holds_up_no_other(rig, monkeypatch):
    alpha, bravo = rig.tenant(), rig.tenant("bravo")
    bad, good = actions.rotate(alpha, **rig.signed), actions.rotate(bravo, **rig.signed)
    create = Vault.create

    def picky(vault, path, secret):
        if path == bad.path:
            raise VaultError("Not this one.")
        create(vault, path, secret)

    monkeypatch.setattr(Vault, "create", picky)
    rig.settle()
    assert (status(bad), status(good)) == ("pending", "completed")


@pytest.mark.slow
def test_a_failure_to_destroy_a_retired_salt_is_shown_and_retried(rig):
    alpha = rig.tenant()
    actions.rotate(alpha, **rig.signed)
    reconciler.reconcile()
    offboard_tenant(alpha, **rig.signed)
    rig.server.seal()
    reconciler.reconcile()
    assert "Vault is sealed" in rig.cast.browser(rig.cast.owner).get(alpha.get_absolute_url()).text
    assert any("Vault is sealed" in item.detail for item in attention.waiting_for(rig.cast.security))

    rig.server.unseal()
    rig.clock.skip(seconds=31)
    reconciler.reconcile()
    alpha.refresh_from_db()
    assert alpha.salt.destroyed_at
    assert rig.readable() == set()
    assert list(attention.waiting_for(rig.cast.security)) == []


@pytest.mark.slow
def test_nothing_is_destroyed_while_a_restore_waits(rig):
    alpha = rig.tenant()
    raise_divergence(10_000, "f" * 64, actor=reconciler.ACTOR)
    rotation = actions.rotate(alpha, **rig.signed)
    rig.settle()
    assert status(rotation) == "live"
    assert "restored" in rotation.error
    assert len(rig.readable()) == 2


@pytest.mark.slow
def test_an_emergency_overtakes_a_large_batch(rig, monkeypatch):
    monkeypatch.setattr(work, "BATCH", 1)
    *others, urgent = [rig.cast.tenant(slug) for slug in ("alpha", "bravo", "charlie")]
    for tenant in others:
        actions.rotate(tenant, **rig.signed)
    emergency = actions.rotate(urgent, emergency=True, **rig.signed)
    reconciler.advance()
    assert list(Rotation.objects.filter(status="published")) == [emergency]


def test_each_tenant_of_a_batch_gets_a_config_version_of_its_own(rig):
    tenants = [rig.cast.approved(slug) for slug in ("alpha", "bravo")]
    rig.settle()
    for tenant in tenants:
        tenant.refresh_from_db()
        assert ChangeRecord.objects.get(config_version__pk=tenant.config_version).tenant == tenant.slug


def test_a_replica_that_never_confirms_is_named_as_the_hold_up(rig, settings):
    rotation = actions.rotate(rig.tenant(), **rig.signed)
    reconciler.reconcile()
    rig.clock.skip(seconds=settings.ROTATION_STALL_SECONDS + 1)
    (item,) = attention.waiting_for(rig.cast.security)
    assert (item.url, item.urgent) == (rotation.get_absolute_url(), True)
    assert "replica has not confirmed" in item.detail
    assert list(attention.waiting_for(rig.cast.outsider)) == []
