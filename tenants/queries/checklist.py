"""A tenant's set-up steps and its offboarding steps. Each is computed from present state, never ticked by hand."""

from dataclasses import dataclass

from django.db.models import Q
from django.utils import timezone

from tenants.models import Salt, Status, Tenant
from tenants.models.credentials import usable
from tenants.queries import approvals
from tenants.queries.duties import vacant_duties
from tenants.queries.policy import violations
from tenants.queries.register import terms_of
from tenants.rollout.queries import Fleet, Rollout

KEYS = "Keys and limits"


@dataclass(frozen=True)
class Step:
    name: str
    done: bool
    #: What was done, or else what blocks it.
    detail: str
    blocks: bool = True


def checklist(tenant: Tenant, viewer: object, fleet: Fleet) -> list[Step]:
    if tenant.status == Status.REJECTED:
        return []
    if tenant.status == Status.OFFBOARDED:
        return _offboarding(tenant, fleet)
    return [
        _inventory(tenant),
        _isolation(tenant, viewer),
        _proxy(tenant, fleet),
        _salt(tenant, fleet),
        _keys(tenant),
        _endpoints(tenant),
        _verification(tenant),
    ]


def blocker(steps: list[Step]) -> Step | None:
    return next((step for step in steps if step.blocks and not step.done), None)


def is_finished(tenant: Tenant, steps: list[Step]) -> bool:
    """Nothing on the list needs a look. Issuing a key is the owner's business, and a live tenant may have none."""
    return tenant.status == Status.LIVE and all(step.done or step.name == KEYS for step in steps)


def _inventory(tenant: Tenant) -> Step:
    if not tenant.owner.is_active:
        return Step("Inventory", False, "The owner has left. Transfer the tenant to a new owner.")
    if vacant := vacant_duties():
        names = ", ".join(kind.label.lower() for kind in vacant)
        return Step("Inventory", False, f"A security owner must name someone for these duties: {names}.")
    return Step("Inventory", True, "Owner, sensitivity and duties are on record.")


def _isolation(tenant: Tenant, viewer: object) -> Step:
    name = "Isolation model"
    if found := violations(tenant, terms_of(tenant)):
        return Step(name, False, found[0].message_for(viewer))
    request = approvals.open_request(tenant)
    if request and request.kind != "change":
        unsigned = dict.fromkeys(line.capacity.label.lower() for line in approvals.lines(request) if not line.signature)
        return Step(name, False, f"Waiting for: {', '.join(unsigned)}.")
    return Step(name, True, f"{tenant.get_isolation_display()}, approved and confirmed.")


def _proxy(tenant: Tenant, fleet: Fleet) -> Step:
    if not tenant.is_approved:
        return Step("Proxy", False, "Gateways get the tenant once it is approved.")
    return _confirmation("Proxy", fleet.rollout(tenant.config_version), f"config version {tenant.config_version}")


def _salt(tenant: Tenant, fleet: Fleet) -> Step:
    if tenant.salt is None:
        return Step("Salt", False, "Created once the tenant is approved.")
    if not tenant.salt.path:
        return Step("Salt", False, "The worker has not stored it in Vault yet.")
    return _confirmation("Salt", fleet.rollout(tenant.config_version, tenant.salt.path), "the salt")


def _keys(tenant: Tenant) -> Step:
    count = tenant.keys.filter(usable(), probe=False).count()
    limited = any(limit is not None for limit in (tenant.rpm, tenant.tpm, tenant.concurrency, tenant.budget))
    keys = f"{count} working key{'s' if count > 1 else ''}" if count else "The owner has issued no key"
    return Step(KEYS, count > 0, f"{keys}; {'limits are set' if limited else 'no limits'}.", blocks=False)


def _endpoints(tenant: Tenant) -> Step:
    name, models = "Restricted endpoints", tenant.allowlist.all()
    if not models:
        return Step(name, True, "The allowlist is empty, so every route is refused.")
    if closed := [model.name for model in models if not model.open_routes]:
        return Step(name, False, f"No route has been cleared for {', '.join(closed)}.", blocks=False)
    return Step(name, True, "Only cleared routes are open.")


def _verification(tenant: Tenant) -> Step:
    if tenant.live_at:
        passed = f"Passed before going live on {timezone.localdate(tenant.live_at)}."
        return Step("Verification", not tenant.verification_note, tenant.verification_note or passed)
    if tenant.cleared_at:
        return Step("Verification", False, "Cleared. It is live once every gateway has confirmed.")
    return Step("Verification", False, tenant.verification_note or "Starts once every gateway has the salt.")


def _offboarding(tenant: Tenant, fleet: Fleet) -> list[Step]:
    # It has had more than one salt if it joined or left a group.
    kept = Salt.objects.filter(Q(pk=tenant.salt_id) | Q(rotations__tenants=tenant), destroyed_at=None)
    destroyed = tenant.salt is not None and not kept.exists()
    rollout = fleet.rollout(tenant.config_version)
    gateways = _confirmation("Gateways", rollout, "the removal")
    if not rollout.replicas:
        gateways = Step("Gateways", True, "No gateway still holds a config.")
    return [
        Step("Keys", not tenant.keys.filter(usable()).exists(), "All are revoked."),
        Step(
            "Salt", destroyed, "Destroyed in Vault." if destroyed else "The worker has not destroyed it in Vault yet."
        ),
        gateways,
    ]


def _confirmation(name: str, rollout: Rollout, subject: str) -> Step:
    if not rollout.replicas:
        return Step(name, False, "No gateway has reported. An operator must connect one.")
    if rollout.waiting_for:
        waiting = ", ".join(replica.name for replica in rollout.waiting_for)
        return Step(name, False, f"Waiting for {waiting} to confirm {subject}.")
    return Step(name, True, f"{rollout.replicas} of {rollout.replicas} replicas confirmed {subject}.")
