"""Puts terms into force: the tenant's row, its servers and its salt. Callers hold the transaction."""

from collections.abc import Sequence

from django.db.models import F
from django.utils import timezone

from audit.actions import record
from audit.actors import Actor, System
from tenants.actions.batches import Batch
from tenants.models import Isolation, Salt, Server, Tenant
from tenants.queries.approvals import open_requests
from tenants.queries.register import sharing_with
from tenants.rollout.publishing import publish
from tenants.terms import Terms

#: Changes on a partner's side are recorded under this name, which tells its people nothing of who acted.
SHARING = System("sharing rules")
FIRST_SALT = "A new cache needs its first salt."


def write_terms(tenant: Tenant, terms: Terms, *, actor: Actor) -> None:
    batch = Batch([terms], actor=actor)
    batch.write_terms(tenant, terms)
    batch.save()


def claim_servers(tenant: Tenant) -> None:
    """Hold the dedicated servers that an approved tenant uses, and free those that it no longer does."""
    used = Server.objects.filter(isolation=Isolation.DEDICATED, served_models__tenants=tenant)
    held = list(used.values_list("pk", flat=True)) if tenant.is_approved else []
    tenant.dedicated_servers.exclude(pk__in=held).update(dedicated_to=None)
    Server.objects.filter(pk__in=held).update(dedicated_to=tenant)


def place_new(tenants: Sequence[Tenant]) -> None:
    """Give tenants that have just been approved their servers and salts. The caller saves them."""
    alone = [tenant for tenant in tenants if not tenant.group]
    salts = Salt.objects.bulk_create(Salt(renewal_reason=FIRST_SALT) for _ in alone)
    for tenant, salt in zip(alone, salts, strict=True):
        tenant.salt = salt
    for tenant in tenants:
        if tenant.group:
            move_cache(tenant, leaving="", joining=tenant.group.name)
        if tenant.isolation == Isolation.DEDICATED:
            claim_servers(tenant)


def move_cache(tenant: Tenant, *, leaving: str, joining: str) -> None:
    """Give a tenant that starts, or changes groups, a new salt, and likewise every side that it leaves or joins.

    The new salts have no path yet, so gateways stop using the old ones at once, even while Vault is away.
    """
    leave_cache(tenant, leaving)
    partners = list(sharing_with(tenant, joining))
    new_salt([tenant, *partners])
    _tell(partners, f"{tenant.name} joined the sharing group {joining}.")
    ask_joiners_again(joining)


def leave_cache(tenant: Tenant, group: str) -> None:
    """Retire the tenant's salt. Those that shared it get a new one."""
    _retire([tenant])
    if partners := list(sharing_with(tenant, group)):
        new_salt(partners)
        _tell(partners, f"{tenant.name} left the sharing group {group}.")
    ask_joiners_again(group)


def ask_joiners_again(group: str) -> None:
    """Void the signatures on requests to join a group that has changed: they were given for the group as it was."""
    if not group:
        return
    waiting = open_requests().filter(joining__name=group)
    for request in waiting.filter(signatures__revision=F("tenant__revision")).distinct():
        record(SHARING, "request.signatures_voided", request, reason=f"The sharing group {group} has changed.")
    Tenant.objects.filter(pk__in=waiting.values("tenant")).update(revision=F("revision") + 1)


def new_salt(tenants: Sequence[Tenant]) -> None:
    _retire(tenants)
    salt = Salt.objects.create(renewal_reason=FIRST_SALT)
    Tenant.objects.filter(pk__in=[tenant.pk for tenant in tenants]).update(salt=salt)
    for tenant in tenants:
        tenant.salt = salt


def _retire(tenants: Sequence[Tenant]) -> None:
    in_use = Salt.objects.filter(pk__in=[tenant.salt_id for tenant in tenants if tenant.salt_id], retired_at=None)
    in_use.update(retired_at=timezone.now(), renewal_reason="")


def _tell(partners: Sequence[Tenant], reason: str) -> None:
    for partner in partners:
        publish(record(SHARING, "tenant.partners_changed", partner, reason=reason), tenants=[partner])
