from portal.recovery.actions import reconcile
from portal.recovery.queries import current_plan
from tenants.actions.maintainers import name_maintainer, remove_maintainer


def test_what_was_taken_from_maintainers_stays_taken_and_a_new_one_is_listed(cast, losing):
    tenant, by = cast.tenant(), {"actor": cast.owner, "reason": "The team changed"}
    removed = name_maintainer(tenant, email=cast.member.email, **by)
    name_maintainer(tenant, email=cast.outsider.email, may_approve=True, **by)
    with losing():
        remove_maintainer(removed, **by)
        name_maintainer(tenant, email=cast.outsider.email, **by)
        name_maintainer(tenant, email=cast.auditor.email, **by)
    assert [loss.subject for loss in current_plan().losses if "name them again" in loss.remedy] == [cast.auditor.email]
    reconcile(actor=cast.security, reason="Restored")
    assert [(row.person, row.may_approve) for row in tenant.maintainers.all()] == [(cast.outsider, False)]
