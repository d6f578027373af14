"""The isolation policy, and the ways in which a tenant's terms can break it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Prefetch, Q, QuerySet

from tenants.models import (
    Isolation,
    Person,
    SelfServicePolicy,
    Sensitivity,
    SensitivityRule,
    ServedModel,
    SharingGroup,
    Tenant,
)
from tenants.models.register import APPROVED
from tenants.queries.register import models_for, sharing_with
from tenants.terms import Terms, public_name


@dataclass(frozen=True)
class Violation:
    field: str
    reason: str
    #: For those who may not learn of other tenants, when `reason` names one.
    discreet_reason: str = ""

    def message_for(self, viewer: object) -> str:
        discreet = isinstance(viewer, Person) and not viewer.sees_all
        return self.discreet_reason if discreet and self.discreet_reason else self.reason


def rules() -> dict[str, SensitivityRule]:
    defaults = [
        SensitivityRule(Sensitivity.PUBLIC),
        SensitivityRule(Sensitivity.INTERNAL),
        SensitivityRule(Sensitivity.CONFIDENTIAL, may_share=False),
        SensitivityRule(Sensitivity.REGULATED, needs_dedicated=True, may_share=False),
    ]
    return {str(rule.sensitivity): rule for rule in (*defaults, *SensitivityRule.objects.all())}


def self_service() -> SelfServicePolicy:
    return SelfServicePolicy.objects.first() or SelfServicePolicy(rpm=60, tpm=200_000, concurrency=8)


def unknown_slugs(slugs: Iterable[str]) -> set[str]:
    """A never-share list may name a tenant before it exists, but such an entry is more often a typing mistake."""
    named = set(slugs)
    return named - set(Tenant.objects.filter(slug__in=named).values_list("slug", flat=True))


def groups_with_members() -> QuerySet[SharingGroup]:
    members = Prefetch("tenants", Tenant.objects.filter(status__in=APPROVED), to_attr="members")
    return SharingGroup.objects.prefetch_related(members)


def models_named(references: tuple[str, ...]) -> list[ServedModel]:
    names = [public_name(reference) for reference in references]
    candidates = ServedModel.objects.filter(name__in=names).select_related("server__dedicated_to")
    return [model for model in candidates if model.reference in references]


class PolicyFacts:
    """What terms are checked against. Each part is read once, so many tenants take no more queries than one."""

    def __init__(self) -> None:
        self._members: dict[str, dict[str, Tenant]] = {}
        self._choosable: dict[object, list[ServedModel]] = {}

    @cached_property
    def rules(self) -> dict[str, SensitivityRule]:
        return rules()

    @cached_property
    def unfit_owners(self) -> set[str]:
        return set(Person.objects.filter(Q(is_active=False) | Q(is_automation=True)).values_list("email", flat=True))

    @cached_property
    def groups(self) -> dict[str, int]:
        return dict(SharingGroup.objects.values_list("name", "pk"))

    @cached_property
    def models(self) -> dict[str, ServedModel]:
        return {model.reference: model for model in ServedModel.objects.select_related("server__dedicated_to")}

    def models_for(self, actor: object) -> list[ServedModel]:
        """Those that the actor can put on an allowlist."""
        if actor not in self._choosable:
            every = (model for model in self.models.values() if not model.server.retired_at)
            self._choosable[actor] = list(models_for(actor) if isinstance(actor, Person) else every)
        return self._choosable[actor]

    def members(self, group: str) -> dict[str, Tenant]:
        """The tenants that use the group's cache, by slug."""
        if group not in self._members:
            self._members[group] = {member.slug: member for member in sharing_with(Tenant(), group)}
        return self._members[group]


def violations(tenant: Tenant, terms: Terms, facts: PolicyFacts | None = None) -> list[Violation]:
    """Every way in which these terms break the policy or conflict with another tenant's."""
    facts = facts or PolicyFacts()
    policy = facts.rules
    found = []
    if policy[terms.sensitivity].needs_dedicated and terms.isolation != Isolation.DEDICATED:
        reason = f"The policy puts {terms.sensitivity} tenants on a dedicated server."
        found.append(Violation("isolation", f"{reason} An operator registers one under Servers."))
    if terms.owner in facts.unfit_owners:
        found.append(Violation("owner", f"{terms.owner} is deactivated or not a person. Name another owner."))
    for reference in terms.models:
        if model := facts.models.get(reference):
            found += _placement_violations(tenant, terms, model)
    if terms.group:
        found += _sharing_violations(tenant, terms, facts)
    return found


def _placement_violations(tenant: Tenant, terms: Terms, model: ServedModel) -> list[Violation]:
    server = model.server
    if server.retired_at:
        return [Violation("models", f"{model.name} is on the retired server {server}.")]
    if model.retired_at:
        return [Violation("models", f"{model} is retired.")]
    if server.isolation != terms.isolation:
        reason = f"{model.name} is on the {server.isolation} server {server}, but the tenant is {terms.isolation}."
        return [Violation("models", reason)]
    if server.dedicated_to and server.dedicated_to != tenant:
        return [Violation("models", f"{server} is dedicated to {server.dedicated_to}.", f"{server} is not available.")]
    return []


def _sharing_violations(tenant: Tenant, terms: Terms, facts: PolicyFacts) -> list[Violation]:
    found, policy = [], facts.rules
    if not policy[terms.sensitivity].may_share:
        reason = f"The policy does not let {terms.sensitivity} tenants share a cache. Choose another cache scope."
        found.append(Violation("cache_scope", reason))
    if terms.isolation == Isolation.DEDICATED:
        found.append(Violation("cache_scope", "A tenant on a dedicated server has nobody to share a cache with."))
    discreet = "A member of the group may not share a cache with this tenant. Ask a security owner."
    for other in facts.members(terms.group).values():
        if other.slug == tenant.slug:
            continue
        if other.slug in terms.never_share:
            found.append(
                Violation("group", f"{other} is in the group, and on this tenant's never-share list.", discreet)
            )
        if tenant.slug in other.never_share:
            found.append(
                Violation("group", f"{other} is in the group, and must never share with this tenant.", discreet)
            )
        if not policy[other.sensitivity].may_share:
            found.append(Violation("group", f"{other} is in the group, and is too sensitive to share.", discreet))
    return found
