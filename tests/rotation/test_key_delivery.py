from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.core import serializers
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone
from hvac.api.secrets_engines import KvV2
from hvac.exceptions import InternalServerError

from audit.models import ChangeRecord
from gateway.vault import Vault, VaultRefusedError
from rotation import key_delivery
from rotation.actions import keys
from rotation.attention import waiting_for
from rotation.models import KeyDelivery
from rotation.queries.calendar import month_for
from tenants.actions.keys import replace_key, revoke_key
from tenants.actions.lifecycle import suspend_tenant
from tenants.models import Key, Tenant
from tenants.rollout.queries import Fleet

pytestmark = pytest.mark.slow


class Workload:
    """Reads its key from Vault, while two replicas confirm config as soon as the worker waits for them."""

    def __init__(self, rig, monkeypatch):
        self.rig, self.replicas = rig, ["one", "two"]
        self.tenant = rig.tenant()
        Tenant.objects.update(status="live")
        self.signed = {"actor": rig.cast.owner, "reason": "For a test"}
        rig.kv.delete_metadata_and_all_versions("keys/alpha/batch", mount_point="saltern")
        self.delivery = keys.add_delivery(
            self.tenant, actor=rig.cast.owner, name="batch", every_days=7, grace_hours=2, rpm=60
        )

        def confirm_first(is_done, seconds):
            for name in self.replicas:
                rig.cast.report(name)
            return Fleet.now()

        monkeypatch.setattr(Fleet, "wait_until", confirm_first)

    def run(self, **later):
        self.rig.clock.skip(**later)
        self.rig.confirm()
        key_delivery.deliver_due()
        self.delivery.refresh_from_db()
        return self.secret

    @property
    def secret(self):
        held = self.rig.kv.read_secret_version("keys/alpha/batch", mount_point="saltern", raise_on_deleted_version=True)
        return held["data"]["data"]["api_key"]


@pytest.fixture
def workload(rig, monkeypatch):
    return Workload(rig, monkeypatch)


def test_a_key_is_replaced_on_schedule_and_the_old_one_lasts_for_its_grace(rig, workload):
    first = workload.run()
    assert (Key.presented(first).rpm, workload.delivery.status) == (60, "delivered")
    assert workload.run(days=6) == first
    second = workload.run(days=1, minutes=1)
    assert second != first
    assert Key.presented(first).account == Key.presented(second).account
    rig.clock.skip(hours=2, minutes=1)
    assert (Key.presented(first), Key.presented(second)) == (None, workload.delivery.key)


def test_no_process_can_read_a_delivered_key_and_the_database_does_not_hold_it(rig, workload):
    secret = workload.run()
    for role in ("web", "worker", "gateway"):
        with pytest.raises(VaultRefusedError):
            Vault(rig.server.access(role)).read(workload.delivery.path, "api_key")
    rows = [row for model in (Key, KeyDelivery, ChangeRecord) for row in model.objects.all()]
    assert secret[-64:] not in serializers.serialize("json", rows)


@pytest.mark.parametrize("name", ["../bravo/batch", "a/b", ".", "*", "batch"])
def test_a_path_cannot_leave_the_tenants_folder_or_be_used_twice(rig, workload, name):
    with pytest.raises(ValidationError, match="name"):
        keys.add_delivery(workload.tenant, actor=rig.cast.owner, name=name, every_days=7, grace_hours=1)


def test_the_old_key_stays_while_a_replica_lacks_the_new_one(rig, workload):
    first = workload.run()
    workload.replicas = ["one"]
    assert workload.run(days=8) == workload.run(hours=1) == first
    assert [key.state for key in Key.objects.order_by("created_at")] == ["active", "revoked", "revoked"]
    assert any("Not every gateway" in item.detail for item in waiting_for(rig.cast.owner))
    workload.replicas = ["one", "two"]
    assert workload.run(hours=1) != first


def test_a_sealed_vault_issues_no_key(rig, workload):
    first = workload.run()
    rig.clock.skip(days=8)
    rig.confirm()
    rig.server.root.sys.seal()
    key_delivery.deliver_due()
    assert "sealed" in KeyDelivery.objects.get().error
    assert list(Key.objects.all()) == [Key.presented(first)]


def test_a_key_that_reached_vault_before_a_crash_works_until_its_successor_is_there(workload, monkeypatch):
    first = workload.run()
    with monkeypatch.context() as patch:
        patch.setattr(key_delivery, "mark_delivered", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            workload.run(days=8)
    orphan = workload.secret
    assert [Key.presented(secret).state for secret in (first, orphan)] == ["active", "active"]
    third = workload.run(minutes=1)
    assert [Key.presented(secret).state for secret in (first, orphan, third)] == ["in_grace", "in_grace", "active"]


@pytest.mark.parametrize("first_write_lands", [False, True])
def test_keys_that_vault_failed_to_store_are_revoked_and_the_one_that_it_holds_is_not(
    workload, monkeypatch, first_write_lands
):
    first, write = workload.run(), KvV2.create_or_update_secret
    landing = [write] * first_write_lands

    def fail(*arguments):
        if landing:
            landing.pop()(*arguments)
        raise InternalServerError

    with monkeypatch.context() as patch:
        patch.setattr(KvV2, "create_or_update_secret", fail)
        held = workload.run(days=8)
        workload.run(minutes=1)
        assert {key.state for key in Key.objects.all()} == {"active"}  # A slow write could still land.
        for _ in range(3):
            workload.run(hours=1)
    assert (held != first) == first_write_lands
    active = {key for key in Key.objects.all() if key.is_usable}
    assert active == {Key.presented(first), Key.presented(held), Key.objects.latest("created_at")}
    assert workload.run(hours=1) != held


def test_a_revoked_key_is_replaced_only_when_the_owner_asks(workload):
    first = workload.run()
    revoke_key(workload.delivery.key, **workload.signed)
    assert (workload.run(days=8), workload.delivery.status) == (first, "revoked")
    keys.renew_delivery(workload.delivery, **workload.signed)
    assert Key.presented(workload.run())


def test_a_key_that_is_revoked_while_its_successor_is_being_confirmed_is_not_replaced(workload, monkeypatch):
    first = workload.run()

    confirm = Fleet.wait_until

    def revoke_meanwhile(*arguments):
        revoke_key(workload.delivery.key, **workload.signed)
        return confirm(*arguments)

    monkeypatch.setattr(Fleet, "wait_until", revoke_meanwhile)
    assert (workload.run(days=8), workload.delivery.status) == (first, "revoked")
    assert {key.state for key in Key.objects.all()} == {"revoked"}


def test_the_next_key_follows_a_model_that_was_replaced(workload):
    successor = workload.tenant.allowlist.first().name
    KeyDelivery.objects.update(only_models=["former"])
    Tenant.objects.update(model_aliases={"former": successor})
    assert Key.presented(workload.run()).only_models == [successor]


def test_a_path_that_requires_check_and_set_gets_its_keys(rig, workload):
    rig.kv.update_metadata(workload.delivery.path, cas_required=True, mount_point="saltern")
    assert workload.run() != workload.run(days=8)
    assert Key.presented(workload.secret) == workload.delivery.key


def test_replacing_it_by_hand_does_not_leave_the_workload_with_a_dying_key(workload):
    workload.run()
    _, shown = replace_key(workload.delivery.key, grace=timedelta(hours=1), **workload.signed)
    assert [Key.presented(secret).state for secret in (workload.run(), shown)] == ["active", "active"]
    assert workload.secret != shown


def test_a_freeze_and_a_suspension_hold_it_back_and_stopping_revokes(rig, workload):
    first = workload.run()
    rig.freeze(timezone.now() + timedelta(days=6), timezone.now() + timedelta(days=9))
    assert workload.run(days=8) == first
    suspend_tenant(workload.tenant, **workload.signed)
    assert workload.run(days=2) == first
    keys.stop_delivery(workload.delivery, **workload.signed)
    assert Key.presented(first) is None


def test_the_next_key_is_on_the_calendar_of_those_who_may_see_it(rig, workload):
    workload.run()
    due = timezone.localdate(workload.delivery.due_at)
    for person, count in (rig.cast.owner, 1), (rig.cast.outsider, 0):
        days = {day.date: day.keys_due for week in month_for(person, f"{due:%Y-%m}").weeks for day in week}
        assert days[due] == count
        calendar = b"".join(rig.cast.browser(person).get(reverse("rotation:calendar-file")).streaming_content)
        assert calendar.count(b"Key rotation: batch") == count


def test_a_batch_reads_vaults_mark_and_waits_for_the_replicas_once(workload, monkeypatch):
    for name in ("second", "third"):
        keys.add_delivery(workload.tenant, actor=workload.rig.cast.owner, name=name, every_days=7, grace_hours=2)
    monkeypatch.setattr(key_delivery, "is_frozen", marks := Mock(wraps=key_delivery.is_frozen))
    monkeypatch.setattr(Fleet, "wait_until", waits := Mock(wraps=Fleet.wait_until))
    workload.run()
    assert [delivery.status for delivery in workload.tenant.key_deliveries.all()] == ["delivered"] * 3
    assert (marks.call_count, waits.call_count) == (1, 1)
