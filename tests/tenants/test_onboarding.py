import json

import pytest
from django.core.exceptions import PermissionDenied

from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants.actions import keys, lifecycle, people, requests, signing
from tenants.models import Duty, Person, Salt, Tenant
from tenants.queries.checklist import blocker, checklist
from tenants.rollout.queries import Fleet
from tenants.tasks import take_live
from tests.cast import SETUP

BODY = {"slug": "alpha", "name": "Alpha", "owner": "owner@saltern.test", "sensitivity": "internal", "models": ["chat"]}


def blocked_by(tenant):
    step = blocker(checklist(Tenant.objects.get(pk=tenant.pk), SETUP, Fleet.now()))
    return step and (step.name, step.detail)


def verifying(cast):
    tenant = cast.approved()
    Salt.objects.filter(pk=tenant.salt_id).update(path="salts/first")
    lifecycle.begin_verifying(tenant, actor=SETUP)
    return tenant


def test_a_requested_tenant_reads_back_as_it_was_sent(cast):
    assert cast.server
    reply = cast.api(cast.operator).post("/api/v1/tenants/", BODY | {"rpm": 60, "owner": "Owner@Saltern.test"})
    assert reply.status_code == 201
    assert reply.json().items() >= (BODY | {"rpm": 60, "tpm": None, "status": "pending", "revision": 1}).items()
    assert cast.config().tenants == []


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("slug", "Not A Slug"),
        ("slug", "import"),
        ("slug", "alpha\n-"),
        ("name", ""),
        ("name", "a\x00b"),
        ("owner", "nobody"),
        ("members", ["nobody"]),
        ("sensitivity", "secret"),
        ("models", ["nonesuch"]),
        ("models", "chat"),
        ("rpm", 0),
        ("rpm", 2**40),
        ("budget", "-1"),
        ("group", "nonesuch"),
        ("never_share", ["alpha"]),
        ("data_classes", ["x" * 200]),
        ("rmp", 5),
    ],
)
def test_bad_input_names_its_field_and_changes_nothing(cast, field, value):
    assert cast.server
    api = cast.api(cast.operator)
    before = ChangeRecord.objects.count(), Person.objects.count()
    reply = api.post("/api/v1/tenants/", BODY | {"owner": "new@saltern.test", field: value})
    assert (reply.status_code, list(reply.json())) == (400, [field])
    assert (ChangeRecord.objects.count(), Person.objects.count(), Tenant.objects.count()) == (*before, 0)


@pytest.mark.parametrize(
    ("body", "status"),
    [("[1]", 400), ("{", 400), ("[" * 100_000, 400), ('{"name": "' + "x" * 2_000_000 + '"}', 413)],
    ids=["list", "broken", "deep", "large"],
)
def test_a_malformed_body_is_refused(cast, body, status):
    assert cast.api(cast.operator).post("/api/v1/tenants/", body, content_type="application/json").status_code == status


def test_half_a_character_is_refused_by_field(cast):
    body = json.dumps(BODY | {"sensitivity": "\ud800"})
    reply = cast.api(cast.operator).post("/api/v1/tenants/", body, content_type="application/json")
    assert (reply.status_code, list(reply.json())) == (400, ["sensitivity"])


def test_the_form_shows_a_refusal_beside_its_field_and_keeps_what_was_typed(cast):
    fields = BODY | {"models": [f"chat@{cast.server}"], "isolation": "shared", "cache_scope": "tenant"}
    page = cast.browser(cast.operator).post("/tenants/new/", fields | {"sensitivity": "regulated", "name": "<b>A</b>"})
    refusal = "The policy puts regulated tenants on a dedicated server. An operator registers one under Servers."
    assert page.context["form"].errors == {"isolation": [refusal]}
    assert "&lt;b&gt;A&lt;/b&gt;" in page.text


def test_a_name_on_two_servers_must_be_qualified(cast):
    assert cast.server
    cast.add_server("second")
    api = cast.api(cast.operator)
    assert "chat@pool or chat@second" in api.post("/api/v1/tenants/", BODY).json()["models"][0]
    assert api.post("/api/v1/tenants/", BODY | {"models": ["chat@second"]}).json()["placement"] == {"chat": "second"}


@pytest.mark.parametrize("owner_first", [True, False])
def test_it_takes_both_signatures_in_either_order(cast, owner_first):
    tenant = cast.request()
    steps = [(signing.approve, cast.owner), (signing.confirm_isolation, cast.security)]
    statuses = []
    for sign, person in steps if owner_first else reversed(steps):
        sign(tenant, actor=person, reason="Yes")
        statuses.append(Tenant.objects.get().status)
    assert statuses == ["pending", "provisioning"]


def test_signing_twice_does_not_stand_in_for_the_other_signature(cast):
    tenant = cast.request()
    signing.approve(tenant, actor=cast.owner, reason="Yes")
    with pytest.raises(Conflict, match="already has"):
        signing.approve(tenant, actor=cast.owner, reason="Yes again")
    assert Tenant.objects.get().status == "pending"


@pytest.mark.parametrize("who", ["operator", "owner"])
def test_neither_the_requester_nor_the_owner_can_confirm_even_as_a_security_owner(cast, who):
    tenant, person = cast.request(), getattr(cast, who)
    people.grant_roles(person, actor=SETUP, roles=["operator", "security"], reason="Both hats")
    with pytest.raises(PermissionDenied, match="neither wrote"):
        signing.confirm_isolation(tenant, actor=person, reason="Trust me")


def test_an_automation_account_is_no_second_person(cast):
    robot = Person.objects.create(email="robot@saltern.test", is_automation=True, granted_roles=["security"])
    with pytest.raises(PermissionDenied):
        signing.confirm_isolation(cast.request(), actor=robot, reason="Beep")


def test_an_edit_voids_an_earlier_approval_even_when_it_is_edited_back(cast):
    tenant = cast.request(rpm=10)
    signing.approve(tenant, actor=cast.owner, reason="Ten is fine")
    for rpm in (1000, 10):
        requests.change_tenant(tenant, actor=cast.operator, rpm=rpm, reason="Second thoughts")
    signing.confirm_isolation(tenant, actor=cast.security, reason="Fine")
    assert Tenant.objects.get().status == "pending"
    assert "Signed revision 1, before an edit" in cast.browser(cast.owner).get("/tenants/alpha/approval/").text
    signing.approve(tenant, actor=cast.owner, reason="Still fine")
    assert Tenant.objects.get().status == "provisioning"


def test_a_signature_on_a_stale_revision_is_refused(cast):
    requests.change_tenant(cast.request(), actor=cast.operator, models=["chat", "large"], reason="More")
    api = cast.api(cast.owner)
    assert api.post("/api/v1/tenants/alpha/approve/", {"reason": "Yes", "revision": 1}).status_code == 409
    assert api.post("/api/v1/tenants/alpha/approve/", {"reason": "Yes", "revision": 2}).status_code == 200


def test_a_rejected_tenant_ends_and_keeps_its_slug(cast):
    tenant = cast.request()
    signing.reject(tenant, actor=cast.security, reason="No")
    assert Tenant.objects.get().status == "rejected"
    assert "slug" in cast.api(cast.operator).post("/api/v1/tenants/", BODY).json()
    with pytest.raises(Conflict):
        signing.approve(tenant, actor=cast.owner, reason="Too late")


def test_a_pending_tenant_can_have_no_key(cast):
    with pytest.raises(Conflict, match="pending"):
        keys.issue_key(cast.request(), actor=cast.owner, name="early")


def test_a_tenant_is_live_only_once_every_replica_has_its_config_and_salt(cast):
    tenant = verifying(cast)
    cast.report("slow")
    lifecycle.clear_tenant(tenant, actor=SETUP, reason="Passed")
    cast.report("quick")
    take_live()
    assert blocked_by(tenant) == ("Proxy", f"Waiting for slow to confirm config version {tenant.config_version}.")
    cast.report("slow", unread_salts=["salts/first"])
    take_live()
    assert blocked_by(tenant) == ("Salt", "Waiting for slow to confirm the salt.")
    assert Tenant.objects.get().status == "verifying"
    cast.report("slow")
    take_live()
    assert (Tenant.objects.get().status, blocked_by(tenant)) == ("live", None)


def test_nothing_goes_live_without_any_gateway(cast):
    lifecycle.clear_tenant(verifying(cast), actor=SETUP, reason="Passed")
    take_live()
    assert Tenant.objects.get().status == "verifying"


def test_a_vacant_duty_keeps_a_tenant_from_being_served(cast):
    tenant = verifying(cast)
    Duty.objects.filter(kind="retesting").delete()
    lifecycle.clear_tenant(tenant, actor=SETUP, reason="Passed")
    assert cast.config().tenants[0].state == "verifying"
    assert blocked_by(tenant) == ("Inventory", "A security owner must name someone for these duties: retesting.")


def test_a_duty_that_falls_vacant_after_verification_still_holds_a_tenant_back(cast):
    lifecycle.clear_tenant(verifying(cast), actor=SETUP, reason="Passed")
    Duty.objects.filter(kind="retesting").delete()
    cast.report()
    take_live()
    assert Tenant.objects.get().status == "verifying"


def test_suspending_and_resuming_is_no_way_around_verification(cast):
    tenant = verifying(cast)
    lifecycle.suspend_tenant(tenant, actor=cast.operator, reason="Pause")
    lifecycle.resume_tenant(tenant, actor=cast.operator, reason="Go on")
    assert (tenant.status, cast.config().tenants[0].state) == ("verifying", "verifying")


def test_a_tenant_is_not_cleared_while_a_rise_in_sensitivity_waits_to_be_signed(cast):
    tenant = verifying(cast)
    requests.change_tenant(tenant, actor=cast.owner, sensitivity="confidential", reason="Customer data")
    lifecycle.clear_tenant(tenant, actor=SETUP, reason="Passed")
    assert cast.config().tenants[0].state == "verifying"
    lifecycle.clear_tenant(cast.sign(tenant), actor=SETUP, reason="Passed")
    assert cast.config().tenants[0].state == "serving"


def test_a_tenant_whose_owner_has_left_is_not_cleared(cast):
    tenant = verifying(cast)
    Person.objects.filter(pk=cast.owner.pk).update(is_active=False)
    lifecycle.clear_tenant(tenant, actor=SETUP, reason="Passed")
    assert cast.config().tenants[0].state == "verifying"


@pytest.mark.parametrize(("rpm", "may_confirm"), [(5, True), (50, False)])
def test_a_security_owner_who_widens_a_request_is_told_that_nobody_can_confirm_it(cast, rpm, may_confirm):
    tenant = cast.request(rpm=10)
    cast.api(cast.security).patch("/api/v1/tenants/alpha/", {"rpm": rpm, "reason": "Fitter"})

    page = cast.browser(cast.security).get(f"/tenants/{tenant.slug}/approval/")

    assert ("confirm" in page.context["may"], "Nobody can confirm" in page.text) == (may_confirm, not may_confirm)
