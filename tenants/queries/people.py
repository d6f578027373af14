"""People as a viewer may see them. Owners and members see no list: it would name the owners of other tenants."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Q, QuerySet
from django.shortcuts import get_object_or_404

from audit.actors import can_see_all, require
from audit.models import BY_PEOPLE, ChangeRecord
from tenants.models import ApiToken, Key, Person, Role, Tenant, TenantRequest
from tenants.models.credentials import usable
from tenants.models.register import ENDED

#: By the word that pages and the API show. Each person matches exactly one.
STATES = {
    "active": Q(is_active=True) & (Q(is_automation=True) | Q(last_login__isnull=False)),
    "not_signed_in": Q(is_active=True, is_automation=False, last_login=None),
    "deactivated": Q(is_active=False),
}

#: Actions that `portal.signin` records about a person.
RECOVERY_ISSUED, RECOVERY_USED = "recovery.issued", "recovery.used"
UPDATED, TURNED_AWAY = "person.updated", "person.turned_away"


@dataclass(frozen=True)
class Tie:
    """What a person is to one tenant."""

    tenant: Tenant
    capacity: str
    given_by: str


def people_for(viewer: Person) -> QuerySet[Person]:
    require(viewer, can_see_all)
    return Person.objects.prefetch_related("duties")


def person_for(viewer: Person, pk: int) -> Person:
    return get_object_or_404(people_for(viewer), pk=pk)


def holding(role: str, through: str = "") -> Q:
    """Matches people with the role, optionally through a relation such as `person__`."""
    return Q(**{f"{through}granted_roles__contains": [role]}) | Q(**{f"{through}provider_roles__contains": [role]})


def security_owners() -> QuerySet[Person]:
    """The active people, not programs, who hold the role."""
    return Person.objects.filter(holding(Role.SECURITY), is_active=True, is_automation=False)


def state_of(person: Person) -> str:
    if not person.is_active:
        return "deactivated"
    return "active" if person.is_automation or person.last_login else "not_signed_in"


def ties_of(person: Person, most: int) -> list[Tie]:
    """The tenants that they own, maintain or belong to: at most `most` of each, and none that has ended."""
    owned = person.owned_tenants.exclude(status__in=ENDED)[:most]
    joined = person.memberships.exclude(tenant__status__in=ENDED).select_related("tenant").order_by("tenant__slug")
    kept = person.maintainerships.exclude(tenant__status__in=ENDED).select_related("tenant").order_by("tenant__slug")
    return [
        *(Tie(tenant, "owner", "register") for tenant in owned),
        *(Tie(row.tenant, "maintainer", "register") for row in kept[:most]),
        *(Tie(row.tenant, "member", "provider" if row.from_provider else "register") for row in joined[:most]),
    ]


def keys_seen_by(person: Person) -> QuerySet[Key]:
    """Working keys whose secret was shown to this person."""
    return person.keys.filter(usable(), probe=False, replaced_at=None).select_related("tenant")


def automation_tokens_seen_by(person: Person) -> QuerySet[ApiToken]:
    """Working tokens that this person issued to programs. Deactivating the person does not stop them."""
    return person.issued_tokens.filter(usable()).select_related("owner")


def changes_about(person: Person) -> QuerySet[ChangeRecord]:
    """Naming the actions lets PostgreSQL use their index instead of reading the whole history."""
    kinds = "added linked unlinked roles_changed deactivated reactivated address_released signatures_voided"
    actions = ["automation.added", RECOVERY_ISSUED, RECOVERY_USED, UPDATED, TURNED_AWAY]
    actions += [f"person.{kind}" for kind in kinds.split()]
    return ChangeRecord.objects.filter(action__in=actions, subject_id=str(person.pk))


def tied_by_appointment(people: Collection[Person]) -> set[int]:
    """The ids of those who made one of these people an operator or security owner, or were made one by them.

    What an automation account does counts as done by everyone who has issued it a token.
    """
    ids, staff = {person.pk for person in people}, {Role.OPERATOR, Role.SECURITY}
    granting = ChangeRecord.objects.filter(
        BY_PEOPLE, action__in=["person.added", "person.roles_changed"], after__has_key="granted_roles"
    )
    grants = list(granting.values_list("actor", "subject_id", "before", "after"))
    behind, actors = defaultdict(set), {actor for actor, *_ in grants}
    for email, pk in Person.objects.filter(email__in=actors).values_list("email", "pk"):
        behind[email].add(pk)
    tokens = ApiToken.objects.filter(owner__email__in=actors, issued_by__isnull=False)
    for email, pk in tokens.values_list("owner__email", "issued_by"):
        behind[email].add(pk)
    # A record names its actor by the address that they had then.
    renamed = ChangeRecord.objects.filter(action=UPDATED, before__email__in=list(actors))
    for before, subject in renamed.values_list("before", "subject_id"):
        behind[before["email"]].add(int(subject))
    tied = set()
    for actor, subject, before, after in grants:
        if staff.isdisjoint(before.get("granted_roles", ())) and staff.intersection(after["granted_roles"]):
            if int(subject) in ids:
                tied |= behind[actor]
            if behind[actor] & ids:
                tied.add(int(subject))
    return tied


def is_named_in_open_request(person: Person) -> bool:
    """A request names people by address, so the address must keep its meaning until the request is closed."""
    named = Q(content__owner=person.email) | Q(content__members__contains=[person.email])
    return TenantRequest.objects.filter(named, state=TenantRequest.State.OPEN).exists()
