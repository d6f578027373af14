import re

import pytest
from django.utils import timezone

from tenants.actions import people, self_service, signing
from tenants.models import Person, ServedModel, Tenant
from tenants.queries import approvals

FORM = {"name": "Data Science", "sensitivity": "internal", "models": ["chat@pool"], "reason": "A prototype"}


@pytest.fixture(autouse=True)
def server(cast):
    return cast.server


def ask(cast, person=None, **values):
    return cast.api(person or cast.outsider).post("/api/v1/requests/", FORM | values)


def set_policy(cast, **values):
    assert cast.api(cast.security).put("/api/v1/self-service/", {"reason": "Decided", **values}).status_code == 200


def test_the_catalogue_has_the_shared_models_that_can_be_asked_for(cast):
    cast.add_server("vault-box", "dedicated", ["private"])
    ServedModel.objects.filter(name="large").update(deprecated_at=timezone.now())
    ServedModel.objects.filter(name="chat").update(prompt_price=2)
    (entry,) = cast.api(cast.outsider).get("/api/v1/catalogue/").json()["results"]
    assert (entry["reference"], entry["max_tokens"], entry["cached_price"]) == ("chat@pool", 8192, "2.000000")
    assert "messages" in entry["routes"]
    assert [model.name for model in cast.browser(cast.outsider).get("/catalogue/").context["page"].rows] == ["chat"]
    assert ask(cast, models=["private"]).text.replace("private", "x") == ask(cast, models=["x"]).text


def test_a_request_takes_the_default_limits_and_the_same_two_signatures(cast):
    set_policy(cast, enabled=True, rpm=7, budget=20)
    made = ask(cast, tpm=5).json()
    assert (made["owner"], made["rpm"], made["tpm"], made["budget"]) == (cast.outsider.email, 7, 5, "20.00")
    tenant = Tenant.objects.get()
    signing.confirm_isolation(tenant, actor=cast.security, reason="A salt is enough")
    assert tenant.status == "pending"
    signing.approve(tenant, actor=cast.outsider, reason="Mine")
    outcome = cast.api(cast.outsider).get(f"/api/v1/tenants/{tenant}/").json()["outcome"]
    assert (outcome["state"], outcome["reason"]) == ("approved", "A salt is enough")


def test_the_form_signs_as_the_owner_and_leads_to_the_requests_progress(cast):
    browser = cast.browser(cast.outsider)
    assert browser.get("/catalogue/request/?model=chat@pool").context["form"].initial["rpm"] == 60
    page = browser.post("/catalogue/request/", {**FORM, "rpm": 61, "tpm": 1, "concurrency": 1}, follow=True)
    assert re.search("approval: <b>signed.*confirmation: <b>waiting", page.text)
    url = approvals.open_request(Tenant.objects.get()).get_absolute_url()
    assert "Asks for more than the default: requests a minute." in cast.browser(cast.security).get(url).text


def test_a_weight_that_the_requester_adds_afterwards_stands_out(cast):
    url, inbox = f"/api/v1/tenants/{ask(cast).json()['slug']}/", cast.browser(cast.security)
    assert "usual share" not in inbox.get("/approvals/sign/").text
    cast.api(cast.outsider).patch(url, {"weight": 50, "reason": "x"})
    assert "Asks for 50 times the usual share" in inbox.get("/approvals/sign/").text


def test_a_security_owner_cannot_confirm_a_tenant_of_their_own_and_is_told_beforehand(cast):
    assert "cannot confirm a tenant of your own" in cast.browser(cast.security).get("/catalogue/request/").text
    slug = ask(cast, cast.security, approve=True).json()["slug"]
    assert (
        cast.api(cast.security).post(f"/api/v1/tenants/{slug}/confirm-isolation/", {"reason": "x"}).status_code == 403
    )


@pytest.mark.slow
def test_a_name_tells_nothing_of_other_tenants_but_the_signer_is_warned_of_a_namesake(cast):
    cast.tenant("data-science", name="Data Science")
    for name, stem in [("Data Science", "data-science"), ("_A__b_ " * 20, "a-b-.*"), ("研究", "team")]:
        assert re.fullmatch(f"{stem}-[0-9a-f]{{4}}", ask(cast, name=name).json()["slug"])
    assert "same name" in cast.browser(cast.security).get("/approvals/sign/").text
    assert "same name" not in cast.browser(cast.outsider).get("/approvals/sign/").text


@pytest.mark.parametrize(
    "values",
    [{"owner": "a@b.test"}, {"slug": "mine"}, {"members": ["a@b.test"]}, {"sensitivity": "regulated"}, {"models": []}],
    ids=repr,
)
def test_what_a_requester_may_not_choose_is_refused_by_name(cast, values):
    assert list(ask(cast, **values).json()) == list(values)
    assert not Tenant.objects.exists()


def test_a_requester_cannot_let_anyone_in_until_the_tenant_is_approved(cast):
    api, url = cast.api(cast.outsider), f"/api/v1/tenants/{ask(cast).json()['slug']}/"
    friend = {"members": ["friend@elsewhere.test"], "reason": "x"}
    assert api.patch(url, friend).status_code == 400
    assert api.patch(url, {"owner": "friend@elsewhere.test", "reason": "x"}).status_code == 400
    assert api.post(f"{url}maintainers/", {"email": "friend@elsewhere.test", "reason": "x"}).status_code == 409
    assert not Person.objects.filter(email="friend@elsewhere.test").exists()
    assert api.patch(url, {"rpm": 5, "reason": "x"}).status_code == 200
    cast.sign(Tenant.objects.get())
    assert api.patch(url, friend).status_code == 200


def test_the_policy_turns_it_off_and_leaves_what_waits(cast):
    ask(cast)
    set_policy(cast, enabled=False)
    browser = cast.browser(cast.outsider)
    assert (ask(cast).status_code, browser.get("/catalogue/request/").status_code) == (403, 403)
    assert "/catalogue/request/" not in browser.get("/catalogue/").text
    assert cast.sign(Tenant.objects.get()).is_approved


def test_a_program_cannot_request_one(cast):
    robot = people.add_automation(actor=cast.security, name="robot", reason="x")
    assert ask(cast, robot).status_code == 403


@pytest.mark.slow
def test_one_person_cannot_fill_the_register(cast, monkeypatch):
    monkeypatch.setattr(self_service, "MAX_A_DAY", 4)
    assert [ask(cast).status_code for _ in range(4)] == [201, 201, 201, 409]
    for tenant in Tenant.objects.all():
        signing.withdraw(tenant, actor=cast.outsider, reason="Again")
    assert [ask(cast).status_code, ask(cast).status_code, ask(cast, cast.member).status_code] == [201, 409, 201]
