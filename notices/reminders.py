"""Reminds owners of keys and tokens that are about to expire."""

from datetime import timedelta
from itertools import pairwise
from typing import TypeVar

from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils import timezone

from notices.actions import notify
from notices.queries import people_with, unannounced
from tenants.models import ApiToken, Credential, DutyKind, Key, Role
from tenants.queries.duties import holder_of
from tenants.rollout.models import GatewayCredential
from web.times import stamp

C = TypeVar("C", bound=Credential)

#: How long before a credential expires its owner is reminded.
REMINDER_DAYS = (14, 3, 1)


def remind() -> None:
    for key, name in _due_a_reminder(Key.objects.filter(probe=False).select_related("tenant__owner")):
        notify(
            "credential.key_expiring",
            key=name,
            subject=f"The key {key} of {key.tenant.name} expires on {_date(key)}",
            body="Requests with it fail from then on. Replace it now, and both keys work while you move over.",
            url=reverse("tenants:keys", args=[key.tenant.slug]),
            tenant=key.tenant,
            people=[key.tenant.owner],
        )
    for credential, name in _due_a_reminder(GatewayCredential.objects.all()):
        notify(
            "credential.gateway_token_expiring",
            key=name,
            subject=f"The gateway token {credential} expires on {_date(credential)}",
            body="Replicas that use it get no config from then on, and stop when theirs expires. Replace it now.",
            url=reverse("rollout:gateways"),
            people=filter(None, [*people_with(Role.OPERATOR), holder_of(DutyKind.KEY_ROTATION)]),
        )
    for token, name in _due_a_reminder(ApiToken.objects.filter(owner__is_active=True).select_related("owner")):
        notify(
            "credential.token_expiring",
            key=name,
            subject=f"The API token {token} of {token.owner} expires on {_date(token)}",
            body="Calls with it fail from then on. Issue a new one if it is still needed.",
            url=reverse("tenants:tokens"),
            people=[token.owner] if token.owner and not token.owner.is_automation else people_with(Role.SECURITY),
        )


def _due_a_reminder(credentials: QuerySet[C]) -> list[tuple[C, str]]:
    """After downtime only the latest reminder is sent, and none comes for a span that the credential never had."""
    now, due = timezone.now(), []
    for days, next_days in pairwise((*REMINDER_DAYS, 0)):
        soon = credentials.filter(
            revoked_at=None,
            replaced_at=None,
            expires_at__range=(now + timedelta(days=next_days), now + timedelta(days=days)),
            created_at__lt=F("expires_at") - timedelta(days=days),
        )
        due += unannounced(soon, f"expiry:{days}", "pk")
    return due


def _date(credential: Credential) -> str:
    return stamp(credential.expires_at) if credential.expires_at else ""
