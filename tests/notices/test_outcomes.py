from notices import outcomes
from notices.actions import notify
from notices.models import Notice
from tenants.actions import lifecycle, maintainers, policy, signing
from tenants.actions.requests import change_tenant
from tenants.models import Salt
from tenants.queries import approvals
from tests.cast import SETUP
from tests.notices.test_announcements import sends

WHY = {"reason": "Asked"}


def name(tenant, person, **options):
    return maintainers.name_maintainer(tenant, actor=tenant.owner, email=person.email, **options, **WHY)


def test_a_rejection_is_told_with_its_reason_to_the_owner_and_whoever_asked(cast):
    tenant = cast.request()
    with sends(("outcome.rejected", ["operator", "owner"])):
        signing.reject(tenant, actor=cast.security, reason="Name a funder")
    notice = Notice.objects.get(topic="outcome.rejected")
    assert (notice.subject, notice.body) == (
        "The tenant Alpha was rejected",
        f"Rejected by {cast.security}. Reason: Name a funder",
    )


def test_approval_and_going_live_are_each_told_once(cast):
    tenant = cast.request()
    with sends(("outcome.approved", ["operator", "owner"])):
        cast.sign(tenant)
    assert "Reason: confirmed" in Notice.objects.get(topic="outcome.approved").body
    Salt.objects.update(path="salts/1")
    lifecycle.begin_verifying(tenant, actor=SETUP)
    lifecycle.clear_tenant(tenant, actor=SETUP, reason="Checked")
    cast.report()
    with sends(("outcome.live", ["operator", "owner"])):
        lifecycle.go_live(tenant, actor=SETUP)
        change_tenant(tenant, actor=cast.owner, name="Renamed", **WHY)


def test_a_maintainer_is_asked_and_told_only_while_they_are_one(cast):
    tenant = cast.tenant(rpm=1)
    with sends(("access.maintainer_named", ["member", "owner"])):
        maintainer = name(tenant, cast.member, may_approve=True)
    with sends(("approval.waiting", ["member", "owner", "security"]), ("outcome.rejected", ["member"])):
        change_tenant(tenant, actor=cast.member, rpm=2, **WHY)
        signing.reject(tenant, actor=cast.owner, **WHY)
    with sends(("alert", ["member", "owner"])):
        notify("alert", key="one", subject="Slow", body="", tenant=tenant, people=[cast.owner])
    change_tenant(tenant, actor=cast.member, rpm=3, **WHY)
    maintainers.remove_maintainer(maintainer, actor=cast.owner, **WHY)
    with sends(("outcome.rejected", ["owner"])):
        signing.reject(tenant, actor=cast.security, **WHY)


def test_a_partners_refusal_is_told_without_their_words(cast):
    policy.create_group(actor=cast.operator, name="lab")
    partner, tenant = cast.tenant("partner", group="lab", owner=cast.outsider.email), cast.tenant()
    change_tenant(tenant, actor=cast.operator, group="lab", **WHY)
    with sends(("outcome.declined", ["operator", "owner"])):
        signing.decline_to_share(approvals.open_request(tenant), partner, actor=cast.outsider, reason="Distrust")
    assert Notice.objects.get(topic="outcome.declined").body == "The owner of Partner declined to share its cache."


def test_a_run_of_good_news_is_only_shown_but_bad_news_is_still_mailed(cast, monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_MAILS", 1)
    first, second, third = map(cast.request, "abc")
    cast.sign(first)
    with sends(("outcome.approved", []), ("outcome.rejected", ["operator", "owner"])):
        cast.sign(second)
        signing.reject(third, actor=cast.security, **WHY)
