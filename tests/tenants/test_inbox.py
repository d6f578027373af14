import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from audit.actions import audited_transaction
from audit.models import ChangeRecord
from notices.models import Delivery
from tenants import attention
from tenants.actions import policy, servers, signing
from tenants.actions.requests import change_tenant, file_as_batch
from tenants.actions.self_service import request_own_tenant
from tenants.imports.applying import import_table
from tenants.imports.planning import plan_import
from tenants.models import RequestBatch, Signature, Tenant
from tenants.queries import approvals
from tests.cast import SETUP
from tests.tenants.imports.samples import lines, table_of

WHY = {"reason": "As agreed"}


def imported(cast, *limits, prefix="team"):
    """One pending tenant for each limit."""
    assert cast.server
    rows = [f"{prefix}-{n},Team {prefix} {n},{cast.owner},internal,chat,{rpm}" for n, rpm in enumerate(limits)]
    plan = import_table(table_of(lines("slug,name,owner,sensitivity,models,rpm", *rows)), actor=cast.operator)
    assert not plan.problems
    return RequestBatch.objects.latest("pk")


def sign(cast, person, **revisions):
    requests = [{"tenant": slug, "revision": revision} for slug, revision in revisions.items()]
    return cast.api(person).post("/api/v1/approvals/sign/", {"requests": requests, **WHY})


def review(cast, person, **query):
    return cast.browser(person).get("/approvals/sign/", query)


def statuses():
    return list(Tenant.objects.values_list("status", flat=True))


@pytest.fixture
def partner(cast):
    """A member of the group `lab`, owned by the outsider."""
    policy.create_group(actor=cast.operator, name="lab")
    return cast.tenant("partner", group="lab", owner=cast.outsider.email)


def test_two_calls_approve_many_and_each_signature_has_its_record(cast):
    cast.request("a"), cast.request("b")
    first = sign(cast, cast.owner, a=1, b=1)
    assert (first.status_code, statuses()) == (200, ["pending"] * 2)
    assert first.json()["signed"][1] == {"tenant": "b", "capacities": ["owner"], "applied": False}
    assert [one["applied"] for one in sign(cast, cast.security, a=1, b=1).json()["signed"]] == [True, True]
    assert statuses() == ["provisioning"] * 2
    signed = ChangeRecord.objects.filter(action__in=signing.RECORDED_AS.values())
    assert sorted(signed.values_list("tenant", "reason")) == [("a", "As agreed")] * 2 + [("b", "As agreed")] * 2


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda cast, b: change_tenant(b, actor=cast.operator, rpm=5, **WHY), 409),
        (lambda cast, b: signing.withdraw(b, actor=cast.operator, **WHY), 409),
        (lambda cast, b: signing.confirm_isolation(b, actor=cast.security, **WHY), 409),
        (
            lambda cast, b: policy.change_rule(
                "public", actor=cast.security, needs_dedicated=True, may_share=True, **WHY
            ),
            409,
        ),
        (lambda cast, b: approvals.open_request(b).authors.add(cast.security), 403),
    ],
    ids=["edited", "withdrawn", "signed", "against the policy", "own request"],
)
def test_one_that_cannot_be_signed_is_named_and_none_is_signed(cast, spoil, status):
    signing.approve(cast.request("a"), actor=cast.owner, **WHY)
    spoil(cast, cast.request("bravo", sensitivity="public"))
    signatures = Signature.objects.count()
    reply = sign(cast, cast.security, a=1, bravo=1)
    assert (reply.status_code, reply.json()["detail"][:5]) == (status, "bravo")
    assert (Signature.objects.count(), statuses()[0]) == (signatures, "pending")


@pytest.mark.parametrize(
    "requests",
    [[], [{"tenant": "a"}], [{"tenant": "a", "revision": 1}] * 2, [{"tenant": "a\0", "revision": 1}], ["a"], "a"],
    ids=repr,
)
def test_a_malformed_selection_is_refused(cast, requests):
    cast.request("a")
    reply = cast.api(cast.owner).post("/api/v1/approvals/sign/", {"requests": requests, **WHY})
    assert (reply.status_code, list(reply.json())) == (400, ["requests"])


def test_anothers_tenant_is_refused_like_one_that_does_not_exist(cast):
    cast.request("a")
    assert sign(cast, cast.outsider, a=7).text.replace("a:", "b:") == sign(cast, cast.outsider, b=7).text


def test_an_owner_who_is_a_security_owner_signs_once(cast):
    cast.request("a", owner=cast.security.email)
    assert [sign(cast, cast.security, a=1).status_code for _ in range(2)] == [200, 409]
    assert statuses() == ["pending"]


def test_a_batch_is_selected_by_one_link_and_an_edited_request_leaves_it(cast):
    batch = imported(cast, 10, 10, 10)
    cast.request("apart")
    change_tenant(Tenant.objects.get(slug="team-2"), actor=cast.operator, rpm=99, **WHY)
    assert f'/approvals/sign/?batch={batch.pk}">Review these 2<' in cast.browser(cast.owner).get("/approvals/").text
    assert review(cast, cast.owner, batch=batch.pk).context["ticks"] == ["team-0:1", "team-1:1"]
    assert batch.title not in cast.browser(cast.outsider).get(batch.get_absolute_url()).text


def test_a_batchs_source_is_linked_only_if_it_is_a_web_address(cast):
    cast.request("a")
    file = audited_transaction(file_as_batch)
    with pytest.raises(ValidationError):
        file(["a"], actor=cast.operator, title="Applied", source_url="javascript:alert(1)")
    file(["a"], actor=cast.operator, title="Applied", source_url="https://git.example.org/pull/7")
    assert 'href="https://git.example.org/pull/7"' in review(cast, cast.security).text
    (turn,) = cast.api(cast.security).get("/api/v1/approvals/").json()["results"]
    assert (turn["capacity"], turn["request"]["batch"]["source_url"]) == ("security", "https://git.example.org/pull/7")


def test_the_review_shows_what_is_common_and_puts_what_stands_out_first(cast):
    imported(cast, 10, 10, 9000, 10, "")
    compared = review(cast, cast.security).context["compared"]
    shared = {one.label: (one.value, one.exceptions) for one in compared.shared}
    assert (shared["Requests a minute"], shared["Allowed models"]) == (("10", 2), ("chat@pool", 0))
    assert [(row.turn.request.tenant.slug, row.unusual, row.cautions) for row in compared.rows[:3]] == [
        ("team-2", {"Requests a minute": "9,000"}, []),
        ("team-4", {"Requests a minute": "No limit"}, ["Has no limits."]),
        ("team-0", {}, []),
    ]


@pytest.mark.slow
def test_the_review_of_changes_shows_each_change_and_hides_the_never_share_list_from_the_owner(cast):
    change_tenant(cast.tenant("a", rpm=1), actor=cast.operator, rpm=2, **WHY)
    change_tenant(cast.tenant("b", rpm=1), actor=cast.operator, rpm=3, **WHY)
    change_tenant(
        cast.tenant("c", never_share=["rival"]), actor=cast.operator, never_share=[], sensitivity="public", **WHY
    )
    text = review(cast, cast.owner).text
    for words in ("1 → 2", "1 → 3", "internal → public", "Lowers its sensitivity", "Shortens its never-share list"):
        assert words in text
    assert ("rival" in text, "rival" in review(cast, cast.security).text) == (False, True)


def test_the_review_warns_of_a_move_to_a_model_that_is_not_cleared(cast):
    spare = cast.add_server("spare").served_models.get(name="chat")
    servers.clear_routes(spare, actor=SETUP, routes=[], **WHY)
    change_tenant(cast.tenant("a"), actor=cast.operator, models=["chat@spare"], **WHY)
    assert "chat@pool keeps serving meanwhile" in review(cast, cast.security).text


def test_an_imports_preview_remarks_a_never_share_slug_that_is_nowhere(cast):
    rows = [f"a,A,{cast.owner},internal,b;bb", f"b,B,{cast.owner},internal,a"]
    plan = plan_import(table_of(lines("slug,name,owner,sensitivity,never share", *rows)), actor=cast.operator)
    assert [[note for note in step.notes if "never-share" in note] for step in plan.steps] == [
        ["Its never-share list names bb, and no tenant has such a slug."],
        [],
    ]


def test_a_request_that_changed_under_the_page_comes_back_unticked(cast):
    imported(cast, 10, 10)
    ticks = review(cast, cast.owner).context["ticks"]
    change_tenant(Tenant.objects.get(slug="team-1"), actor=cast.operator, rpm=99, **WHY)
    page = cast.browser(cast.owner).post("/approvals/sign/", {"requests": ticks, **WHY})
    assert (page.status_code, Signature.objects.count()) == (409, 0)
    assert 'aria-label="Sign team-0" checked' in page.text
    assert 'value="team-1:2" aria-label="Sign team-1">' in page.text


def test_the_inbox_and_the_review_take_no_more_queries_for_more_requests(cast):
    browser = cast.browser(cast.security)

    def queries():
        with CaptureQueriesContext(connection) as made:
            browser.get("/approvals/"), browser.get("/approvals/sign/"), browser.get("/approvals/?show=all")
        return len(made)

    imported(cast, 1, 2)
    few = queries()
    imported(cast, *range(1, 9), prefix="more")
    assert queries() == few
    assert [item.title for item in attention.waiting_for(cast.owner)] == ["10 requests wait for your signature"]


@pytest.mark.slow
def test_signing_more_requests_takes_no_more_queries(cast):
    def queries(count, prefix):
        imported(cast, *[10] * count, prefix=prefix)
        for number in range(count):
            change_tenant(cast.tenant(f"{prefix}-live-{number}", rpm=1), actor=cast.operator, rpm=2, **WHY)
        revisions = dict(approvals.open_requests().values_list("tenant__slug", "tenant__revision"))
        with CaptureQueriesContext(connection) as made:
            sign(cast, cast.owner, **revisions)
            signed = sign(cast, cast.security, **revisions).json()["signed"]
        assert [one["applied"] for one in signed] == [True] * 2 * count
        return len(made)

    assert queries(1, "few") >= queries(5, "more")
    assert sorted(tenant.limits.rpm for tenant in cast.config().tenants) == [2] * 6 + [10] * 6
    assert Tenant.objects.values("salt").distinct().count() == 12


@pytest.mark.slow
def test_a_partner_finds_the_request_in_the_inbox_and_learns_no_terms(cast, partner):
    imported(cast, 10)
    joiner = Tenant.objects.get(slug="team-0")
    change_tenant(joiner, actor=cast.operator, group="lab", funder="Hush", reason="Hush")
    pages = [cast.browser(cast.outsider).get("/approvals/"), review(cast, cast.outsider)]
    for reply in [*pages, cast.api(cast.outsider).get("/api/v1/approvals/")]:
        assert ("Team team 0" in reply.text, "Hush" in reply.text) == (True, False)
    assert sign(cast, cast.outsider, **{"team-0": 1}).status_code == 409
    assert sign(cast, cast.outsider, **{"team-0": 2}).json()["signed"][0]["capacities"] == ["partner"]
    assert cast.api(cast.outsider).get("/api/v1/approvals/").json()["results"] == []


@pytest.mark.slow
def test_two_that_join_one_group_are_not_put_in_force_together(cast, partner):
    cast.request("a", group="lab"), cast.request("b", group="lab")
    assert [sign(cast, person, a=1, b=1).status_code for person in (cast.owner, cast.outsider)] == [200, 200]
    assert "Sign that one first" in sign(cast, cast.security, a=1, b=1).json()["detail"]
    assert statuses()[:2] == ["pending", "pending"]
    page = review(cast, cast.security)
    assert (page.context["ticks"], "A joins the same sharing group first" in page.text) == (["a:1"], True)


def test_an_answer_leads_to_the_next_request_and_the_last_to_its_tenant(cast):
    cast.request("a"), cast.request("b"), cast.request("c")
    browser = cast.browser(cast.owner)

    def answer(slug, choice="approve"):
        return browser.post(f"/tenants/{slug}/approval/", {"answer": choice, "revision": 1, **WHY})["Location"]

    assert [answer("b"), answer("c", "reject"), answer("a")] == [
        "/tenants/c/approval/",
        "/tenants/a/approval/",
        "/tenants/a/",
    ]


@pytest.mark.parametrize("choice", ["approve", "reject"])
def test_an_answer_to_a_request_that_has_just_closed_is_said_to_be_lost(cast, choice):
    signing.reject(cast.request("a"), actor=cast.security, reason="Too vague")
    page = cast.browser(cast.owner).post("/tenants/a/approval/", {"answer": choice, "revision": 1, **WHY}, follow=True)
    assert f"Your answer was not recorded. The request was already rejected by {cast.security}" in page.text
    assert "“Too vague”" in page.text


def test_so_is_a_partners(cast, partner):
    joiner = cast.request("a", group="lab")
    url = approvals.open_request(joiner).sharing_url(partner)
    signing.withdraw(joiner, actor=cast.operator, **WHY)
    page = cast.browser(cast.outsider).post(url, {"answer": "agree", "revision": 1, **WHY}, follow=True)
    assert "Your answer was not recorded" in page.text


@pytest.mark.django_db(transaction=True)
def test_ticking_all_and_unticking_one_signs_the_rest(cast, page_as):
    imported(cast, 10, 10, 10)
    page = page_as(cast.owner)
    page.goto("/approvals/")
    expect(page.get_by_role("button", name="Review the selection")).to_be_hidden()
    page.get_by_label("Select all on this page").check()
    page.get_by_label("Select team-1").uncheck()
    expect(page.get_by_text("2 selected")).to_be_visible()
    page.get_by_role("button", name="Review the selection").click()
    page.get_by_label("Reason").fill("As agreed")
    page.get_by_role("button", name="Sign the ticked requests").click()
    expect(page.get_by_role("status")).to_have_text("You signed 2 requests. 2 still wait.")
    assert [str(request.tenant) for request in approvals.awaiting(cast.owner)] == ["team-1"]


def test_a_change_among_new_tenants_lists_only_what_it_changes(cast):
    change_tenant(cast.tenant("live", rpm=60), actor=cast.operator, rpm=120, **WHY)
    imported(cast, 60, 60, 60)
    page = review(cast, cast.security, all=1)
    assert ("60 → 120" in page.text, "unchanged" in page.text) == (True, False)


def test_an_answer_to_an_edited_request_shows_the_edit_and_can_be_given_again(cast):
    tenant = cast.request(rpm=60, reason="For the helpdesk")
    browser, url = cast.browser(cast.security), f"/tenants/{tenant.slug}/approval/"
    answer = {"answer": "confirm", "revision": browser.get(url).context["form"]["revision"].value(), **WHY}
    change_tenant(tenant, actor=cast.operator, reason="More", rpm=120)

    stale = browser.post(url, answer)
    assert (stale.status_code, Signature.objects.count(), "Load it again" in stale.text) == (409, 0, False)
    assert all(text in stale.text for text in ("was not recorded", "For the helpdesk", "60 → <strong>120"))
    assert browser.post(url, answer).status_code == 409
    assert browser.post(url, answer | {"revision": stale.context["form"]["revision"].value()}).status_code == 302
    assert Signature.objects.get().revision == tenant.revision


def test_a_requester_can_withdraw_on_the_page_and_is_not_asked_for_the_signature_that_they_gave(cast):
    asked = {"name": "Mine", "sensitivity": "internal", "models": [f"chat@{cast.server.name}"]}
    tenant = request_own_tenant(actor=cast.outsider, approve=True, **asked, **WHY)
    assert cast.browser(cast.outsider).get(f"/tenants/{tenant.slug}/approval/").context["may"] == {"withdraw"}
    assert [each.person for each in Delivery.objects.filter(notice__topic="approval.waiting")] == [cast.security]
