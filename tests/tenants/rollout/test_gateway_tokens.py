from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from audit.models import ChangeRecord
from gateway.contract import REPLICA_HEADER
from portal.overview import waiting_for
from tenants.rollout.models import GatewayCredential

PATH = "/api/v1/gateway-credentials/"


@pytest.fixture
def operator(cast):
    return cast.api(cast.operator)


@pytest.fixture
def token(operator):
    return operator.post(PATH, {"name": "east", "expires_at": timezone.now() + timedelta(days=30)}).json()


def status_with(token, path="/api/v1/gateway/config/"):
    return Client().get(path, headers={"Authorization": f"Bearer {token['secret']}", REPLICA_HEADER: "one"}).status_code


def test_a_token_has_an_owner_and_a_last_use_opens_only_the_gateway_routes_and_is_shown_once(operator, token):
    assert (status_with(token), status_with(token, "/api/v1/tenants/")) == (200, 403)
    shown = operator.get(f"{PATH}{token['id']}/").json()
    assert (shown["owner"], bool(shown["last_used_at"])) == ("operator@saltern.test", True)
    assert token["secret"] not in str([shown, *ChangeRecord.objects.values_list("text")])


def test_both_tokens_work_until_the_grace_period_ends(cast, operator, token):
    successor = operator.post(f"{PATH}{token['id']}/replace/", {"reason": "Yearly", "grace_seconds": 600}).json()
    assert (status_with(successor), status_with(token)) == (200, 200)
    assert "one uses a token that is about to expire" in [item.title for item in waiting_for(cast.operator)]
    assert operator.post(f"{PATH}{token['id']}/replace/", {"reason": "Again"}).status_code == 409
    old = GatewayCredential.objects.filter(pk=token["id"])
    assert old.get().expires_at <= timezone.now() + timedelta(seconds=600)
    old.update(expires_at=timezone.now())
    assert (status_with(token), status_with(successor)) == (401, 200)
    assert GatewayCredential.objects.get(pk=successor["id"]).expires_at > timezone.now() + timedelta(days=29)


def test_revoking_ends_a_grace_period_at_once_and_every_step_is_on_record(cast, operator, token):
    operator.post(f"{PATH}{token['id']}/replace/", {"reason": "Yearly"})
    cast.api(cast.security).post(f"{PATH}{token['id']}/revoke/", {"reason": "It leaked"})
    assert status_with(token) == 401
    actions = ChangeRecord.objects.filter(subject_id=token["id"]).order_by("number").values_list("action", flat=True)
    assert [action.partition(".")[2] for action in actions] == ["issued", "replaced", "revoked"]


@pytest.mark.parametrize("freed_by", ["replicas/one/retire/", "gateway-credentials/{id}/revoke/"])
def test_a_replicas_name_is_refused_to_another_token_until_it_is_freed(cast, operator, token, freed_by):
    other = operator.post(PATH, {"name": "east"}).json()
    assert (status_with(token), status_with(other)) == (200, 403)
    body, headers = {"replica": "one", "leaving": True}, {"Authorization": f"Bearer {other['secret']}"}
    refused = Client().post("/api/v1/gateway/status/", body, content_type="application/json", headers=headers)
    assert "belongs to another token" in refused.json()["detail"]
    assert operator.get("/api/v1/replicas/one/").json()["retired_at"] is None
    assert operator.post(f"/api/v1/{freed_by.format(**token)}", {"reason": "Moved"}).status_code == 200
    assert status_with(other) == 200
    assert status_with(token) in (401, 403)
