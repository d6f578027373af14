"""Turns the state of the apps below this one, which cannot call it, into notices."""

from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise
from typing import TypeVar

from django.db import transaction
from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils import timezone

from audit.models import ChainCheck, Checkpoint
from notices.actions import notify
from notices.alerts import tell_of_alerts
from notices.queries import people_with, untold
from tenants.models import ApiToken, Credential, DutyKind, Key, Person, Role, Signature, TenantRequest
from tenants.permissions import can_confirm
from tenants.queries import approvals
from tenants.queries.duties import holder_of
from tenants.rollout.models import GatewayCredential
from tenants.rollout.queries import open_divergences

C = TypeVar("C", bound=Credential)

#: How long before a credential expires its owner is reminded.
REMINDER_DAYS = (14, 3, 1)
#: Whoever is asked for more signatures than this at once, as after an import, gets one mail about them all.
MOST_MAILS = 10


def remind() -> None:
    for source in (_restores, _broken_chain, _checkpoints, tell_of_alerts, _approvals, _sharing, _expiring):
        source()


def _restores() -> None:
    if divergence := open_divergences().first():
        notify(
            "restore.noticed",
            key=f"restore:{divergence.digest}",
            subject="The database was restored or rewritten, and config is frozen",
            body=f"{divergence.witness} remembers change {divergence.number}, which the database lacks. Gateways keep "
            "what they have. No change reaches them, not even a revocation, until a security owner reconciles.",
            url=reverse("recovery:restore"),
            people=people_with(Role.SECURITY, Role.OPERATOR),
        )


def _broken_chain() -> None:
    for check in ChainCheck.objects.exclude(first_bad=None):
        notify(
            "checkpoint.chain_broken",
            key=f"chain:{check.first_bad}:{check.head}",
            subject=f"The chain of change records is broken at record {check.first_bad}",
            body=f"{check.problem} Unless a backup was restored, treat the database as tampered with.",
            url=reverse("audit:chain"),
            people=people_with(Role.SECURITY, Role.AUDITOR),
        )


def _checkpoints() -> None:
    newest = Checkpoint.objects.filter(pk__in=Checkpoint.objects.values("pk")[:1])
    for checkpoint, key in untold(newest, "checkpoint", "digest"):
        notify(
            "checkpoint.signed",
            key=key,
            subject=f"Signed checkpoint of change record {checkpoint.number}",
            body="Keep the next line where Saltern's administrators cannot alter it. Handed in later, it proves "
            f"whether the records up to this one are still the same.\n\n{checkpoint.line}",
            url=reverse("audit:chain"),
            people=people_with(Role.AUDITOR),
        )


@transaction.atomic
def _approvals() -> None:
    requests = untold(approvals.open_requests().prefetch_related("authors"), "approval", "pk", "tenant__revision")
    security = people_with(Role.SECURITY) if requests else []
    signers = {key: _signers(request, security) for request, key in requests}
    asked = Counter(person for people in signers.values() for person in people)
    for request, key in requests:
        notify(
            "approval.waiting",
            key=key,
            subject=f"The {request.kind} of {request.tenant.name} waits for signatures",
            body=f"{request.requested_by} asked for it. Reason: {request.review or request.reason or 'none given'}",
            url=request.get_absolute_url(),
            tenant=request.tenant,
            people=[person for person in signers[key] if asked[person] <= MOST_MAILS],
        )
    for person in [person for person, count in asked.items() if count > MOST_MAILS]:
        notify(
            "approval.digest",
            key=f"digest:{person.pk}:{requests[0][1]}",
            subject=f"{asked[person]:,} new requests wait for the signature of {person}",
            body="They came in together, so they are not mailed one by one.",
            url=reverse("tenants:approvals"),
            people=[person],
        )


def _signers(request: TenantRequest, security: list[Person]) -> list[Person]:
    lacking = {line.capacity for line in approvals.lines(request) if line.signature is None}
    owners = [request.approver] if Signature.Capacity.OWNER in lacking else []
    confirmers = security if Signature.Capacity.SECURITY in lacking else []
    return owners + [person for person in confirmers if can_confirm(person, request)]


def _sharing() -> None:
    for request in approvals.open_requests().exclude(joining=None):
        for partner in [line.partner for line in approvals.lines(request) if line.partner and not line.signature]:
            notify(
                "approval.sharing",
                key=f"sharing:{request.pk}:{request.tenant.revision}:{partner.pk}",
                subject=f"{request.tenant.name} asks to share a cache with {partner.name}",
                body="Tenants that share a cache can learn each other's prompts. It happens only if you agree.",
                url=reverse("tenants:sharing-request", args=[partner.slug, request.pk]),
                tenant=partner,
                people=[partner.owner],
            )


def _expiring() -> None:
    for key, name in _due_a_reminder(Key.objects.filter(probe=False).select_related("tenant__owner")):
        notify(
            "credential.key_expiring",
            key=name,
            subject=f"The key {key} of {key.tenant.name} expires on {_date(key.expires_at)}",
            body="Requests with it fail from then on. Replace it now, and both keys work while you move over.",
            url=reverse("tenants:keys", args=[key.tenant.slug]),
            tenant=key.tenant,
            people=[key.tenant.owner],
        )
    for credential, name in _due_a_reminder(GatewayCredential.objects.all()):
        notify(
            "credential.gateway_token_expiring",
            key=name,
            subject=f"The gateway token {credential} expires on {_date(credential.expires_at)}",
            body="Replicas that use it get no config from then on, and stop when theirs expires. Replace it now.",
            url=reverse("rollout:gateways"),
            people=filter(None, [*people_with(Role.OPERATOR), holder_of(DutyKind.KEY_ROTATION)]),
        )
    for token, name in _due_a_reminder(ApiToken.objects.filter(owner__is_active=True).select_related("owner")):
        notify(
            "credential.token_expiring",
            key=name,
            subject=f"The API token {token} of {token.owner} expires on {_date(token.expires_at)}",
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
        due += untold(soon, f"expiry:{days}", "pk")
    return due


def _date(moment: datetime | None) -> str:
    return timezone.localtime(moment).strftime("%Y-%m-%d at %H:%M %Z")
