import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from audit.errors import Conflict
from tenants import attention
from tenants.actions import keys, maintainers, people, policy, signing
from tenants.actions.requests import change_tenant
from tenants.models import Key, Person
from tenants.queries import approvals, inbox

WHY = {"reason": "Holiday"}


@pytest.fixture
def tenant(cast):
    return cast.tenant(rpm=10)


def name(tenant, person, **options):
    return maintainers.name_maintainer(tenant, actor=tenant.owner, email=person.email, **options, **WHY)


def test_a_maintainer_asks_for_a_change_that_the_owner_still_signs(cast, tenant):
    name(tenant, cast.member)
    change_tenant(tenant, actor=cast.member, rpm=20, **WHY)
    with pytest.raises(PermissionDenied):
        signing.approve(tenant, actor=cast.member, **WHY)
    with pytest.raises(PermissionDenied):
        change_tenant(tenant, actor=cast.member, owner=cast.member.email, **WHY)
    assert (list(inbox.waiting_for(cast.member)), cast.sign(tenant).rpm) == ([], 20)


def test_one_who_may_approve_gets_a_change_through_while_the_owner_is_away(cast, tenant):
    name(tenant, cast.member, may_approve=True)
    change_tenant(tenant, actor=cast.member, rpm=20, **WHY)
    body = {"requests": [{"tenant": "alpha", "revision": tenant.revision}], **WHY}
    assert cast.api(cast.member).post("/api/v1/approvals/sign/", body).json()["signed"][0]["capacities"] == ["owner"]
    signing.confirm_isolation(tenant, actor=cast.security, **WHY)
    assert tenant.rpm == 20


@pytest.mark.parametrize(
    "edit", [{"owner": "heir@saltern.test"}, {"group": "lab"}, {"sensitivity": "confidential"}], ids=repr
)
def test_transfers_sharing_and_reviews_stay_the_owners(cast, tenant, edit):
    policy.create_group(actor=cast.operator, name="lab")
    name(tenant, cast.member, may_approve=True)
    change_tenant(tenant, actor=cast.operator, **edit, **WHY)
    assert not inbox.waiting_for(cast.member)
    for answer in (signing.approve, signing.reject):
        with pytest.raises(PermissionDenied):
            answer(tenant, actor=cast.member, **WHY)


def test_a_security_owner_who_stands_in_does_not_also_confirm(cast, tenant):
    standing = name(tenant, cast.security, may_approve=True)
    change_tenant(tenant, actor=cast.operator, rpm=20, **WHY)
    signing.approve(tenant, actor=cast.security, **WHY)
    with pytest.raises(PermissionDenied):
        signing.confirm_isolation(tenant, actor=cast.security, **WHY)
    maintainers.remove_maintainer(standing, actor=cast.security, **WHY)
    signing.confirm_isolation(tenant, actor=cast.security, **WHY)
    assert tenant.rpm == 10

    name(tenant, cast.security, may_approve=True)
    assert not inbox.waiting_for(cast.security)
    with pytest.raises(Conflict, match="already signed"):
        signing.approve(tenant, actor=cast.security, **WHY)


def test_an_approval_ends_with_the_right_to_give_it_and_does_not_come_back(cast, tenant):
    name(tenant, cast.member, may_approve=True)
    request = change_tenant(tenant, actor=cast.operator, rpm=20, **WHY)
    signing.approve(tenant, actor=cast.member, **WHY)
    name(tenant, cast.member), name(tenant, cast.member, may_approve=True)
    assert [line.signature for line in approvals.lines(request)] == [None, None]


def test_a_removed_maintainer_loses_the_tenant_and_their_keys_are_flagged(cast, tenant):
    maintainer, api = name(tenant, cast.member), cast.api(cast.member)
    assert api.post("/api/v1/tenants/alpha/keys/", {"name": "theirs"}).status_code == 201
    assert (Key.objects.get().needs_replacing, list(attention.waiting_for(cast.owner))) == (False, [])
    assert "seen these keys: theirs" in cast.browser(cast.owner).get(f"/maintainers/{maintainer.pk}/remove/").text
    maintainers.remove_maintainer(maintainer, actor=cast.operator, **WHY)
    assert api.get("/api/v1/tenants/alpha/").status_code == 404
    assert Key.objects.get().needs_replacing
    assert [item.kind for item in attention.waiting_for(cast.owner)] == ["Key"]


def test_a_transfer_removes_those_whom_the_former_owner_named(cast, tenant):
    name(tenant, cast.member)
    change_tenant(tenant, actor=cast.owner, owner=cast.outsider.email, **WHY)
    cast.sign(tenant)
    with pytest.raises(PermissionDenied):
        keys.issue_key(tenant, actor=cast.member, name="kept")


def test_keys_can_still_be_replaced_after_the_owner_has_left(cast, tenant):
    name(tenant, cast.member)
    key, _ = keys.issue_key(tenant, actor=cast.owner, name="production")
    people.deactivate(cast.owner, actor=cast.security, **WHY)
    assert [item.kind for item in attention.waiting_for(Person.objects.get(pk=cast.member.pk))] == ["Key"]
    assert cast.api(cast.member).post(f"/api/v1/keys/{key.pk}/replace/", WHY).status_code == 201


def test_only_another_active_person_can_be_named_and_not_too_many(cast, tenant, monkeypatch):
    people.deactivate(cast.outsider, actor=cast.security, **WHY)
    for person in (cast.owner, cast.outsider, people.add_automation(actor=cast.security, name="robot", **WHY)):
        with pytest.raises(ValidationError):
            name(tenant, person)
    monkeypatch.setattr(maintainers, "MAX_MAINTAINERS", 1)
    name(tenant, cast.member)
    with pytest.raises(Conflict):
        name(tenant, cast.auditor)
