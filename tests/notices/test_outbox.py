import pytest
from django.db import transaction

from notices.actions import notify
from notices.models import Delivery, Notice
from tenants.models import Person


def test_an_occasion_is_told_once_and_each_person_gets_one_mail(cast):
    for subject in ("First", "Second"):
        notify("rotation", key="once", subject=subject, body="", people=[cast.owner, cast.owner])
    assert [(row.notice.subject, row.person, row.status) for row in Delivery.objects.all()] == [
        ("First", cast.owner, "shown")
    ]


def test_a_notice_is_undone_with_its_cause(cast):
    with transaction.atomic():
        notify("rotation", key="undone", subject="Soon", body="", people=[cast.owner])
        transaction.set_rollback(True)
    assert not Notice.objects.exists()


@pytest.mark.parametrize("trait", [{"is_active": False}, {"is_automation": True}])
def test_leavers_and_automation_get_no_mail(db, trait):
    notify(
        "rotation", key="k", subject="Soon", body="", people=[Person.objects.create(email="x@saltern.test", **trait)]
    )
    assert not Delivery.objects.exists()


def test_people_without_a_role_see_their_tenants_notices_but_not_who_else_got_them(cast):
    alpha, bravo = cast.tenant("alpha"), cast.tenant("bravo", owner=cast.outsider.email)
    Notice.objects.all().delete()  # Those that asked for their signatures.
    notify("rotation", key="a", subject="For alpha", body="<script>", tenant=alpha, people=[cast.owner, cast.security])
    notify("rotation", key="b", subject="For bravo", body="", tenant=bravo, people=[cast.outsider])
    notify("restore", key="c", subject="For staff", body="", people=[cast.security])
    (seen,) = cast.api(cast.owner).get("/api/v1/notices/").json()["results"]
    assert [delivery["recipient"] for delivery in seen["deliveries"]] == [cast.owner.email]
    assert "&lt;script&gt;" in cast.browser(cast.owner).get(f"/notices/{seen['id']}/").text
    auditor = cast.api(cast.auditor)
    assert len(auditor.get("/api/v1/notices/", {"status": "shown"}).json()["results"]) == 3
    assert len(auditor.get("/api/v1/notices/", {"topic": "rotation", "tenant": "bravo"}).json()["results"]) == 1
