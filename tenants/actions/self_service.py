"""A tenant that someone requests for themselves. The same two people sign it as any other."""

import secrets
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, record, update
from audit.actors import Actor
from audit.errors import Conflict
from tenants import permissions
from tenants.actions import signing
from tenants.actions.batches import Batch
from tenants.actions.drafting import draft
from tenants.actions.requests import add_pending
from tenants.models import Person, Tenant, TenantRequest
from tenants.models.register import slug_from
from tenants.queries.policy import rules, self_service
from tenants.terms import LIMITS

#: For each person. A tenant is never deleted, and each request is mailed to the security owners.
MAX_OPEN = 3
MAX_A_DAY = 10

#: What a requester chooses. They own the tenant, which has a cache of its own on shared servers.
CHOSEN = ("name", "funder", "data_classes", "sensitivity", "models", *LIMITS)


def can_request_own(person: Person) -> bool:
    """Self-service is turned off, or is not open to this account. Ask an operator to request a tenant for you."""
    return person.is_active and not person.is_automation and self_service().enabled


@audited_action(can_request_own)
def request_own_tenant(*, actor: Person, reason: str, approve: bool = False, **values: Any) -> Tenant:
    """A limit that `values` leave out is the policy's default. With `approve`, the actor also signs as its owner."""
    if others := values.keys() - set(CHOSEN):
        raise ValidationError(dict.fromkeys(others, "Only an operator can request a tenant with this."))
    _check_quota(actor)
    policy, tenant = self_service(), Tenant(slug=_free_slug(values["name"]))
    if (rule := rules().get(values["sensitivity"])) and rule.needs_dedicated:
        advice = "Ask an operator to request the tenant for you."
        raise ValidationError(
            {"sensitivity": f"The policy puts {rule.sensitivity} data on a dedicated server. {advice}"}
        )
    defaults = {name: getattr(policy, name) for name in LIMITS}
    terms = draft(tenant, {**defaults, **values, "owner": actor.email}, actor=actor)
    batch = Batch([terms], actor=actor)
    add_pending(batch, tenant, terms, reason=reason, self_service=True)
    batch.save()
    if approve:
        signing.approve(tenant, actor=actor, reason=reason)
    return tenant


@audited_action(permissions.can_secure)
def change_self_service(*, actor: Actor, reason: str, **values: Any) -> None:
    """`values` are `enabled` and the default limits. Requests that already wait are not affected."""
    policy = self_service()
    if changed := update(policy, **values):
        record(actor, "policy.self_service_changed", policy, reason=reason, **changed)


def _check_quota(person: Person) -> None:
    filed = TenantRequest.objects.filter(self_service=True, approver=person)
    if filed.filter(state=TenantRequest.State.OPEN).count() >= MAX_OPEN:
        raise Conflict(f"{MAX_OPEN} tenants of yours are waiting. Wait for an answer, or withdraw one.")
    if filed.filter(opened_at__gt=timezone.now() - timedelta(days=1)).count() >= MAX_A_DAY:
        raise Conflict(f"You can request {MAX_A_DAY} tenants in 24 hours. Try again later, or ask an operator.")


def _free_slug(name: str) -> str:
    """A slug that the requester chose would tell them which are taken, and could be one that a provider group or a
    never-share list is meant for."""
    stem = slug_from(name, 40) or "team"
    while Tenant.objects.filter(slug=(slug := f"{stem}-{secrets.token_hex(2)}")).exists():
        pass
    return slug
