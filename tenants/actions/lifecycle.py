"""A tenant's status, from approval on."""

from collections.abc import Sequence

from django.utils import timezone

from audit.actions import Entry, audited_action, record, update
from audit.actors import Actor, only_saltern
from audit.bulk import Rows, record_many
from audit.errors import Conflict
from tenants import permissions
from tenants.actions import placing
from tenants.actions.keys import revoke_all_keys
from tenants.models import Person, Status, Tenant, TenantRequest
from tenants.queries.approvals import in_good_standing, open_request
from tenants.queries.duties import vacant_duties
from tenants.rollout.publishing import publish, publish_each
from tenants.rollout.queries import Fleet


@audited_action(only_saltern, reload=True)
def begin_verifying(tenant: Tenant, *, actor: Actor) -> None:
    """Called once every replica holds the tenant's first salt."""
    if tenant.status == Status.PROVISIONING:
        record(actor, "tenant.provisioned", tenant, **tenant.move_to(Status.VERIFYING))


@audited_action(only_saltern, reload=True)
def clear_tenant(tenant: Tenant, *, actor: Actor, reason: str) -> None:
    """Let gateways serve a verified tenant's keys. Nothing happens while a duty is vacant or its approval is open."""
    waiting = Tenant.objects.filter(pk=tenant.pk, status=Status.VERIFYING, cleared_at=None)
    if in_good_standing(waiting).exists() and not vacant_duties():
        update(tenant, cleared_at=timezone.now(), verification_note="")
        publish(record(actor, "tenant.cleared", tenant, reason=reason), tenants=[tenant])


def is_ready_to_go_live(tenant: Tenant, fleet: Fleet) -> bool:
    if tenant.status != Status.VERIFYING or tenant.cleared_at is None or not (tenant.salt and tenant.salt.path):
        return False
    return fleet.rollout(tenant.config_version, tenant.salt.path).confirmed and not vacant_duties()


@audited_action(only_saltern, reload=True)
def go_live(tenant: Tenant, *, actor: Actor) -> None:
    """Call a cleared tenant live, if every replica has confirmed serving it with its salt."""
    fleet = Fleet.now()
    if is_ready_to_go_live(tenant, fleet):
        tenant.live_at = timezone.now()
        moved = tenant.move_to(Status.LIVE)
        after = {**moved["after"], "confirmed_by": fleet.replicas}
        record(actor, "tenant.live", tenant, before=moved["before"], after=after)


@audited_action(permissions.can_manage, urgent=True)
def suspend_tenant(tenant: Tenant, *, actor: Actor, reason: str) -> None:
    """Refuse the tenant's keys at every gateway. Its salt stays, so resuming finds a warm cache."""
    suspend_each([tenant], actor=actor, reason=reason)


def suspend_each(tenants: Sequence[Tenant], *, actor: Actor, reason: str) -> None:
    """In a fixed number of queries, since revocations wait. The caller holds the lock and has checked permission."""
    by_owner = isinstance(actor, Person) and not permissions.can_administer(actor)
    entries = []
    for tenant in tenants:
        # Otherwise an owner who suspended first could undo a security owner's suspension.
        taken_over = tenant.status == Status.SUSPENDED and tenant.suspended_by_owner and not by_owner
        moved = {} if taken_over else tenant.set_status(Status.SUSPENDED)
        tenant.suspended_by_owner = by_owner
        entries.append(Entry("tenant.suspended", tenant, reason=reason, **moved))
    Rows(tenants, updating=["status", "status_since", "suspended_by_owner"]).save()
    publish_each(dict(zip(tenants, record_many(actor, entries), strict=True)))


@audited_action(permissions.can_resume)
def resume_tenant(tenant: Tenant, *, actor: Actor, reason: str) -> None:
    if tenant.status != Status.SUSPENDED:
        raise Conflict(f"{tenant} is {tenant.status}, not suspended.")
    resume_each([tenant], actor=actor, reason=reason)


def resume_each(tenants: Sequence[Tenant], *, actor: Actor, reason: str) -> None:
    """Each goes on from where it was: a suspension is no way around verification. The caller has checked permission."""
    entries = []
    for tenant in tenants:
        unfinished = Status.VERIFYING if tenant.salt and tenant.salt.path else Status.PROVISIONING
        moved = tenant.set_status(Status.LIVE if tenant.live_at else unfinished)
        entries.append(Entry("tenant.resumed", tenant, reason=reason, **moved))
    Rows(tenants, updating=["status", "status_since"]).save()
    publish_each(dict(zip(tenants, record_many(actor, entries), strict=True)))


@audited_action(permissions.can_manage, urgent=True)
def offboard_tenant(tenant: Tenant, *, actor: Actor, reason: str) -> None:
    """End a tenant for good: revoke its keys, have its salt destroyed and free its servers. Its history stays."""
    moved = tenant.move_to(Status.OFFBOARDED)
    publish(record(actor, "tenant.offboarded", tenant, reason=reason, **moved), tenants=[tenant])
    revoke_all_keys(tenant, actor=actor, reason="The tenant was offboarded.")
    placing.leave_cache(tenant, tenant.group.name if tenant.group else "")
    placing.claim_servers(tenant)
    if request := open_request(tenant):
        request.close(TenantRequest.State.WITHDRAWN)
        record(actor, "request.withdrawn", request, reason="The tenant was offboarded.")
