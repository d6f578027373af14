import re
from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone
from rest_framework.test import APIClient

from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants.actions import people, tokens
from tenants.models import ApiToken, Person

REASON = {"reason": "test"}


def later(**length):
    return timezone.now() + timedelta(**length)


def me(secret):
    return APIClient(headers={"Authorization": f"Bearer {secret}"}).get("/api/v1/me/")


@pytest.fixture
def robot(cast):
    return people.add_automation(actor=cast.security, name="robot", roles=["auditor"], **REASON)


def test_a_token_is_shown_once_kept_as_a_digest_and_can_be_revoked(cast):
    browser = cast.browser(cast.member)
    page = browser.post("/tokens/new/", {"name": "script", "expires_at": 30})
    secret = re.search(r"saltern-api-\w+", page.text)[0]
    assert page["Cache-Control"] == "no-store"
    assert me(secret).json()["email"] == cast.member.email
    kept = f"{ApiToken.objects.values().get()} {ChangeRecord.objects.first().text} {dict(browser.session)}"
    assert secret[-64:] not in kept + browser.get("/tokens/").text + me(secret).text
    browser.post(f"/tokens/{ApiToken.objects.get().pk}/revoke/", REASON)
    assert me(secret).status_code == 401


def test_a_token_stops_when_it_expires(cast):
    _, secret = tokens.issue_token(cast.owner, actor=cast.owner, name="script", expires_at=later(days=1))
    ApiToken.objects.update(expires_at=timezone.now())
    assert me(secret).status_code == 401


def test_every_token_expires(cast):
    browser, api = cast.browser(cast.owner), cast.api(cast.owner)
    for days in ("", 365):
        assert browser.post("/tokens/new/", {"name": "script", "expires_at": days}).status_code == 400
    for expiry in ({}, {"expires_at": None}, {"expires_at": later(days=-1)}, {"expires_at": "9999-12-31T00:00Z"}):
        assert list(api.post("/api/v1/tokens/", {"name": "script", **expiry}).json()) == ["expires_at"]


def test_a_persons_token_lasts_90_days_at_most_and_automations_a_year(cast, robot):
    for holder, days in [(cast.security, 90), (robot, 365)]:
        tokens.issue_token(holder, actor=cast.security, name="longest", expires_at=later(days=days))
        with pytest.raises(ValidationError, match=f"at most {days} days"):
            tokens.issue_token(holder, actor=cast.security, name="longer", expires_at=later(days=days, hours=1))


def test_a_token_cannot_issue_one_that_outlives_it(cast, robot):
    api = cast.api(cast.security)
    own_expiry = api.get("/api/v1/me/").json()["token"]["expires_at"]
    for url in ("/api/v1/tokens/", f"/api/v1/people/{robot.pk}/tokens/"):
        assert "outlives" in api.post(url, {"name": "longer", "expires_at": later(days=2)}).json()["expires_at"][0]
        assert me(api.post(url, {"name": "as long", "expires_at": own_expiry}).json()["secret"]).status_code == 200
        assert ChangeRecord.objects.first().after["issued_through"].startswith("test (")


def test_nobody_gets_a_token_of_another_person_and_automation_cannot_renew_itself(cast, robot):
    for actor, holder in [(cast.security, cast.owner), (robot, robot)]:
        with pytest.raises(PermissionDenied):
            tokens.issue_token(holder, actor=actor, name="script", expires_at=later(hours=1))


def test_a_deactivated_account_gets_no_token_that_reactivation_would_wake(cast, robot):
    people.deactivate(Person.objects.get(pk=robot.pk), actor=cast.security, **REASON)
    with pytest.raises(Conflict, match="deactivated"):
        tokens.issue_token(robot, actor=cast.security, name="script", expires_at=later(hours=1))


def test_an_account_has_a_limited_number_of_working_tokens(cast, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_TOKENS", 1)
    first, _ = tokens.issue_token(cast.owner, actor=cast.owner, name="first", expires_at=later(days=1))
    with pytest.raises(Conflict, match="Revoke one first"):
        tokens.issue_token(cast.owner, actor=cast.owner, name="second", expires_at=later(days=1))
    tokens.revoke_token(first, actor=cast.owner, **REASON)
    tokens.issue_token(cast.owner, actor=cast.owner, name="second", expires_at=later(days=1))


def test_tokens_pause_while_the_provider_has_not_vouched_for_their_owner_for_a_week(cast):
    api, owner = cast.api(cast.owner), Person.objects.filter(pk=cast.owner.pk)
    owner.update(issuer="https://id.saltern.test", subject="1", last_login=later(days=-6))
    assert api.get("/api/v1/me/").status_code == 200
    owner.update(last_login=later(days=-8))
    refused = api.get("/api/v1/me/")
    assert refused.status_code == 401
    assert "has not signed in lately" in refused.json()["detail"]
    assert "Paused" in cast.browser(cast.security).get(f"/people/{cast.owner.pk}/").text
    cast.browser(cast.owner)
    assert api.get("/api/v1/me/").status_code == 200
