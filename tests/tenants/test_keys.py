import re
from datetime import timedelta

import pytest
from django.core import serializers
from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.contract import digest_of
from tenants import attention
from tenants.actions import keys
from tenants.models import Key


def served(cast):
    return {key.digest: key for key in cast.config().tenants[0].keys}


def test_a_key_is_shown_once_and_stored_as_a_digest(cast):
    cast.tenant()
    api = cast.api(cast.owner)
    reply = api.post("/api/v1/tenants/alpha/keys/", {"name": "bot"})
    secret = reply.json()["secret"]
    assert re.fullmatch("sk-saltern-[0-9a-f]{64}", secret)
    assert reply["Cache-Control"] == "no-store"
    assert list(served(cast)) == [digest_of(secret)]
    stored = serializers.serialize("json", [*Key.objects.all(), *ChangeRecord.objects.all()])
    assert secret[-16:] not in stored + api.get("/api/v1/tenants/alpha/keys/").text


def test_a_revoked_key_leaves_the_config_and_shows_who_has_yet_to_confirm(cast):
    key, _ = keys.issue_key(cast.tenant(), actor=cast.owner, name="bot")
    cast.report("behind")
    reply = cast.api(cast.security).post(f"/api/v1/keys/{key.pk}/revoke/", {"reason": "Leaked"}).json()
    assert (served(cast), reply["state"], reply["rollout"]["waiting_for"]) == ({}, "revoked", ["behind"])
    with pytest.raises(Conflict):
        keys.replace_key(key, actor=cast.owner, reason="Back, please", grace=timedelta(days=1))


def test_a_replacement_inherits_all_and_the_old_key_runs_to_its_deadline(cast):
    tenant, soon = cast.tenant(models=["chat", "large"]), timezone.now() + timedelta(days=30)
    key, old_secret = keys.issue_key(tenant, actor=cast.owner, name="bot", models=["chat"], rpm=5, expires_at=soon)
    _, new_secret = keys.replace_key(key, actor=cast.owner, reason="Routine", grace=timedelta(hours=1))
    old, new = (served(cast)[digest_of(secret)] for secret in (old_secret, new_secret))
    assert (new.account, new.models, new.limits.rpm) == (old.account, ["chat"], 5)
    assert old.expires_at == pytest.approx(key.replaced_at.timestamp() + 3600)
    assert new.expires_at >= soon.timestamp()


def test_a_grace_period_does_not_bring_an_expired_key_back(cast):
    key, secret = keys.issue_key(cast.tenant(), actor=cast.owner, name="bot")
    now = timezone.now()
    Key.objects.update(created_at=now - timedelta(days=9), expires_at=now - timedelta(days=1))
    keys.replace_key(key, actor=cast.owner, reason="Late", grace=timedelta(days=7))
    assert digest_of(secret) not in served(cast)


@pytest.mark.parametrize(("field", "value"), [("models", ["large"]), ("expires_at", timezone.now()), ("rpm", 0)])
def test_a_key_cannot_be_wider_than_its_tenant_or_born_expired(cast, field, value):
    with pytest.raises(ValidationError) as refusal:
        keys.issue_key(cast.tenant(), actor=cast.owner, name="bot", **{field: value})
    assert list(refusal.value.error_dict) == [field]


def test_gateways_report_last_use_without_a_change_record(cast):
    key, _ = keys.issue_key(cast.tenant(), actor=cast.owner, name="bot")
    cast.report()
    records = ChangeRecord.objects.count()
    cast.report(keys_used={str(key.pk): 1_700_000_040.5})
    assert (Key.objects.get().last_used_at.timestamp(), ChangeRecord.objects.count()) == (1_700_000_040, records)


def test_the_owner_is_told_of_a_key_that_expires_soon(cast):
    tenant = cast.tenant()
    for name, days in (("soon", 3), ("later", 300)):
        keys.issue_key(tenant, actor=cast.owner, name=name, expires_at=timezone.now() + timedelta(days=days))
    assert [item.title for item in attention.waiting_for(cast.owner)] == ["The key soon of Alpha needs replacing"]


def test_a_key_that_expires_at_the_end_of_time_can_be_replaced(cast):
    cast.tenant()
    api = cast.api(cast.owner)
    key = api.post("/api/v1/tenants/alpha/keys/", {"name": "bot", "expires_at": "9999-12-31T23:59:59Z"}).json()
    Key.objects.update(created_at=timezone.now() - timedelta(days=1))
    assert api.post(f"/api/v1/keys/{key['id']}/replace/", {"reason": "Routine"}).status_code == 201


def test_replacing_again_and_again_is_no_way_around_the_limit_on_keys(cast, monkeypatch):
    monkeypatch.setattr(keys, "MAX_KEYS", 1)
    key, _ = keys.issue_key(cast.tenant(), actor=cast.owner, name="bot")
    key, _ = keys.replace_key(key, actor=cast.owner, reason="Routine", grace=timedelta(days=30))
    with pytest.raises(Conflict, match="grace period"):
        keys.replace_key(key, actor=cast.owner, reason="Again", grace=timedelta(days=30))
    keys.replace_key(key, actor=cast.owner, reason="Leaked", grace=timedelta(0))
    assert len(served(cast)) == 2
    Key.objects.filter(replaced_at=None).update(expires_at=timezone.now())
    with pytest.raises(Conflict, match="working keys"):
        keys.replace_key(Key.objects.get(replaced_at=None), actor=cast.owner, reason="Expired", grace=timedelta(0))
