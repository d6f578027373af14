"""One tenant changes models without going unserved."""

import inspect

import pytest
from django.urls import reverse

from notices.models import Notice
from tenants.actions import people, servers, signing
from tenants.actions.requests import change_tenant
from tenants.models import Server
from tenants.queries.approvals import open_request
from tenants.tasks import move_tenants
from tests.cast import SETUP

pytestmark = pytest.mark.slow


def served(cast):
    return cast.config().tenants[0].models


def clear(server, routes):
    for model in server.served_models.all():
        servers.clear_routes(model, actor=SETUP, routes=routes, reason="test")


def retry(tenant):
    tenant.refresh_from_db()
    signing.apply_held_request(open_request(tenant), actor=SETUP)


@pytest.fixture
def unchecked(cast):
    server = cast.add_server("new")
    clear(server, [])
    return server


def test_the_api_keeps_a_model_on_request_until_its_replacement_is_signed(cast):
    tenant, body = cast.tenant(), {"models": ["large"], "reason": "Swap", "keep_models": True}
    assert cast.api(cast.owner).patch("/api/v1/tenants/alpha/", body, format="json").status_code == 200
    change_tenant(tenant, actor=cast.owner, reason="Another edit", funder="Sales")
    assert served(cast) == {"chat": "pool"}
    signing.reject(tenant, actor=cast.security, reason="No")
    assert served(cast) == {"chat": "pool"}

    change_tenant(tenant, actor=cast.owner, **body)
    cast.sign(tenant)
    assert served(cast) == {"large": "pool"}


@pytest.mark.parametrize("edit", [{"keep_models": False}, {"models": []}, {"models": [], "keep_models": True}])
def test_a_kept_model_can_be_dropped_at_once(cast, edit):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.owner, reason="Swap", models=["large"], keep_models=True)
    change_tenant(tenant, actor=cast.owner, reason="Stop now", **edit)
    assert served(cast) == {}


def test_the_page_offers_to_keep_the_old_model(cast):
    cast.tenant()
    browser, url = cast.browser(cast.owner), reverse("tenants:change", args=["alpha"])
    form = browser.get(url).context["form"]
    values = {field.name: field.value() for field in form if field.value() not in (None, ())}

    page = browser.post(url, values | {"models": ["large@pool"], "reason": "Swap"}, follow=True).text

    assert (values["keep_models"], served(cast)) == (True, {"chat": "pool"})
    assert "chat keeps serving" in page


@pytest.mark.parametrize("models", [["chat@new"], ["large@new"]])
def test_a_signed_move_waits_for_the_new_server_while_the_old_one_serves(cast, unchecked, models):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.owner, reason="Move", models=models, keep_models=True)
    page = cast.browser(cast.security).get(reverse("tenants:approval", args=["alpha"])).text
    assert f"No route of {models[0]} has passed" in page
    assert f"No route of {models[0]} has passed" in cast.browser(cast.security).get(reverse("tenants:sign")).text
    assert "chat@pool keeps serving" in " ".join(
        cast.api(cast.owner).get("/api/v1/tenants/alpha/request/").json()["warnings"]
    )

    cast.sign(tenant)
    retry(tenant)
    assert served(cast) == {"chat": "pool"}
    assert "Signed, and waiting" in cast.browser(cast.owner).get(reverse("tenants:approval", args=["alpha"])).text

    clear(unchecked, unchecked.routes)
    Server.objects.filter(name="new").update(discovery_error="Refused")
    retry(tenant)
    assert served(cast) == {"chat": "pool"}

    Server.objects.update(discovery_error="")
    retry(tenant)
    assert (list(served(cast).values()), open_request(tenant)) == (["new"], None)


def test_the_worker_applies_a_held_request_and_then_rests(cast, vault_as, simulated_vllm):
    tenant = cast.tenant()
    vault_as("web")
    new = servers.register_server(actor=SETUP, name="new", urls=[simulated_vllm.url], api_key="upstream-key")
    vault_as("worker")
    change_tenant(tenant, actor=cast.owner, reason="Move", models=["sim-chat"], keep_models=True)
    cast.sign(tenant)
    assert inspect.unwrap(move_tenants.run)()  # When it looks again.
    assert served(cast) == {"chat": "pool"}

    clear(new, new.routes)
    assert inspect.unwrap(move_tenants.run)() is None
    assert served(cast) == {"sim-chat": "new"}


@pytest.mark.parametrize("undo", ["edit", "role"])
def test_a_held_request_applies_only_with_the_signatures_that_it_had(cast, unchecked, undo):
    tenant = cast.tenant(rpm=5)
    change_tenant(tenant, actor=cast.owner, reason="Move", models=["chat@new"])
    cast.sign(tenant)
    if undo == "edit":
        change_tenant(tenant, actor=cast.owner, reason="And more", rpm=5000)
    else:
        people.grant_roles(cast.member, actor=SETUP, roles=["security"], reason="test")
        people.grant_roles(cast.security, actor=SETUP, roles=[], reason="test")
    clear(unchecked, unchecked.routes)

    retry(tenant)

    assert (served(cast), open_request(tenant).is_held) == ({"chat": "pool"}, False)


def test_adding_a_model_that_is_not_cleared_takes_nothing_away_and_does_not_wait(cast, unchecked):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.owner, reason="More", models=["chat@pool", "large@new"])
    cast.sign(tenant)
    assert served(cast) == {"chat": "pool", "large": "new"}


def test_the_owner_of_a_held_move_is_told_why_it_waits(cast, unchecked):
    tenant = cast.tenant()
    change_tenant(tenant, actor=cast.operator, reason="Move", models=["chat@new"])
    cast.sign(tenant)
    page, why = cast.browser(cast.owner).get(tenant.get_absolute_url()).text, "No route of chat@new has passed"
    assert (why in page, "waits for approval" in page) == (True, False)
    assert why in Notice.objects.get(topic="outcome.held", deliveries__person=cast.owner).body
