from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants.actions import keys, people, signing, tokens
from tenants.models import DutyKind, Person, Signature
from tenants.queries.duties import vacant_duties
from tests.cast import SETUP

REASON = {"reason": "test"}


def test_when_an_owner_leaves_access_ends_signatures_stay_and_the_rest_is_flagged(cast):
    tenant = cast.tenant()
    key, _ = keys.issue_key(tenant, actor=cast.owner, name="production")
    people.assign_duty(DutyKind.MONITORING, actor=cast.security, holder=cast.owner, **REASON)
    browser, token, security = cast.browser(cast.owner), cast.api(cast.owner), cast.api(cast.security)
    assert browser.get("/").status_code == token.get("/api/v1/me/").status_code == 200

    assert security.post(f"/api/v1/people/{cast.owner.pk}/deactivate/", REASON).json()["state"] == "deactivated"

    assert (browser.get("/").status_code, token.get("/api/v1/me/").status_code) == (302, 401)
    assert Signature.objects.filter(person=cast.owner).count() == 1
    assert security.get("/api/v1/tenants/alpha/").json()["status"] == "live"
    waiting = [item["title"] for item in security.get("/api/v1/overview/").json()["waiting"]]
    assert {"Alpha needs a new owner", "Nobody is accountable for monitoring"} <= set(waiting)
    seen = security.get(f"/api/v1/people/{cast.owner.pk}/secrets-seen/").json()
    assert [(found["id"], found["tenant"]) for found in seen["keys"]] == [(str(key.pk), "alpha")]
    page = cast.browser(cast.security).get(f"/people/{cast.owner.pk}/").text
    assert all(words in page for words in ("Needs a new owner", "Needs replacing", "Vacant"))


def test_reactivation_revives_no_session_token_or_role_from_the_provider(cast):
    Person.objects.filter(pk=cast.operator.pk).update(provider_roles=["auditor"])
    browser, token = cast.browser(cast.operator), cast.api(cast.operator)
    people.deactivate(cast.operator, actor=cast.security, **REASON)
    people.reactivate(cast.operator, actor=cast.security, **REASON)
    assert (browser.get("/").status_code, token.get("/api/v1/me/").status_code) == (302, 401)
    assert cast.operator.roles == ["operator"]
    assert cast.browser(cast.operator).get("/").status_code == 200


def test_automation_tokens_that_a_leaver_saw_are_listed_for_replacement(cast):
    robot = people.add_automation(actor=cast.security, name="billing", **REASON)
    tomorrow = timezone.now() + timedelta(days=1)
    tokens.issue_token(robot, actor=cast.security, name="seen", expires_at=tomorrow)
    tokens.issue_token(robot, actor=SETUP, name="unseen", expires_at=tomorrow)
    people.deactivate(cast.security, actor=SETUP, **REASON)
    people.release_address(cast.security, actor=SETUP, **REASON)
    seen = cast.api(cast.auditor).get(f"/api/v1/people/{cast.security.pk}/secrets-seen/").json()
    assert [token["name"] for token in seen["automation_tokens"]] == ["seen"]


@pytest.mark.parametrize(("route", "body"), [("deactivate", REASON), ("roles", {"roles": ["auditor"], **REASON})])
def test_the_last_security_owner_stays_until_a_successor_has_signed_in(cast, route, body):
    api, url = cast.api(cast.security), f"/api/v1/people/{cast.security.pk}/{route}/"
    people.add_automation(actor=cast.security, name="robot", roles=["security"], **REASON)
    successor = people.add_person(actor=cast.security, email="next@saltern.test", roles=["security"], **REASON)
    refused = api.post(url, body)
    assert refused.status_code == 409
    assert "last security owner" in refused.json()["detail"]
    cast.browser(successor)
    assert api.post(url, body).status_code == 200


def test_two_security_owners_cannot_deactivate_each_other(cast):
    second = people.add_person(actor=SETUP, email="second@saltern.test", roles=["security"], **REASON)
    cast.browser(second), cast.browser(cast.security)
    as_loaded_by_their_request = Person.objects.get(pk=second.pk)
    people.deactivate(second, actor=cast.security, **REASON)
    with pytest.raises(PermissionDenied, match="access has ended"):
        people.deactivate(cast.security, actor=as_loaded_by_their_request, **REASON)


def test_unlinking_cannot_take_the_role_from_the_last_security_owner(cast):
    Person.objects.filter(pk=cast.security.pk).update(granted_roles=[], provider_roles=["security"], subject="1")
    with pytest.raises(Conflict, match="last security owner"):
        people.unlink(cast.security, actor=cast.security, **REASON)


def test_an_address_is_released_only_from_a_leaver_whom_no_open_request_names(cast):
    tenant = cast.request(members=[cast.member.email])
    with pytest.raises(Conflict, match="deactivated person"):
        people.release_address(cast.member, actor=cast.security, **REASON)
    people.deactivate(cast.member, actor=cast.security, **REASON)
    with pytest.raises(Conflict, match="open request"):
        people.release_address(cast.member, actor=cast.security, **REASON)
    cast.sign(tenant)
    people.release_address(cast.member, actor=cast.security, **REASON)
    assert not Person.objects.filter(email="member@saltern.test").exists()


def test_automation_cannot_sign_or_hold_a_duty_whatever_its_roles(cast):
    robot = people.add_automation(actor=cast.security, name="robot", roles=["security", "operator"], **REASON)
    with pytest.raises(PermissionDenied):
        signing.confirm_isolation(cast.request(), actor=robot, **REASON)
    reply = cast.api(cast.security).post("/api/v1/duties/monitoring/assign/", {"holder": robot.email, **REASON})
    assert (reply.status_code, list(reply.json())) == (400, ["holder"])


def test_a_person_is_added_once_with_the_reason_on_record(cast):
    api, body = cast.api(cast.security), {"email": "New@Saltern.test", "roles": ["auditor"], "reason": "Audit season"}
    added = api.post("/api/v1/people/", body).json()
    assert (added["email"], added["roles"], added["state"]) == ("new@saltern.test", ["auditor"], "not_signed_in")
    change = ChangeRecord.objects.first()
    assert (change.reason, change.after) == ("Audit season", {"granted_roles": ["auditor"]})
    assert api.post("/api/v1/people/", body).status_code == 409
    assert "already listed" in cast.browser(cast.security).post("/people/new/", body).text


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("people/", {"email": "no address"}, "email"),
        ("people/", {"email": "new@saltern.test", "roles": ["root"]}, "roles"),
        ("people/automation/", {"name": "Two Words"}, "name"),
        ("duties/monitoring/assign/", {"holder": "nobody@saltern.test"}, "holder"),
    ],
)
def test_bad_input_names_its_field(cast, path, body, field):
    reply = cast.api(cast.security).post(f"/api/v1/{path}", body | REASON)
    assert (reply.status_code, list(reply.json())) == (400, [field])


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("q=OWN", ["owner"]),
        ("role=auditor", ["auditor", "member"]),
        ("state=deactivated", ["outsider"]),
        ("kind=automation", ["robot"]),
    ],
)
def test_people_are_found_by_text_role_state_and_kind(cast, query, names):
    Person.objects.filter(pk=cast.member.pk).update(provider_roles=["auditor"])
    people.deactivate(cast.outsider, actor=SETUP, **REASON)
    people.add_automation(actor=SETUP, name="robot", **REASON)
    listed = cast.api(cast.auditor).get(f"/api/v1/people/?{query}").json()["results"]
    shown = cast.browser(cast.auditor).get(f"/people/?{query}").context["page"].rows
    assert [row["email"].split("@")[0] for row in listed] == [row.email.split("@")[0] for row in shown] == names


def test_an_owner_cannot_tell_which_people_exist(cast):
    browser, api = cast.browser(cast.owner), cast.api(cast.owner)
    for pk in (cast.outsider.pk, 10**9):
        pages = [browser.get(f"/people/{pk}/{rest}") for rest in ("", "roles/", "tokens/new/")]
        calls = [api.get(f"/api/v1/people/{pk}/"), api.post(f"/api/v1/people/{pk}/tokens/")]
        assert {reply.status_code for reply in pages + calls} == {403}


def test_me_tells_callers_their_own_access(cast):
    cast.request(members=[cast.member.email])
    me = cast.api(cast.member).get("/api/v1/me/").json()
    assert (me["email"], me["roles"], me["token"]["name"]) == (cast.member.email, [], "test")
    assert me["tenants"] == [{"slug": "alpha", "capacity": "member", "given_by": "register"}]


def test_a_vacant_duty_is_shown_and_filled(cast):
    people.assign_duty(DutyKind.RETESTING, actor=SETUP, holder=cast.auditor, **REASON)
    people.deactivate(cast.auditor, actor=SETUP, **REASON)
    duties = cast.api(cast.operator).get("/api/v1/duties/").json()["results"]
    assert [duty["kind"] for duty in duties] == DutyKind.values
    assert [duty["kind"] for duty in duties if duty["vacant"]] == ["retesting"]
    browser = cast.browser(cast.security)
    assert "1 duty is vacant" in browser.get("/duties/").text
    assert browser.post("/duties/retesting/", {"holder": cast.auditor.email, **REASON}).status_code == 400
    browser.post("/duties/retesting/", {"holder": cast.operator.email, **REASON})
    assert vacant_duties() == []
    assert browser.get("/duties/nonesuch/").status_code == 404
