from datetime import timedelta

from django.utils import timezone

from notices.models import Notice
from notices.tasks import write_reminders
from tenants.actions import keys
from tenants.models import ApiToken, Key
from tenants.rollout.models import GatewayCredential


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
