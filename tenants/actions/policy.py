"""The isolation policy and the sharing groups."""

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from audit.actions import audited_action, record
from audit.actors import Actor
from tenants.models import Isolation, SharingGroup, Tenant
from tenants.models.register import APPROVED
from tenants.permissions import can_administer, can_secure
from tenants.queries.policy import rules


@audited_action(can_secure)
def change_rule(sensitivity: str, *, actor: Actor, reason: str, needs_dedicated: bool, may_share: bool) -> None:
    """A rule that an approved tenant would break is refused: that tenant must be moved first."""
    rule = rules()[sensitivity]
    before = {"needs_dedicated": rule.needs_dedicated, "may_share": rule.may_share}
    after = {"needs_dedicated": needs_dedicated, "may_share": may_share}
    if before == after:
        return
    affected = Tenant.objects.filter(sensitivity=sensitivity, status__in=APPROVED)
    if needs_dedicated and not rule.needs_dedicated:
        _refuse_for(affected.filter(isolation=Isolation.SHARED), "needs_dedicated", "Move them to dedicated servers")
    if rule.may_share and not may_share:
        _refuse_for(affected.exclude(group=None), "may_share", "Take them out of their sharing groups")
    rule.needs_dedicated, rule.may_share = needs_dedicated, may_share
    rule.save()
    record(actor, "policy.changed", rule, before=before, after=after, reason=reason)


@audited_action(can_administer)
def create_group(*, actor: Actor, name: str, purpose: str = "") -> SharingGroup:
    """An empty group shares nothing. Tenants join by a request, which the owners of all members sign."""
    group = SharingGroup(name=name, purpose=purpose)
    group.full_clean()
    group.save()
    record(actor, "group.created", group, after={"purpose": purpose})
    return group


def _refuse_for(tenants: QuerySet[Tenant], field: str, remedy: str) -> None:
    if slugs := list(tenants.values_list("slug", flat=True)[:11]):
        names = ", ".join(slugs[:10]) + (" and more" if len(slugs) > 10 else "")
        raise ValidationError({field: f"These tenants would break the rule: {names}. {remedy} first."})
