"""Asking for a tenant, or for a change to one."""

from collections.abc import Collection
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.text import Truncator

from audit.actions import Entry, audited_action, audited_transaction, record
from audit.actors import Actor, require
from audit.errors import Conflict
from tenants import permissions
from tenants.actions import maintainers, placing
from tenants.actions.batches import Batch
from tenants.actions.drafting import draft
from tenants.models import Isolation, Person, RequestBatch, Salt, Signature, Status, Tenant, TenantRequest
from tenants.queries.approvals import open_request, open_requests
from tenants.queries.register import terms_of
from tenants.rollout.publishing import publish
from tenants.terms import Terms, more_sensitive, narrowed

#: These are words of the portal's own URLs.
RESERVED_SLUGS = ("new", "import", "export")


@audited_action(permissions.can_operate)
def request_tenant(*, actor: Actor, slug: str, reason: str = "", **values: Any) -> Tenant:
    """Enter a pending tenant. `values` are fields of `Terms`. Nothing reaches a gateway until it is signed."""
    if slug in RESERVED_SLUGS or Tenant.objects.filter(slug=slug).exists():
        raise ValidationError({"slug": f"“{slug}” is taken. A slug is never used twice, even after offboarding."})
    tenant = Tenant(slug=slug)
    terms = draft(tenant, values, actor=actor)
    batch = Batch([terms], actor=actor)
    add_pending(batch, tenant, terms, reason=reason)
    batch.save()
    return tenant


@audited_transaction
def change_tenant(
    tenant: Tenant,
    *,
    actor: Actor,
    reason: str,
    revision: int | None = None,
    keep_models: bool | None = None,
    **values: Any,
) -> TenantRequest | None:
    """Apply at once what narrows, and give the request in which the rest waits, if any does.

    The edit is made to the terms that are already waiting, and voids the signatures on them. With `keep_models`, the
    models that it removes serve until those that it adds do.
    """
    reload(tenant, revision)
    require(actor, permissions.can_maintain, tenant)
    if tenant.has_ended:
        raise Conflict(f"{tenant} is {tenant.status}, and can no longer be changed.")
    request, current = open_request(tenant), terms_of(tenant)
    base = request.terms if request else current
    _check_naming(tenant, request, base, values, actor=actor)
    wanted = draft(tenant, values, actor=actor, base=base, serving=current.models)
    in_force = narrowed(current, wanted, base, keep_models)
    if wanted == base and in_force.models == current.models:
        return request
    if request and tenant.status == Status.PENDING:
        batch = Batch([wanted], actor=actor)
        edit_pending(batch, tenant, request, base, wanted, reason=reason)
        batch.save()
        return request

    tenant.revision += 1
    tenant.save(update_fields=["revision"])
    if in_force != current:
        enact(tenant, current, in_force, "tenant.changed", actor=actor, reason=reason)
    request = request or TenantRequest(tenant=tenant)
    if more_sensitive(in_force, than=current):
        request.review = f"The sensitivity rose from {current.sensitivity} to {in_force.sensitivity}."
        Salt.objects.filter(pk=tenant.salt_id or 0).update(renewal_reason=request.review)
    return _leave_waiting(request, in_force, wanted, base, actor=actor, reason=reason)


def file_as_batch(slugs: Collection[str], *, actor: Actor, title: str, source_url: str = "") -> RequestBatch | None:
    """Group the open requests of these tenants, if there are any. A later edit takes a request out again.

    The caller holds the transaction in which it has just written them. Their owners read `title` and `source_url`.
    """
    batch = RequestBatch(title=Truncator(title).chars(200), source_url=source_url, filed_by=actor.actor_name)
    batch.clean_fields()
    filed = open_requests().filter(tenant__slug__in=slugs)
    if not filed.exists():
        return None
    batch.save()
    record(actor, "batch.filed", batch, after={"requests": filed.update(batch=batch), "source_url": source_url})
    return batch


def add_pending(batch: Batch, tenant: Tenant, terms: Terms, *, reason: str, self_service: bool = False) -> None:
    """What `request_tenant` writes, and an import for each new row. The caller has checked permission and terms."""
    batch.write_terms(tenant, terms)
    batch.write_request(TenantRequest(tenant=tenant, self_service=self_service), terms, reason=reason, as_author=True)
    batch.records.append(Entry("tenant.requested", tenant, after=terms.values(), reason=reason))


def edit_pending(batch: Batch, tenant: Tenant, request: TenantRequest, old: Terms, new: Terms, *, reason: str) -> None:
    """What `change_tenant` writes for a pending tenant. The new revision voids the signatures."""
    tenant.revision += 1
    request.tenant = tenant
    batch.write_terms(tenant, new)
    batch.write_request(request, new, reason=reason, as_author=batch.actor != placing.SHARING and _widens(old, new))
    batch.records.append(Entry("request.edited", request, reason=reason, **old.changes_to(new)))


def reload(tenant: Tenant, revision: int | None) -> None:
    """Read the tenant again under the lock, and refuse to go on from a revision that is no longer its latest."""
    tenant.refresh_from_db()
    require_revision(tenant, revision)


def require_revision(tenant: Tenant, revision: int | None) -> None:
    if revision is not None and revision != tenant.revision:
        raise Conflict(
            f"{tenant} was changed after you opened it: you saw revision {revision}, and it is now at "
            f"{tenant.revision}. Nothing was saved. Load it again and look at what changed."
        )


def enact(tenant: Tenant, old: Terms, new: Terms, action: str, *, actor: Actor, reason: str) -> None:
    """Put new terms in force for an approved tenant."""
    placing.write_terms(tenant, new, actor=actor)
    follow_terms(tenant, old, new, actor=actor)
    publish(record(actor, action, tenant, reason=reason, **old.changes_to(new)), tenants=[tenant])


def follow_terms(tenant: Tenant, old: Terms, new: Terms, *, actor: Actor) -> None:
    """Bring the tenant's servers, maintainers and cache in line with terms that have just been written."""
    if Isolation.DEDICATED in (old.isolation, new.isolation):
        placing.claim_servers(tenant)
    if new.owner != old.owner:
        # Or a former owner could keep the keys through someone that they named.
        maintainers.remove_all(tenant.maintainers.all(), actor=actor, reason="The tenant has a new owner.")
    if new.group != old.group:
        placing.move_cache(tenant, leaving=old.group, joining=new.group)
    elif new.owner != old.owner or more_sensitive(new, than=old):
        placing.ask_joiners_again(new.group)


def _check_naming(
    tenant: Tenant, request: TenantRequest | None, base: Terms, values: dict[str, Any], *, actor: Actor
) -> None:
    """Naming someone lets them sign in, so it is not open to a requester whom nobody has vouched for yet."""
    new_owner = values.get("owner", base.owner).strip().lower() != base.owner
    if new_owner:
        require(actor, permissions.can_manage, tenant)
    unvouched = request and request.self_service and isinstance(actor, Person) and not permissions.can_administer(actor)
    if unvouched and (new_owner or {member.lower() for member in values.get("members", ())} - set(base.members)):
        raise ValidationError({"owner" if new_owner else "members": "You can name others once the tenant is approved."})


def _leave_waiting(
    request: TenantRequest, in_force: Terms, wanted: Terms, waited: Terms, *, actor: Actor, reason: str
) -> TenantRequest | None:
    waiting = in_force.changes_to(wanted)
    if not waiting and not request.review:
        if request.pk:
            request.close(TenantRequest.State.WITHDRAWN)
            record(actor, "request.withdrawn", request, reason=reason)
        return None
    action = "request.edited" if request.pk else "request.opened"
    batch = Batch([wanted], actor=actor)
    batch.write_request(request, wanted, reason=reason, as_author=bool(waiting) and _widens(waited, wanted))
    batch.save()
    record(actor, action, request, reason=f"{request.review} {reason}".strip(), **waiting)
    if wanted.owner != waited.owner and isinstance(actor, Person) and permissions.can_hand_over(actor, request):
        # An owner who names their successor has agreed to the transfer.
        signed = {"revision": request.tenant.revision, "digest": wanted.digest}
        request.signatures.create(capacity=Signature.Capacity.HANDOVER, person=actor, reason=reason, **signed)
        record(actor, "request.handed_over", request, after=signed, reason=reason)
    return request


def _widens(old: Terms, new: Terms) -> bool:
    """Someone who only narrows has asked for nothing, and may still confirm what others asked for."""
    return narrowed(old, new) != new
