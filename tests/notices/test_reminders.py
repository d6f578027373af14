from datetime import timedelta

from django.utils import timezone

from audit.tasks import tend_chain
from notices import reminders
from notices.models import Notice
from notices.tasks import write_reminders
from tenants.actions import keys, policy, signing
from tenants.actions.requests import change_tenant
from tenants.models import ApiToken, Key
from tenants.rollout.models import GatewayCredential
from tests.audit.tampering import alter, write
from tests.audit.vault_marks import worker
from tests.cast import SETUP
from usage.models import Alert

__all__ = ["worker"]


def news():
    """What a run adds, as topics with the roles that are mailed."""
    known = list(Notice.objects.values_list("pk", flat=True))
    write_reminders()
    return sorted(
        (notice.topic, sorted(delivery.recipient.partition("@")[0] for delivery in notice.deliveries.all()))
        for notice in Notice.objects.exclude(pk__in=known)
    )


def expire_in(model, days):
    now = timezone.now()
    model.objects.update(created_at=now - timedelta(days=60), expires_at=now + timedelta(days=days))


def test_signers_are_asked_once_and_again_after_an_edit(cast):
    tenant = cast.request()
    signing.approve(tenant, actor=cast.owner, reason="Yes")
    assert news() == [("approval.waiting", ["security"])]
    assert news() == []
    change_tenant(tenant, actor=cast.operator, reason="More", rpm=5)
    assert news() == [("approval.waiting", ["owner", "security"])]


def test_a_partners_owner_is_asked_under_their_own_tenant(cast):
    policy.create_group(actor=SETUP, name="lab")
    partner = cast.tenant("bravo", owner=cast.outsider.email, group="lab")
    cast.request("alpha", group="lab")
    assert news() == [("approval.sharing", ["outsider"]), ("approval.waiting", ["owner", "security"])]
    assert Notice.objects.get(topic="approval.sharing").tenant == partner


def test_many_requests_at_once_make_one_mail(cast, monkeypatch):
    monkeypatch.setattr(reminders, "MOST_MAILS", 1)
    cast.request("alpha")
    cast.request("bravo", owner=cast.outsider.email)
    assert news() == [
        ("approval.digest", ["security"]),
        ("approval.waiting", ["outsider"]),
        ("approval.waiting", ["owner"]),
    ]


def test_a_key_is_reminded_of_at_each_stage_until_it_is_replaced(cast):
    key, _ = keys.issue_key(cast.tenant(), actor=cast.owner, name="batch")
    reminder = [("credential.key_expiring", ["owner"])]
    for days, expected in [(20, []), (13, reminder), (12, []), (2, reminder)]:
        expire_in(Key, days)
        assert news() == expected, days
    keys.replace_key(key, actor=cast.owner, reason="Reminded", grace=timedelta(hours=5))
    assert news() == []


def test_a_key_issued_for_a_few_hours_gets_no_reminder(cast):
    keys.issue_key(cast.tenant(), actor=cast.owner, name="demo", expires_at=timezone.now() + timedelta(hours=5))
    assert news() == []


def test_tokens_are_reminded_of_once_after_downtime(cast):
    cast.api(cast.owner), cast.api("gateway")
    expire_in(ApiToken, 0.5)
    expire_in(GatewayCredential, 0.5)
    assert news() == [
        ("credential.gateway_token_expiring", ["operator", "security"]),
        ("credential.token_expiring", ["owner"]),
    ]


def test_an_alert_is_told_when_raised_and_when_cleared(cast):
    Alert.objects.create(tenant=cast.tenant(), kind="budget_80", summary="Nearly spent", evidence={"Spent": "81"})
    assert news() == [("alert.raised", ["owner"])]
    assert Notice.objects.get().body == "Nearly spent\nSpent: 81"
    Alert.objects.update(cleared_at=timezone.now())
    assert news() == [("alert.cleared", ["owner"])]
    assert news() == []


def test_auditors_get_each_checkpoint_and_hear_of_a_broken_chain(cast, worker, settings):
    write(2)
    tend_chain()
    assert news() == [("checkpoint.signed", ["auditor"])]
    assert (
        cast.api(cast.auditor).post("/api/v1/changes/verify/", {"checkpoint": Notice.objects.get().body}).json()["ok"]
    )
    alter(1, reason="forged")
    settings.CHAIN_CHECK_SECONDS = 0
    tend_chain()
    assert news() == [("checkpoint.chain_broken", ["auditor", "security"])]
