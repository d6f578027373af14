"""Who may do what in the register. Each docstring is the message that a refused person reads."""

from tenants.models import Maintainer, ModelReplacement, Person, Tenant, TenantRequest
from tenants.models.register import OfTenant
from tenants.queries.people import security_owners, tied_by_appointment


def owns(person: Person, tenant: Tenant) -> bool:
    return person.is_active and tenant.owner_id == person.pk


def maintains(person: Person, tenant: Tenant) -> bool:
    return person.is_active and tenant.is_maintained_by(person.pk)


def stands_in(person: Person, request: TenantRequest) -> bool:
    """Whether they approve in the owner's place. Transfers, sharing and reviews are for the owner alone."""
    ordinary = request.kind == "change" and not request.is_transfer and request.joining_id is None
    return ordinary and any(one.person_id == person.pk and one.may_approve for one in request.tenant.maintainers.all())


def can_operate(person: Person) -> bool:
    """Only an operator can do this."""
    return person.is_operator


def can_secure(person: Person) -> bool:
    """Only a security owner can do this."""
    return person.is_security


def can_administer(person: Person) -> bool:
    """Only an operator or a security owner can do this."""
    return person.is_operator or person.is_security


def can_manage(person: Person, tenant: Tenant) -> bool:
    """Only the tenant's owner, an operator or a security owner can do this."""
    return owns(person, tenant) or can_administer(person)


def can_maintain(person: Person, tenant: Tenant) -> bool:
    """Only the tenant's owner or maintainers, an operator or a security owner can do this."""
    return can_manage(person, tenant) or maintains(person, tenant)


def can_name_maintainers(person: Person, tenant: Tenant) -> bool:
    """Only the tenant's owner can name its maintainers, because they get its keys."""
    return owns(person, tenant)


def can_remove_maintainer(person: Person, maintainer: Maintainer) -> bool:
    """Only the tenant's owner, an operator, a security owner or the maintainer can do this."""
    return can_manage(person, maintainer.tenant) or maintainer.person_id == person.pk


def can_resume(person: Person, tenant: Tenant) -> bool:
    """Only an operator or a security owner can resume a tenant, unless its owner was the one who suspended it."""
    return can_administer(person) or (owns(person, tenant) and tenant.suspended_by_owner)


def can_issue_keys(person: Person, tenant: Tenant) -> bool:
    """Only the tenant's owner or maintainers can issue its keys, because a key reaches the tenant's cache."""
    return owns(person, tenant) or maintains(person, tenant)


def can_replace_key(person: Person, key: OfTenant) -> bool:
    """Only the tenant's owner or maintainers can replace its keys, because a key reaches the tenant's cache."""
    return can_issue_keys(person, key.tenant)


def can_revoke_key(person: Person, key: OfTenant) -> bool:
    """Only the tenant's owner or maintainers, an operator or a security owner can revoke a key."""
    return can_maintain(person, key.tenant)


def can_approve(person: Person, request: TenantRequest) -> bool:
    """Only the owner that the request names can approve it, or for an ordinary change a maintainer in their place."""
    entitled = request.approver_id == person.pk or stands_in(person, request)
    return person.is_active and not person.is_automation and entitled


def can_confirm(person: Person, request: TenantRequest) -> bool:
    """The isolation model must be confirmed by a security owner who neither wrote the request nor owns the tenant."""
    # Whoever makes an automation account could sign through it, so it is no second person.
    involved = person.pk in (request.approver_id, request.tenant.owner_id) or person in request.authors.all()
    return person.is_security and not person.is_automation and not involved and not stands_in(person, request)


def can_confirm_replacement(person: Person, replacement: ModelReplacement) -> bool:
    """A security owner must confirm this who did not ask, did not appoint the asker, and was not appointed by them."""
    authors = list(replacement.authors.all())
    if not person.is_security or person.is_automation or person in authors:
        return False
    # No tenant's owner signs this, so a security owner and a second account that they made would be enough.
    # The rule gives way where it would leave nobody to confirm.
    tied = tied_by_appointment(authors)
    others = security_owners().exclude(last_login=None).exclude(pk__in=[*tied, *(author.pk for author in authors)])
    return person.pk not in tied or not others.exists()


def can_hand_over(person: Person, request: TenantRequest) -> bool:
    """Only the tenant's present owner can agree to its transfer."""
    return request.is_transfer and owns(person, request.tenant)


def can_agree_to_share(person: Person, partner: Tenant) -> bool:
    """Only a tenant's owner can decide who shares its cache."""
    return owns(person, partner)


def can_reject(person: Person, request: TenantRequest) -> bool:
    """Only the tenant's owner or a security owner can reject a request."""
    return person.is_security or can_approve(person, request) or owns(person, request.tenant)


def can_withdraw(person: Person, request: TenantRequest) -> bool:
    """Only an operator, or whoever wrote the request, can withdraw it."""
    return person.is_operator or person in request.authors.all()
