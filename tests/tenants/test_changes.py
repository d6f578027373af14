import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants import attention
from tenants.actions import keys, signing
from tenants.actions.requests import change_tenant
from tenants.models import Key, Person, Salt
from tenants.queries import approvals


def served(cast):
    (tenant,) = cast.config().tenants
    return tenant.limits.rpm, sorted(tenant.models.items())


def test_narrowing_applies_at_once(cast):
    tenant = cast.tenant(rpm=100, models=["chat", "large"])
    assert change_tenant(tenant, actor=cast.owner, rpm=10, models=["chat"], reason="Less") is None
    assert served(cast) == (10, [("chat", "pool")])


@pytest.mark.parametrize(
    "wider",
    [
        {"rpm": 101},
        {"rpm": None},
        {"models": ["chat", "large"]},
        {"sensitivity": "public"},
        {"cache_scope": "tenant"},
        {"never_share": []},
        {"owner": "outsider@saltern.test"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_widening_waits_while_the_old_terms_keep_serving(cast, wider):
    tenant = cast.tenant(rpm=100, cache_scope="key", never_share=["rival"])
    api = cast.api(cast.operator)
    config, shown = cast.config(), api.get("/api/v1/tenants/alpha/").json()
    reply = api.patch("/api/v1/tenants/alpha/", wider | {"reason": "More"}).json()
    assert cast.config() == config
    assert reply == shown | {"revision": shown["revision"] + 1}
    cast.sign(tenant)
    assert api.get("/api/v1/tenants/alpha/").json().items() >= wider.items()


@pytest.mark.slow
def test_a_mixed_change_narrows_now_and_widens_later(cast):
    tenant = cast.tenant(rpm=100)
    change_tenant(tenant, actor=cast.owner, rpm=10, models=["large"], reason="Swap")
    assert served(cast) == (10, [])
    page = cast.browser(cast.security).get("/tenants/alpha/approval/")
    assert [(row.field, row.after) for row in page.context["rows"] if row.before != row.after] == [
        ("Allowed models", "large@pool")
    ]
    cast.sign(tenant)
    assert served(cast) == (10, [("large", "pool")])


@pytest.mark.slow
def test_signing_does_not_undo_a_narrowing_made_while_the_request_waited(cast):
    tenant = cast.tenant(rpm=100)
    change_tenant(tenant, actor=cast.owner, models=["chat", "large"], reason="More")
    change_tenant(tenant, actor=cast.security, rpm=5, reason="An incident")
    cast.sign(tenant)
    assert served(cast) == (5, [("chat", "pool"), ("large", "pool")])


@pytest.mark.slow
def test_a_model_is_removed_at_once_even_while_a_move_waits(cast):
    tenant = cast.tenant(models=["chat", "large"])
    cast.add_server("box", "dedicated")
    change_tenant(tenant, actor=cast.operator, isolation="dedicated", models=["chat", "large"], reason="Move")
    change_tenant(tenant, actor=cast.security, models=["chat"], reason="An incident")
    assert served(cast)[1] == [("chat", "pool")]


@pytest.mark.slow
def test_a_security_owner_who_only_trims_a_request_can_still_confirm_it(cast):
    tenant = cast.tenant(rpm=100)
    change_tenant(tenant, actor=cast.owner, rpm=900, reason="More")
    request = change_tenant(tenant, actor=cast.security, rpm=200, reason="Not that much")
    assert request.requested_by == cast.owner.email
    assert cast.sign(tenant).rpm == 200


def test_an_owner_is_told_that_a_request_changes_a_term_they_cannot_see(cast):
    change_tenant(cast.tenant(never_share=["rival"]), actor=cast.operator, never_share=[], reason="Friends now")
    page = cast.browser(cast.owner).get("/tenants/alpha/approval/").text
    assert "never-share list" in page
    assert "rival" not in page


def test_a_security_owner_who_widens_cannot_confirm_it(cast):
    tenant = cast.tenant(rpm=100)
    change_tenant(tenant, actor=cast.owner, rpm=200, reason="More")
    change_tenant(tenant, actor=cast.security, rpm=300, reason="Even more")
    with pytest.raises(PermissionDenied):
        signing.confirm_isolation(tenant, actor=cast.security, reason="Mine")


def test_the_second_of_two_editors_is_refused_and_overwrites_nothing(cast):
    tenant = cast.tenant(rpm=100)
    opened = tenant.revision
    change_tenant(tenant, actor=cast.owner, rpm=50, reason="First", revision=opened)
    reply = cast.api(cast.operator).patch("/api/v1/tenants/alpha/", {"rpm": 80, "reason": "Second", "revision": opened})
    assert (reply.status_code, served(cast)[0]) == (409, 50)


def test_the_change_form_sent_back_untouched_changes_nothing(cast):
    awkward = {"data_classes": ["a", "b; c"], "isolation_reason": "Two\nlines"}
    cast.tenant(budget=5, members=[cast.member.email], never_share=["rival"], **awkward)
    records = ChangeRecord.objects.count()
    for person in (cast.owner, cast.operator):
        browser = cast.browser(person)
        form = browser.get("/tenants/alpha/change/").context["form"]
        fields = {field.name: field.value() for field in form if field.value() is not None} | {"reason": "None"}
        fields["isolation_reason"] = fields["isolation_reason"].replace("\n", "")  # As a browser does.
        assert browser.post("/tenants/alpha/change/", fields).status_code == 302
    assert ChangeRecord.objects.count() == records


def test_a_rejected_change_leaves_the_tenant_as_it_was(cast):
    tenant = cast.tenant(rpm=100)
    change_tenant(tenant, actor=cast.owner, rpm=200, reason="More")
    signing.reject(tenant, actor=cast.security, reason="No")
    assert (tenant.status, served(cast)[0], approvals.open_request(tenant)) == ("live", 100, None)


def test_a_rise_in_sensitivity_reopens_both_signatures_and_asks_for_a_new_salt(cast):
    tenant = cast.tenant()
    review = change_tenant(tenant, actor=cast.security, sensitivity="confidential", reason="Customer data")
    assert tenant.sensitivity == "confidential"
    assert [line.signature for line in approvals.lines(review)] == [None, None]
    assert "rose from internal" in Salt.objects.get().renewal_reason
    with pytest.raises(Conflict, match="cannot be rejected or withdrawn"):
        signing.reject(tenant, actor=cast.owner, reason="Not now")
    assert approvals.open_request(cast.sign(tenant)) is None


def test_a_rise_that_needs_a_dedicated_server_is_served_from_the_old_one_until_signed(cast):
    tenant, box = cast.tenant(), cast.add_server("box", "dedicated")
    with pytest.raises(ValidationError, match="dedicated server"):
        change_tenant(tenant, actor=cast.operator, sensitivity="regulated", reason="Health data")
    move = {"sensitivity": "regulated", "isolation": "dedicated", "models": ["chat"]}
    change_tenant(tenant, actor=cast.operator, reason="Health data", **move)
    assert served(cast)[1] == [("chat", "pool")]
    cast.sign(tenant)
    box.refresh_from_db()
    assert (served(cast)[1], box.dedicated_to) == ([("chat", "box")], tenant)


def test_a_transfer_needs_the_new_owner_and_flags_the_keys_that_the_old_one_saw(cast):
    tenant = cast.tenant()
    keys.issue_key(tenant, actor=cast.owner, name="old")
    change_tenant(tenant, actor=cast.owner, owner=cast.outsider.email, reason="Moving on")
    with pytest.raises(PermissionDenied):
        signing.approve(tenant, actor=cast.owner, reason="For them")
    assert cast.api(cast.outsider).post("/api/v1/tenants/alpha/approve/", {"reason": "Mine"}).status_code == 200
    cast.sign(tenant)
    assert Key.objects.get().needs_replacing
    assert [item.kind for item in attention.waiting_for(Person.objects.get(pk=cast.outsider.pk))] == ["Key"]
    assert cast.api(cast.owner).get("/api/v1/tenants/alpha/").status_code == 404


@pytest.mark.parametrize("values", [{"never_share": []}, {"group": "any"}], ids=str)
def test_an_owner_cannot_probe_for_other_tenants_through_sharing(cast, values):
    cast.tenant()
    assert cast.api(cast.owner).patch("/api/v1/tenants/alpha/", values | {"reason": "?"}).status_code == 403


def test_anothers_dedicated_model_looks_to_an_owner_like_none_at_all(cast):
    cast.tenant()
    cast.add_server("box", "dedicated", ["private"])
    api = cast.api(cast.owner)
    hidden, absent = (
        api.patch("/api/v1/tenants/alpha/", {"models": [name], "reason": "?"}).text.replace(name, "")
        for name in ("private", "nonesuch")
    )
    assert hidden == absent
