"""Each docstring is the message that a refused person reads."""

from evidence.models import Pack
from tenants.models import Person, Tenant
from tenants.permissions import can_administer, owns


def can_state(person: Person) -> bool:
    """Only an operator or a security owner can sign a statement, in person and not through an automation account."""
    return can_administer(person) and not person.is_automation


def can_request_any(person: Person) -> bool:
    """Only operators, security owners, auditors and the owners of tenants can ask for an evidence pack."""
    return person.sees_all or (person.is_active and person.owned_tenants.exists())


def can_request(person: Person, tenant: Tenant | None) -> bool:
    """An owner can ask for a pack of their own tenant. Any other takes an operator, a security owner or an auditor."""
    return person.sees_all or (tenant is not None and owns(person, tenant))


def can_remove(person: Person, pack: Pack) -> bool:
    """Only whoever asked for a pack, an operator or a security owner can remove it."""
    return pack.requested_by_id == person.pk or can_administer(person)
