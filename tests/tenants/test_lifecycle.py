from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from audit.chain import verify_chain
from audit.errors import Conflict
from tenants.actions import keys, lifecycle, policy, signing
from tenants.actions.requests import change_tenant
from tenants.models import Key, Salt, Tenant
from tenants.rollout.models import Replica


def test_an_owner_can_end_their_own_suspension_but_not_a_security_owners(cast):
    tenant = cast.tenant()
    lifecycle.suspend_tenant(tenant, actor=cast.owner, reason="Holiday")
    assert cast.config().tenants[0].state == "suspended"
    lifecycle.resume_tenant(tenant, actor=cast.owner, reason="Back")
    assert cast.config().tenants[0].state == "serving"
    lifecycle.suspend_tenant(tenant, actor=cast.owner, reason="Getting there first")
    lifecycle.suspend_tenant(tenant, actor=cast.security, reason="Abuse")
    with pytest.raises(PermissionDenied):
        lifecycle.resume_tenant(tenant, actor=cast.owner, reason="Please")


def test_offboarding_is_incomplete_until_the_last_replica_confirms_or_expires(cast):
    tenant = cast.tenant()
    keys.issue_key(tenant, actor=cast.owner, name="one")
    cast.report("cut-off")
    lifecycle.offboard_tenant(tenant, actor=cast.operator, reason="Done")
    Salt.objects.update(destroyed_at=timezone.now())
    cast.report("near")
    assert (cast.config().tenants, Key.objects.get().state) == ([], "revoked")
    browser = cast.browser(cast.owner)
    assert "Waiting for cut-off to confirm the removal" in browser.get("/tenants/alpha/").text
    Replica.objects.filter(name="cut-off").update(last_seen=timezone.now() - timedelta(hours=25))
    assert "Offboarding is complete" in browser.get("/tenants/alpha/").text


def test_an_offboarded_tenant_stays_offboarded(cast):
    tenant = cast.tenant()
    lifecycle.offboard_tenant(tenant, actor=cast.operator, reason="Done")
    for attempt in (lifecycle.resume_tenant, lifecycle.suspend_tenant, lifecycle.offboard_tenant, change_tenant):
        with pytest.raises(Conflict, match="offboarded"):
            attempt(tenant, actor=cast.operator, reason="Again")


def test_offboarding_on_the_page_needs_the_slug_typed(cast):
    cast.tenant()
    page = cast.browser(cast.owner).post("/tenants/alpha/offboard/", {"reason": "Done", "confirmation": "alfa"})
    assert (list(page.context["form"].errors), Tenant.objects.get().status) == (["confirmation"], "live")


MOVES = {
    "sign": lambda cast, tenant: cast.sign(tenant) if tenant.requests.filter(state="open") else None,
    "reject": lambda cast, tenant: signing.reject(tenant, actor=cast.security, reason="x"),
    "join": lambda cast, tenant: change_tenant(tenant, actor=cast.operator, group="team", reason="x"),
    "leave": lambda cast, tenant: change_tenant(tenant, actor=cast.owner, cache_scope="tenant", reason="x"),
    "rise": lambda cast, tenant: change_tenant(tenant, actor=cast.owner, sensitivity="confidential", reason="x"),
    "key": lambda cast, tenant: keys.issue_key(tenant, actor=cast.owner, name="k"),
    "suspend": lambda cast, tenant: lifecycle.suspend_tenant(tenant, actor=cast.operator, reason="x"),
    "resume": lambda cast, tenant: lifecycle.resume_tenant(tenant, actor=cast.operator, reason="x"),
    "offboard": lambda cast, tenant: lifecycle.offboard_tenant(tenant, actor=cast.operator, reason="x"),
}


@pytest.fixture
def three(cast):
    policy.create_group(actor=cast.operator, name="team")
    return [cast.tenant("a", group="team").pk, cast.tenant("b").pk, cast.request("c", group="team").pk]


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from([*MOVES, "sign", "join"]), st.integers(0, 2)), min_size=6, max_size=12))
def test_after_any_history_salts_are_shared_exactly_within_a_group(cast, three, moves):
    with transaction.atomic():
        for name, index in moves:
            try:
                MOVES[name](cast, Tenant.objects.get(pk=three[index]))
            except ValidationError:
                continue
            approved = [tenant for tenant in Tenant.objects.select_related("salt") if tenant.is_approved]
            for one in approved:
                assert one.salt.retired_at is None
                assert not (one.group_id and one.sensitivity == "confidential")
                for other in approved:
                    together = one == other or (one.group_id is not None and one.group_id == other.group_id)
                    assert (one.salt_id == other.salt_id) == together
            assert Salt.objects.filter(retired_at=None).count() == len({tenant.salt_id for tenant in approved})
            published = {tenant.slug: (tenant.scope, tenant.salt.path or "") for tenant in cast.config().tenants}
            assert published == {tenant.slug: (tenant.cache_scope, tenant.salt.path) for tenant in approved}
        assert verify_chain().ok
        transaction.set_rollback(True)


@pytest.mark.parametrize("tab", ["", "keys/", "rotations/", "traffic/", "isolation/"])
def test_every_tab_offers_a_tenants_actions_to_those_who_may_take_them(cast, tab):
    cast.tenant()
    pages = [cast.browser(person).get(f"/tenants/alpha/{tab}") for person in (cast.owner, cast.auditor)]
    assert [(page.status_code, "/tenants/alpha/offboard/" in page.text) for page in pages] == [
        (200, True),
        (200, False),
    ]
