import pytest
from django.core.exceptions import ValidationError

from audit.errors import Conflict
from tenants import attention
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


@pytest.mark.slow
def test_a_partner_can_decline(cast, first):
    tenant = cast.tenant()
    request = change_tenant(tenant, actor=cast.operator, group="team", reason="Share")
    signing.decline_to_share(request, first, actor=cast.outsider, reason="No")
    assert (approvals.open_request(tenant), Tenant.objects.get(slug="alpha").group) == (None, None)


@pytest.mark.slow
def test_declining_drops_the_sharing_alone_and_ends_nobodys_tenant(cast, first):
    pending, live = cast.request(group="team"), cast.tenant("bravo", rpm=10, cache_scope="key")
    change_tenant(live, actor=cast.operator, group="team", rpm=20, reason="Share, and more")
    for tenant in (pending, live):
        signing.decline_to_share(approvals.open_request(tenant), first, actor=cast.outsider, reason="No")
        assert approvals.open_request(tenant).requested_by == cast.operator.email
        cast.sign(tenant)
    assert (pending.status, pending.cache_scope) == ("provisioning", "tenant")
    assert (live.rpm, live.cache_scope) == (20, "key")


@pytest.mark.slow
def test_nobody_joins_a_member_that_came_after_they_signed(cast, first):
    joiner = cast.request(group="team")
    signing.approve(joiner, actor=cast.owner, reason="With First alone")
    signing.confirm_isolation(joiner, actor=cast.security, reason="With First alone")
    late = cast.tenant("late", group="team", owner=cast.outsider.email)
    for partner in (first, late):
        signing.agree_to_share(approvals.open_request(joiner), partner, actor=cast.outsider, reason="Yes")
    assert Tenant.objects.get(slug="alpha").status == "pending"
    assert "request.signatures_voided" in cast.api(cast.owner).get("/api/v1/changes/").text
    assert cast.sign(joiner).status == "provisioning"


def test_a_request_comes_back_to_its_signers_when_the_partner_that_it_waited_for_leaves(cast, first):
    joiner = cast.request(group="team")
    signing.approve(joiner, actor=cast.owner, reason="Yes")
    signing.confirm_isolation(joiner, actor=cast.security, reason="Yes")
    lifecycle.offboard_tenant(first, actor=cast.outsider, reason="Done")
    assert [item.kind for item in attention.waiting_for(cast.owner)] == ["Approval"]
    assert cast.sign(joiner).status == "provisioning"


@pytest.mark.parametrize("change", [{"sensitivity": "internal"}, {"owner": "member@saltern.test"}], ids=str)
def test_a_partner_that_grows_more_sensitive_or_changes_hands_is_asked_again(cast, change):
    policy.create_group(actor=cast.operator, name="team")
    partner = cast.tenant("first", group="team", owner=cast.outsider.email, sensitivity="public")
    request = approvals.open_request(cast.request(group="team"))
    signing.agree_to_share(request, partner, actor=cast.outsider, reason="Yes")
    change_tenant(partner, actor=cast.outsider, reason="Things changed", **change)
    assert list(approvals.asking_to_share_with(cast.sign(partner))) == [request]


@pytest.mark.slow
def test_a_tenant_that_asks_for_another_group_leaves_its_own_at_once(cast, first):
    policy.create_group(actor=cast.operator, name="other")
    mover = cast.tenant(group="team")
    change_tenant(mover, actor=cast.security, group="other", never_share=["first"], reason="They compete now")
    assert salts()["alpha"] != salts()["first"]
    assert (mover.cache_scope, approvals.open_request(mover).terms.group) == ("tenant", "other")


@pytest.mark.slow
def test_no_owner_gets_a_digest_against_which_to_test_guesses_at_hidden_terms(cast, first):
    joiner = cast.request(group="team", never_share=["rival"])
    digest = approvals.open_request(joiner).terms.digest
    cast.sign(joiner)
    readers = (cast.owner, cast.outsider, cast.auditor)
    assert [digest in cast.api(person).get("/api/v1/changes/").text for person in readers] == [False, False, True]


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
