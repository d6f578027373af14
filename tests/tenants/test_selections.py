import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from audit.models import ChangeRecord
from notices.models import Notice
from rotation.models import Rotation
from tenants.actions import lifecycle, policy, selections
from tenants.actions.requests import change_tenant
from tenants.models import RequestBatch, Tenant
from tenants.operations import selections as operations
from tenants.queries import approvals
from usage.models import AMOUNTS, MonthTotal
from usage.months import Month

pytestmark = pytest.mark.slow

WHY = {"reason": "Maintenance"}


def call(cast, person, what, *slugs, **values):
    return cast.api(person).post(f"/api/v1/selection/{what}/", {"tenants": slugs, **values, **WHY})


def served(cast):
    return {tenant.slug: (tenant.state, tenant.limits.rpm) for tenant in cast.config().tenants}


def test_suspending_a_selection_reaches_the_config_even_if_one_was_suspended_meanwhile(cast):
    for slug in "abc":
        cast.tenant(slug)
    lifecycle.suspend_tenant(Tenant.objects.get(slug="a"), actor=cast.operator, **WHY)
    reply = call(cast, cast.security, "suspend", "a", "b")
    assert [tenant["status"] for tenant in reply.json()["tenants"]] == ["suspended"] * 2
    assert [state for state, _ in served(cast).values()] == ["suspended", "suspended", "serving"]
    assert selections.suspend_tenants.urgent


def test_suspending_many_takes_as_many_queries_as_one_and_records_each(cast):
    """A revocation cannot pre-empt a suspension, so it must not grow with the selection."""
    tenants, counts = [cast.tenant(slug) for slug in "abcdef"], []
    for selection in (tenants[:1], tenants[1:2], tenants[2:]):
        with CaptureQueriesContext(connection) as queries:
            selections.suspend_tenants(selection, actor=cast.security, **WHY)
        counts.append(len(queries))
    assert counts[1] == counts[2]
    assert {state for state, _ in served(cast).values()} == {"suspended"}
    records = ChangeRecord.objects.filter(action="tenant.suspended", after__status="suspended")
    assert dict(records.values_list("tenant", "number")) == dict(Tenant.objects.values_list("slug", "config_version"))


def test_staff_take_over_an_owners_suspension_in_a_selection_too(cast):
    lifecycle.suspend_tenant(cast.tenant("a"), actor=cast.owner, **WHY)
    call(cast, cast.security, "suspend", "a")
    assert cast.api(cast.owner).post("/api/v1/tenants/a/resume/", WHY).status_code == 403


@pytest.mark.parametrize(("what", "values"), [("suspend", {}), ("limits", {"rpm": 1})])
def test_a_selection_with_a_tenant_that_the_caller_only_sees_changes_nothing(cast, what, values):
    cast.tenant("a", rpm=5), cast.tenant("b", rpm=5, owner=cast.outsider.email, members=[cast.owner.email])
    reply = call(cast, cast.owner, what, "a", "b", **values)
    assert (reply.status_code, reply.json()["detail"][:2]) == (403, "b:")
    assert set(served(cast).values()) == {("serving", 5)}


def test_lower_limits_apply_at_once_and_higher_ones_wait_in_one_batch(cast):
    cast.tenant("a", rpm=100, tpm=7), cast.tenant("b", rpm=10), cast.tenant("c", rpm=20)
    page = cast.browser(cast.operator).post("/selection/limits/", {"tenants": [*"abc"], "rpm": 50, **WHY}, follow=True)
    assert "Saved the limits of 3 tenants. For 2, the change waits" in page.text
    assert [rpm for _, rpm in served(cast).values()] == [50, 10, 20]
    assert Tenant.objects.get(slug="a").tpm == 7
    assert sorted(str(request.tenant) for request in RequestBatch.objects.get().requests.all()) == ["b", "c"]


def test_removing_a_limit_must_be_asked_for_and_waits(cast):
    tenant, browser = cast.tenant("a", rpm=100), cast.browser(cast.owner)
    form = {"tenants": ["a"], **WHY}
    assert "Give at least one limit" in browser.post("/selection/limits/?tenant=a", form).text
    assert browser.post("/selection/limits/?tenant=a", {"rpm": 5, "removed": ["rpm"], **form}).status_code == 400
    browser.post("/selection/limits/", {"removed": ["rpm"], **form})
    assert (served(cast)["a"][1], approvals.open_request(tenant).terms.rpm) == (100, None)


def test_a_sharing_group_is_rotated_once_and_a_refusal_rotates_nobody(cast):
    policy.create_group(actor=cast.operator, name="lab")
    cast.tenant("a", group="lab"), cast.tenant("b", group="lab"), cast.tenant("c"), cast.request("d")
    assert (call(cast, cast.security, "rotate", *"abcd").status_code, Rotation.objects.count()) == (409, 0)
    assert len(call(cast, cast.security, "rotate", *"abc").json()["rotations"]) == Rotation.objects.count() == 2
    assert "already under way" in cast.browser(cast.security).get("/selection/rotate/?tenant=b").text


def test_the_page_names_whose_traffic_stops_among_all_that_match(cast, monkeypatch):
    cast.tenant("a"), cast.tenant("b", models=["large"]), cast.request("c")
    browser = cast.browser(cast.operator)
    page = browser.get("/selection/suspend/", {"all": 1, "model": "chat", "tenant": "b"})
    assert (page.context["ticks"], page.context["back"]) == (["a"], "/tenants/?model=chat")
    assert [(tenant.slug, why) for tenant, why in page.context["left_out"]] == [("c", "It is pending.")]
    assert browser.get("/selection/suspend/", {"all": 1, "status": "mistyped"}).context["ticks"] == []
    monkeypatch.setattr(operations, "MAX_TENANTS", 2)
    assert "More than 2 tenants match" in browser.get("/selection/suspend/", {"all": 1}).text


def test_resuming_a_selection_shows_why_each_was_suspended_and_skips_no_checks(cast):
    tenants, browser = [cast.tenant("a"), cast.approved("b"), cast.tenant("c")], cast.browser(cast.operator)
    assert "/selection/resume/" not in browser.get("/tenants/").text
    selections.suspend_tenants(tenants[:2], actor=cast.security, reason="A leaked key")

    assert "/selection/resume/" in browser.get("/tenants/").text
    page = browser.get("/selection/resume/", {"all": 1})
    assert (page.context["ticks"], page.text.count("A leaked key")) == (["a", "b"], 2)
    reply = call(cast, cast.operator, "resume", *"abc")
    assert [tenant["status"] for tenant in reply.json()["tenants"]] == ["live", "provisioning", "live"]
    assert [state for state, _ in served(cast).values()] == ["serving", "verifying", "serving"]


def test_an_owner_resumes_nothing_if_staff_suspended_one_of_the_selection(cast):
    lifecycle.suspend_tenant(cast.tenant("a"), actor=cast.owner, **WHY)
    lifecycle.suspend_tenant(cast.tenant("b"), actor=cast.security, **WHY)

    assert call(cast, cast.owner, "resume", "a", "b").status_code == 403
    assert {state for state, _ in served(cast).values()} == {"suspended"}
    assert call(cast, cast.owner, "resume", "a").status_code == 200


def test_rejecting_a_selection_is_all_or_none_and_tells_each_owner_why(cast):
    cast.request("a")
    change_tenant(cast.tenant("b", rpm=5), actor=cast.operator, rpm=50, **WHY)
    change_tenant(cast.tenant("c"), actor=cast.operator, sensitivity="confidential", **WHY)
    browser = cast.browser(cast.security)
    page = browser.get("/approvals/reject/").context
    assert 'name="requests" value="a:1"' in browser.get("/approvals/reject/").text
    assert [turn.request.tenant.slug for turn in page["left_out"]] == ["c"]

    for refused in (page["left_out"][0].token, "b:1"):
        assert browser.post("/approvals/reject/", {"requests": ["a:1", refused], **WHY}).status_code == 409
        assert approvals.open_requests().count() == 3

    browser.post("/approvals/reject/", {"requests": page["ticks"], "reason": "No room"})
    assert list(Tenant.objects.values_list("status", "rpm"))[:2] == [("rejected", None), ("live", 5)]
    told = Notice.objects.filter(topic="outcome.rejected", body__contains="No room", deliveries__person=cast.owner)
    assert sorted(notice.tenant.slug for notice in told) == ["a", "b"]


@pytest.mark.parametrize("path", ["/selection/limits/?tenant=spent&tenant=frugal", "/tenants/spent/change/"])
def test_a_page_names_those_whom_a_lower_budget_stops_and_asks_again(cast, path):
    spent, _ = cast.tenant("spent"), cast.tenant("frugal")
    line = {"tenant": "spent", "key": f"{0:032x}", "server": "pool", "model": "chat", "month": Month.now().first_day}
    MonthTotal.objects.create(**line, **dict.fromkeys(AMOUNTS, 7))
    browser = cast.browser(cast.operator)
    form = browser.get(path).context["form"]
    fields = {each.name: each.value() for each in form if each.value() is not None}
    fields |= {"tenants": ["spent", "frugal"], "budget": 5, **WHY}

    asked = browser.post(path, fields)
    spent.refresh_from_db()
    assert (asked.status_code, spent.budget, 'name="stop_spent"' in asked.text) == (400, None, True)
    assert re.search(r"requests of spent \(spent \S*7\S*\) at once", asked.text)
    assert browser.post(path, fields | {"stop_spent": "on"}).status_code == 302
    spent.refresh_from_db()
    assert spent.budget == 5
