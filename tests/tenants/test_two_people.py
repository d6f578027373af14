"""The rules under "Two people" in the threat model, one at a time. `test_one_person.py` tries them in any order."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from audit.actions import audited_transaction
from audit.errors import Conflict
from audit.models import ChangeRecord
from notices.models import Delivery
from tenants.actions import keys, people, signing, tokens
from tenants.actions.policy import create_group
from tenants.actions.requests import change_tenant
from tenants.authentication import BearerAuthentication
from tenants.models import ApiToken, Person, Signature
from tenants.queries import approvals
from tests.cast import SETUP

REASON = {"reason": "test"}


@pytest.fixture
def second(cast):
    """Another security owner. The first has signed in, so this one can be removed."""
    Person.objects.filter(pk=cast.security.pk).update(last_login=timezone.now())
    return people.add_person(actor=SETUP, email="second@saltern.test", roles=["security"], **REASON)


def mailed(topic):
    return {str(delivery.person) for delivery in Delivery.objects.filter(notice__topic=topic)}


def unsigned(tenant):
    tenant.refresh_from_db()
    request = approvals.open_request(tenant)
    return [line.capacity for line in approvals.lines(request) if not line.signature] if request else []


def token_for(account, client):
    """A client with a token that `client` has asked for."""
    body = {"name": "job", "expires_at": timezone.now() + timedelta(hours=20 - ApiToken.objects.count())}
    reply = client.post(f"/api/v1/people/{account.pk}/tokens/", body)
    return type(client)(headers={"Authorization": f"Bearer {reply.json()['secret']}"})


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.slow
def test_whoever_issued_a_token_cannot_confirm_what_it_writes(cast, second, hops):
    tenant = cast.tenant(rpm=10)
    robot = people.add_automation(actor=cast.security, name="robot", roles=["operator", "security"], **REASON)
    token_for(robot, cast.api(second))
    client = cast.api(cast.security)
    for _ in range(hops):
        client = token_for(robot, client)
    assert client.patch("/api/v1/tenants/alpha/", {"rpm": 20, **REASON}).status_code < 300

    with pytest.raises(PermissionDenied):
        signing.confirm_isolation(tenant, actor=cast.security, **REASON)
    assert not approvals.awaiting(cast.security)
    signing.confirm_isolation(tenant, actor=second, **REASON)


def test_an_upgrade_finds_the_issuers_of_stored_tokens_and_voids_their_confirmations(cast):
    tenant = cast.tenant(rpm=10)
    robot = people.add_automation(actor=cast.security, name="robot", roles=["operator"], **REASON)
    token_for(robot, cast.api(cast.security))
    ApiToken.objects.update(issued_by=None)
    change_tenant(tenant, actor=robot, rpm=20, **REASON)
    signing.confirm_isolation(tenant, actor=cast.security, **REASON)

    import_module("tenants.migrations.0005_issuers_of_stored_tokens").find_issuers(apps, None)

    assert robot.apitokens.get().issued_by == cast.security
    assert unsigned(tenant) == ["owner", "security"]
    assert not approvals.awaiting(cast.security)


@pytest.mark.parametrize("third", ["the present owner", "a second security owner"])
@pytest.mark.slow
def test_a_transfer_takes_a_third_signature_and_the_owner_is_told(cast, second, third):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.operator, owner=cast.outsider.email, **REASON)
    assert mailed("access.transfer_requested") == {cast.owner.email}
    signing.approve(tenant, actor=cast.outsider, **REASON)
    signing.confirm_isolation(tenant, actor=cast.security, **REASON)
    with pytest.raises(Conflict):
        signing.confirm_isolation(tenant, actor=cast.security, **REASON)
    assert (unsigned(tenant), tenant.owner) == (["handover"], cast.owner)
    assert [bool(approvals.awaiting(one)) for one in (cast.owner, second, cast.security)] == [True, True, False]

    signer, answer = (cast.owner, "approve") if third == "the present owner" else (second, "confirm")
    browser, url = cast.browser(signer), approvals.open_request(tenant).get_absolute_url()
    assert f'value="{answer}"' in browser.get(url).text
    browser.post(url, {"answer": answer, "revision": tenant.revision, **REASON})

    assert (unsigned(tenant), tenant.owner) == ([], cast.outsider)
    assert mailed("access.transferred") == {cast.owner.email, cast.security.email, second.email}


def test_an_owner_who_names_a_successor_has_agreed_until_someone_names_another(cast):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.owner, owner=cast.member.email, **REASON)
    assert unsigned(tenant) == ["owner", "security"]
    change_tenant(tenant, actor=cast.operator, owner=cast.outsider.email, **REASON)
    assert unsigned(tenant) == ["owner", "security", "handover"]


@pytest.mark.parametrize(("new_owner", "extra"), [("outsider", []), ("operator", ["handover"])])
def test_a_leavers_tenant_passes_on_if_a_third_person_asked(cast, new_owner, extra):
    tenant = cast.tenant()
    people.deactivate(cast.owner, actor=cast.security, **REASON)
    change_tenant(tenant, actor=cast.operator, owner=getattr(cast, new_owner).email, **REASON)
    assert unsigned(tenant) == ["owner", "security", *extra]


@pytest.mark.slow
def test_deactivating_the_owner_does_not_complete_a_transfer_or_leave_it_stuck(cast):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.operator, owner=cast.outsider.email, **REASON)
    signing.approve(tenant, actor=cast.outsider, **REASON)
    signing.confirm_isolation(tenant, actor=cast.security, **REASON)
    people.deactivate(cast.owner, actor=cast.security, **REASON)
    assert unsigned(tenant) == ["security"]
    assert cast.sign(tenant).owner == cast.outsider


@pytest.mark.parametrize("loss", ["deactivation", "role", "provider's role", "unlinking"])
def test_a_signature_is_void_for_good_once_its_signer_loses_access(cast, second, loss):
    tenant, row = cast.request(), Person.objects.filter(pk=second.pk)
    row.update(subject="sub", **{"granted_roles": [], "provider_roles": ["security"]} if "provider" in loss else {})
    signing.confirm_isolation(tenant, actor=second, **REASON)
    if loss == "deactivation":
        people.deactivate(second, actor=cast.security, **REASON)
    elif loss == "unlinking":
        people.unlink(second, actor=cast.security, **REASON)
    elif loss == "role":
        people.grant_roles(second, actor=cast.security, roles=[], **REASON)
    else:
        audited_transaction(people.set_provider_access)(second, actor=SETUP, **REASON)
    row.update(is_active=True, granted_roles=["security"])

    signing.approve(tenant, actor=cast.owner, **REASON)

    assert (unsigned(tenant), tenant.status) == (["security"], "pending")
    assert "Void since" in cast.browser(cast.owner).get(approvals.open_request(tenant).get_absolute_url()).text
    assert ChangeRecord.objects.get(action="person.signatures_voided").after["tenants"] == ["alpha"]
    assert cast.sign(tenant).status == "provisioning"


def test_the_last_signature_rechecks_the_others(cast, second):
    tenant = cast.request()
    signing.confirm_isolation(tenant, actor=second, **REASON)
    Person.objects.filter(pk=second.pk).update(granted_roles=[])
    signing.approve(tenant, actor=cast.owner, **REASON)
    assert unsigned(tenant) == ["security"]


def test_a_signature_on_an_applied_request_outlasts_its_signer(cast):
    cast.tenant()
    people.deactivate(cast.owner, actor=cast.security, **REASON)
    assert not Signature.objects.exclude(voided_at=None)


@pytest.mark.parametrize("loss", ["account", "token", "role"])
def test_a_call_is_refused_if_its_access_ended_while_it_waited(cast, second, monkeypatch, loss):
    client, authenticate = cast.api(second), BearerAuthentication.authenticate

    def then_lose_access(self, request):
        caller = authenticate(self, request)
        if loss == "account":
            people.deactivate(second, actor=cast.security, **REASON)
        elif loss == "token":
            tokens.revoke_token(second.apitokens.get(), actor=cast.security, **REASON)
        else:
            people.grant_roles(second, actor=cast.security, roles=[], **REASON)
        return caller

    monkeypatch.setattr(BearerAuthentication, "authenticate", then_lose_access)
    reply = client.post(f"/api/v1/people/{cast.member.pk}/roles/", {"roles": ["security"], **REASON})
    assert (reply.status_code, Person.objects.get(pk=cast.member.pk).roles) == (403, [])


def test_an_owner_read_before_their_deactivation_gets_no_key(cast):
    tenant, as_read = cast.tenant(), Person.objects.get(pk=cast.owner.pk)
    people.deactivate(cast.owner, actor=cast.security, **REASON)
    with pytest.raises(PermissionDenied):
        keys.issue_key(tenant, actor=as_read, name="late")


def test_appointments_and_removals_are_message_for_the_other_security_owners(cast, second):
    def told(action, *subject, **values):
        Delivery.objects.all().delete()
        action(*subject, actor=cast.security, **values)
        return mailed("access.appointed")

    others = {second.email, cast.auditor.email}
    assert told(people.grant_roles, cast.member, roles=["operator"], **REASON) == others | {cast.member.email}
    assert told(people.add_person, email="new@saltern.test", roles=["security"], **REASON) > others
    assert told(people.add_automation, name="robot", **REASON) > others
    robot, expiry = Person.objects.get(is_automation=True), {"expires_at": timezone.now() + timedelta(days=1)}
    assert told(tokens.issue_token, robot, name="job", **expiry) > others
    assert told(people.grant_roles, second, roles=[], **REASON) > others
    assert cast.auditor.email in told(people.deactivate, cast.operator, **REASON)
    assert not told(tokens.issue_token, cast.security, name="own", **expiry)
    assert not told(people.add_person, email="plain@saltern.test", **REASON)


def test_a_partner_is_shown_the_slug_and_owner_of_whoever_asks(cast):
    create_group(actor=cast.operator, name="lab")
    cast.tenant(group="lab")
    request = approvals.open_request(cast.request("lookalike", name="Alpha", owner=cast.outsider.email, group="lab"))
    (asked,) = cast.api(cast.owner).get("/api/v1/tenants/alpha/sharing-requests/").json()["results"]
    assert (asked["slug"], asked["owner"]) == ("lookalike", cast.outsider.email)
    notice = Delivery.objects.get(notice__topic="approval.sharing").notice
    for text in (cast.browser(cast.owner).get(notice.url).text, notice.body):
        assert request.tenant.slug in text
        assert cast.outsider.email in text


def test_the_record_of_a_signed_change_names_who_asked_and_who_signed(cast):
    tenant = cast.tenant(rpm=10)
    change_tenant(tenant, actor=cast.operator, rpm=20, reason="More traffic")
    cast.sign(tenant)
    parties = {"requested_by": cast.operator.email, "signed_by": [cast.owner.email, cast.security.email]}
    assert ChangeRecord.objects.get(action="request.applied").after == {"rpm": 20, **parties}
    assert ChangeRecord.objects.get(action="tenant.approved").after == {"status": "provisioning", **parties}
