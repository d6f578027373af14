from contextlib import contextmanager

import pytest

from audit.actions import audited_transaction
from audit.tasks import sign_and_verify_chain
from notices import announcements
from notices.models import Notice
from tenants.actions import lifecycle, people, policy, signing
from tenants.actions.maintainers import name_maintainer
from tenants.actions.requests import change_tenant
from tenants.models import Tenant
from tests.audit.tampering import alter, write
from tests.audit.vault_marks import worker
from tests.cast import SETUP
from tests.tenants.test_inbox import imported
from usage.actions import AlertFinding, clear_alert, raise_alert

__all__ = ["worker"]


@contextmanager
def sends(*expected):
    """The block writes just these notices: topics, each with the roles that are mailed."""
    known = list(Notice.objects.values_list("pk", flat=True))
    yield
    assert list(expected) == sorted(
        (notice.topic, sorted(delivery.recipient.partition("@")[0] for delivery in notice.deliveries.all()))
        for notice in Notice.objects.exclude(pk__in=known)
    )


def test_signers_are_asked_once_and_again_after_an_edit(cast):
    with sends(("approval.waiting", ["owner", "security"])):
        tenant = cast.request()
    with sends():
        signing.approve(tenant, actor=cast.owner, reason="Yes")
    with sends(("approval.waiting", ["owner", "security"])):
        change_tenant(tenant, actor=cast.operator, reason="More", rpm=5)


def test_a_change_whose_notice_cannot_be_written_is_not_made(cast, monkeypatch):
    monkeypatch.setattr(announcements, "notify_each", lambda drafts: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cast.request()
    assert not Tenant.objects.exists()


def test_partners_owners_are_asked_under_their_own_tenant_and_again_when_the_group_changes(cast):
    policy.create_group(actor=SETUP, name="lab")
    partner = cast.tenant("bravo", owner=cast.outsider.email, group="lab")
    with sends(("approval.sharing", ["outsider"]), ("approval.waiting", ["owner", "security"])):
        cast.request("alpha", group="lab")
    assert Notice.objects.get(topic="approval.sharing").tenant == partner
    with sends(("approval.waiting", ["owner", "security"])):
        lifecycle.offboard_tenant(partner, actor=cast.operator, reason="Done")


def test_many_requests_at_once_make_one_mail(cast, monkeypatch):
    monkeypatch.setattr(announcements, "MAX_MAILS", 1)
    with sends(("approval.digest", ["security"]), ("approval.waiting", ["outsider"]), ("approval.waiting", ["owner"])):
        audited_transaction(lambda: (cast.request("alpha"), cast.request("bravo", owner=cast.outsider.email)))()


def test_the_requests_of_a_large_import_are_announced_in_its_transaction(cast):
    imported(cast, *[10] * 101)
    assert Notice.objects.filter(topic="approval.waiting").count() == 101


def test_a_security_owner_is_not_asked_to_confirm_what_they_wrote(cast):
    tenant = cast.request(rpm=5)
    with sends(("approval.waiting", ["owner"])):
        change_tenant(tenant, actor=cast.security, reason="More", rpm=50)


def test_a_script_that_makes_requests_one_by_one_does_not_flood_the_signers(cast, monkeypatch):
    monkeypatch.setattr(announcements, "MAX_MAILS", 1)
    cast.request("alpha")
    with sends(("approval.digest", ["security"]), ("approval.waiting", ["outsider"])):
        cast.request("bravo", owner=cast.outsider.email)
    with sends(("approval.waiting", ["member"])):
        cast.request("charlie", owner=cast.member.email)


def test_an_alert_is_announced_when_raised_and_when_cleared(cast):
    tenant = cast.tenant()
    with sends(("alert.raised", ["owner"])):
        alert = raise_alert(tenant, AlertFinding("budget_80", "Nearly spent", {"Spent": "81"}), actor=SETUP)
    assert Notice.objects.get(topic="alert.raised").body == "Nearly spent\nSpent: 81"
    with sends(("alert.cleared", ["owner"])):
        clear_alert(alert, actor=SETUP)
        clear_alert(alert, actor=SETUP)


def test_auditors_get_each_checkpoint_and_hear_of_a_broken_chain(cast, worker, settings):
    write(2)
    with sends(("checkpoint.signed", ["auditor"])):
        sign_and_verify_chain()
    mail = Notice.objects.get().body
    assert cast.api(cast.auditor).post("/api/v1/changes/verify/", {"checkpoint": mail}).json()["ok"]
    alter(1, reason="forged")
    settings.CHAIN_CHECK_SECONDS = 0
    with sends(("checkpoint.chain_broken", ["auditor", "security"])):
        sign_and_verify_chain()


def test_a_change_announces_no_earlier_one(cast):
    why = {"actor": cast.security, "reason": "Back from leave"}
    people.deactivate(cast.member, **why)
    people.reactivate(cast.member, **why)
    earlier = list(Notice.objects.values_list("pk", flat=True))

    people.grant_roles(cast.member, roles=["auditor"], **why)

    (notice,) = Notice.objects.exclude(pk__in=earlier)
    assert "gave the role auditor" in notice.subject


def test_the_owner_is_told_each_time_a_maintainer_may_approve(cast):
    tenant = cast.tenant()
    for may_approve in (True, False, True):
        name_maintainer(tenant, actor=cast.owner, email=cast.member.email, reason="Holiday", may_approve=may_approve)
    assert Notice.objects.filter(topic="access.maintainer_named", body__contains="approve them").count() == 2
