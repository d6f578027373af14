"""Decides which person an identity is, and updates their roles and tenants from the provider's groups."""

from django.conf import settings
from django.db.models import Q

from audit.actions import optimistic_transaction, record, update
from audit.actors import System
from portal.signin.claims import Groups, Identity
from portal.signin.refusals import NotAdmitted
from tenants.actions.people import end_access, person_named, set_identity, set_provider_access
from tenants.models import Person, Role, Tenant, TenantRequest
from tenants.models.register import ENDED
from tenants.queries.people import TURNED_AWAY, UPDATED, changes_about, is_named_in_open_request

ACTOR = System("sign-in")


def admit(identity: Identity) -> tuple[Person, list[str]]:
    """The person, and what they should be told. Raises `NotAdmitted`."""
    if admitted := _admit(identity):
        return admitted
    hint = identity.groups.problem or identity.groups.remark
    raise NotAdmitted(
        f"Your groups no longer admit you to Saltern. {hint}".strip(),
        "Ask the provider's administrator to put you back in the group, or a tenant's owner to name you as a member.",
    )


@optimistic_transaction
def _admit(identity: Identity) -> tuple[Person, list[str]] | None:
    """None for someone who has left the groups that let them in: an exception would undo the end of their access."""
    groups = identity.groups
    roles = [role for role, names in settings.OIDC_ROLE_GROUPS.items() if groups.names.intersection(names)]
    tenants = _tenants_of(groups)
    in_a_group = bool(roles or tenants or groups.names.intersection(settings.OIDC_ADMITTED_GROUPS))
    person = Person.objects.filter(issuer=identity.issuer, subject=identity.subject).first()
    if person is None:
        person = _link(identity, invited_by_group=in_a_group)
    if not person.is_active:
        raise NotAdmitted(f"The account {person} is deactivated.", "A security owner can reactivate it.")
    if settings.OIDC_ADMITTED_GROUPS and not in_a_group and _depends_on_groups(person):
        _turn_away(person, groups)
        return None
    notices = _sync_profile(person, identity)
    lost = [Role(role).label.lower() for role in person.provider_roles if role not in roles + person.granted_roles]
    left = person.memberships.filter(from_provider=True).exclude(tenant__in=tenants).exclude(tenant__status__in=ENDED)
    if groups.problem:
        notices.append(f"Your groups give you no role or tenant in this session. {groups.problem}")
    elif lost or left.exists():
        what = " or ".join(f"the {role} role" for role in lost) or "every tenant that they did"
        notices.append(f"Your groups no longer give you {what}. {groups.remark}".strip())
    reason = "The provider's groups could not be read." if groups.problem else "The provider's groups changed."
    set_provider_access(person, actor=ACTOR, roles=roles, tenants=tenants, reason=reason)
    if groups.remark and not notices and not person.roles and not person.tenant_slugs:
        notices.append(f"You have no role or tenant yet. {groups.remark}")
    return person, notices


def _depends_on_groups(person: Person) -> bool:
    """A group entered them, and nobody has since given them a role or named them. Asking for a tenant is not that."""
    if person.granted_roles or not changes_about(person).filter(action="person.added", actor=ACTOR.actor_name).exists():
        return False
    own_idea = TenantRequest.objects.filter(self_service=True, authors=person).values("tenant")
    named = Q(memberships__person=person, memberships__from_provider=False) | Q(maintainers__person=person)
    given = Q(owner=person) & ~Q(pk__in=own_idea)
    offered = person.requests_to_approve.filter(state=TenantRequest.State.OPEN).exclude(tenant__owner=person)
    return not (offered.exists() or Tenant.objects.exclude(status__in=ENDED).filter(named | given).exists())


def _turn_away(person: Person, groups: Groups) -> None:
    """Groups that could not be read may be a passing fault, which should not cost someone their tokens."""
    latest = changes_about(person).filter(action=TURNED_AWAY).first()
    if groups.problem:
        set_provider_access(person, actor=ACTOR, reason="The provider's groups could not be read.")
    elif latest is None or (person.last_login and latest.at < person.last_login):
        reason = "The provider's groups no longer admit them."
        record(ACTOR, TURNED_AWAY, person, reason=reason)
        end_access(person, actor=ACTOR, reason=reason)


def _link(identity: Identity, *, invited_by_group: bool) -> Person:
    """A first sign-in. It is the only time that an address decides who someone is."""
    if not identity.address:
        raise NotAdmitted(
            "The provider sent no verified e-mail address for you.",
            "Verify your address there, and sign in again. If the provider never marks addresses as verified, "
            "Saltern's administrator can name a claim to trust in SALTERN_OIDC_TRUSTED_EMAIL_CLAIM.",
        )
    if not invited_by_group and not Person.objects.filter(email=identity.address).exists():
        # Adding everyone whom the provider knows would let outsiders fill the register and its history.
        advice = "Ask a security owner to add you, or a tenant's owner to name you as a member."
        hint = identity.groups.problem or identity.groups.remark
        raise NotAdmitted(f"{identity.address} has not been given access to Saltern. {hint}".strip(), advice)
    person = person_named(identity.address, actor=ACTOR)
    if person.is_automation:
        raise NotAdmitted(f"{person} is an automation account, which cannot sign in.", "Use an account of your own.")
    if person.subject:
        raise NotAdmitted(
            f"{person} is linked to another account at the provider.",
            "Ask a security owner to open that person's page. If it is you, they can unlink it. "
            "If the address has passed to you from someone else, they can deactivate that person and release it.",
        )
    record(ACTOR, "person.linked", person, **set_identity(person, identity.issuer, identity.subject))
    return person


def _sync_profile(person: Person, identity: Identity) -> list[str]:
    """Copy a changed name and address. Two people are never merged, and an address never changes hands this way."""
    address, obstacle = identity.address or person.email, ""
    if address != person.email:
        if Person.objects.filter(email=address).exists():
            obstacle = "it is listed for someone else. A security owner can deactivate that entry and release it"
        elif is_named_in_open_request(person):
            obstacle = "an open request names you by the old one. It will change at a sign-in after that is closed"
    if changed := update(person, email=person.email if obstacle else address, name=identity.name or person.name):
        record(ACTOR, UPDATED, person, reason="As the provider reports it.", **changed)
    return [f"Your new address, {address}, is not in use here yet, because {obstacle}."] if obstacle else []


def _tenants_of(groups: Groups) -> list[Tenant]:
    slugs = {slug for slug, group in settings.OIDC_TENANT_GROUPS if group in groups.names}
    if prefix := settings.OIDC_TENANT_GROUP_PREFIX:
        slugs |= {name.removeprefix(prefix) for name in groups.names if name.startswith(prefix) and name.isprintable()}
    return list(Tenant.objects.filter(slug__in=slugs).exclude(status__in=ENDED))
