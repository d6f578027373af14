import pytest
from django.core.exceptions import ValidationError

from audit.errors import Conflict
from tenants.actions import lifecycle, policy, signing
from tenants.actions.requests import change_tenant
from tenants.models import Salt, Tenant
from tenants.queries import approvals


@pytest.fixture
def first(cast):
    """The first member of the group `team`."""
    policy.create_group(actor=cast.operator, name="team")
    return cast.tenant("first", group="team", owner=cast.outsider.email, never_share=["rival"])


def salts():
    return dict(Tenant.objects.values_list("slug", "salt"))


def test_joining_takes_the_agreement_of_every_members_owner(cast, first):
    joiner = cast.request(group="team")
    signing.approve(joiner, actor=cast.owner, reason="Yes")
    signing.confirm_isolation(joiner, actor=cast.security, reason="Yes")
    assert Tenant.objects.get(slug="alpha").status == "pending"
    signing.agree_to_share(approvals.open_request(joiner), first, actor=cast.outsider, reason="Yes")
    assert Tenant.objects.get(slug="alpha").status == "provisioning"


def test_a_newcomer_never_gets_the_salt_that_the_group_had(cast, first):
    before = salts()["first"]
    cast.approved(group="team")
    assert salts()["alpha"] == salts()["first"] != before
    assert Salt.objects.get(pk=before).retired_at
    assert [tenant.salt.path for tenant in cast.config().tenants] == [None, None]


@pytest.mark.parametrize("how", ["change", "offboard"])
def test_when_one_of_two_leaves_both_sides_get_new_salts(cast, first, how):
    leaver = cast.tenant(group="team")
    shared = salts()["first"]
    if how == "change":
        change_tenant(leaver, actor=cast.owner, cache_scope="tenant", reason="On our own")
        assert salts()["alpha"] not in {shared, salts()["first"]}
    else:
        lifecycle.offboard_tenant(leaver, actor=cast.owner, reason="Done")
    assert salts()["first"] != shared
    assert Salt.objects.get(pk=shared).retired_at
    assert {tenant.salt.path for tenant in cast.config().tenants} == {None}


def test_a_partner_can_decline(cast, first):
    tenant = cast.tenant()
    request = change_tenant(tenant, actor=cast.operator, group="team", reason="Share")
    signing.decline_to_share(request, first, actor=cast.outsider, reason="No")
    assert (approvals.open_request(tenant), Tenant.objects.get(slug="alpha").group) == (None, None)


def test_never_share_holds_in_both_directions_and_across_the_whole_group(cast, first):
    cast.tenant("second", group="team")
    with pytest.raises(ValidationError, match="first is in the group, and must never share"):
        cast.request("rival", group="team")
    with pytest.raises(ValidationError, match="second is in the group, and on this tenant's never-share list"):
        cast.request("third", group="team", never_share=["second"])


def test_a_conflict_that_arises_while_a_request_waits_stops_its_signing(cast, first):
    joiner = cast.request(group="team")
    change_tenant(first, actor=cast.security, never_share=["alpha"], reason="They compete")
    with pytest.raises(Conflict, match="Ask a security owner") as refusal:
        signing.approve(joiner, actor=cast.owner, reason="Yes")
    assert "first" not in str(refusal.value)


def test_a_member_cannot_become_too_sensitive_to_share_without_leaving(cast, first):
    with pytest.raises(ValidationError, match="does not let confidential tenants share"):
        change_tenant(first, actor=cast.operator, sensitivity="confidential", reason="Customer data")
    change_tenant(first, actor=cast.operator, sensitivity="confidential", cache_scope="tenant", reason="Customer data")
    assert cast.config().tenants[0].scope == "tenant"


def test_partners_learn_each_others_names_and_nothing_else(cast, first):
    cast.tenant(group="team", name="Joiner")
    for person, own, partner in ((cast.owner, "alpha", "First"), (cast.outsider, "first", "Joiner")):
        api = cast.api(person)
        assert api.get(f"/api/v1/tenants/{own}/").json()["partners"] == [partner]
        everything = api.get("/api/v1/changes/").text
        assert ({cast.owner, cast.outsider} - {person}).pop().email not in everything


def test_the_policy_cannot_be_tightened_over_tenants_that_would_break_it(cast, first):
    for field, rule in (("may_share", (False, False)), ("needs_dedicated", (True, True))):
        with pytest.raises(ValidationError, match="would break the rule: first") as refusal:
            policy.change_rule(
                "internal", actor=cast.security, reason="Stricter", needs_dedicated=rule[0], may_share=rule[1]
            )
        assert list(refusal.value.error_dict) == [field]


def test_an_edited_policy_decides_new_requests(cast):
    policy.change_rule("regulated", actor=cast.security, reason="Allowed", needs_dedicated=False, may_share=False)
    policy.change_rule("public", actor=cast.security, reason="Odd", needs_dedicated=True, may_share=True)
    assert cast.request(sensitivity="regulated").isolation == "shared"
    with pytest.raises(ValidationError, match="public tenants on a dedicated server"):
        cast.request("other", sensitivity="public")


def test_a_dedicated_server_takes_one_tenant_until_that_one_is_offboarded(cast):
    cast.add_server("box", "dedicated")
    terms = {"isolation": "dedicated", "models": ["chat@box"]}
    winner, loser = cast.request("winner", **terms), cast.request("loser", **terms)
    cast.sign(winner)
    with pytest.raises(Conflict, match="box is not available"):
        cast.sign(loser)
    lifecycle.offboard_tenant(winner, actor=cast.operator, reason="Done")
    assert cast.sign(loser).status == "provisioning"


def test_a_shared_tenant_cannot_use_a_dedicated_server(cast):
    cast.add_server("box", "dedicated")
    with pytest.raises(ValidationError, match="but the tenant is shared"):
        cast.request(models=["chat@box"])
