import csv
import io
from datetime import datetime, timedelta

from django.utils import timezone

from audit import chain
from audit.actions import audited_transaction, record
from audit.models import ChangeRecord
from tenants.actions.people import set_time_zone
from tenants.actions.requests import change_tenant
from tests.audit.tampering import write
from tests.cast import SETUP


def exported(client, **query):
    content = b"".join(client.get("/api/v1/changes/export/", query).streaming_content)
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_filters_combine(cast):
    cast.tenant("alpha")
    cast.request("bravo")
    auditor, today = cast.api(cast.auditor), timezone.localdate()

    def found(**query):
        return [(row["tenant"], row["action"]) for row in auditor.get("/api/v1/changes/", query).json()["results"]]

    assert found(action="tenant.req") == [("bravo", "tenant.requested"), ("alpha", "tenant.requested")]
    assert found(tenant="alpha", actor="OWNER", since=today, until=today) == [("alpha", "request.approved")]
    assert found(action="Tenant requested") == found(action="requested") == found(action="tenant.req")
    assert found(action="isolation confirmed") == [("alpha", "request.isolation_confirmed")]
    assert found(action="quested") == []
    assert ("alpha", "tenant.cleared") in set(found()) - set(found(by="people"))
    assert ("alpha", "request.approved") in found(by="people")
    assert found(since=today + timedelta(days=1)) == found(until=today - timedelta(days=1)) == []
    assert auditor.get("/api/v1/changes/", {"since": "yesterday"}).status_code == 400


def numbers(api, **query):
    reply = api.get("/api/v1/changes/", query)
    assert reply.status_code == 200, reply.text
    return [row["number"] for row in reply.json()["results"]]


def test_a_filter_takes_a_tenants_name_and_the_word_for_a_changed_field(cast):
    tenant = cast.tenant("team-a", name="Alpha Research", rpm=100)
    cast.request("alpha-2", name="Alphabet")
    change_tenant(tenant, actor=cast.operator, reason="See INC-42", rpm=50)
    change_tenant(tenant, actor=cast.operator, reason="Apart", never_share=["alpha-2"])
    apart, lowered = ChangeRecord.objects.filter(action="tenant.changed").values_list("number", flat=True)
    auditor, owner = cast.api(cast.auditor), cast.api(cast.owner)

    for name in ("Alpha", "alpha research", "TEAM-A"):
        assert numbers(auditor, tenant=name) == numbers(auditor, tenant="team-a") != []
    for word in ("limit", "Rate limits", "rpm", "requests a minute"):
        assert numbers(auditor, action=word) == numbers(owner, q=word) == [lowered]
    assert numbers(owner, q="inc-42") == [lowered]
    assert (numbers(auditor, action="never share"), numbers(owner, action="never share")) == ([apart], [])
    page = cast.browser(cast.auditor).get("/changes/", {"tenant": "Alpha", "action": "cleared"})
    assert [change.action for change in page.context["page"].rows] == ["tenant.cleared"]


def test_times_of_day_bound_the_list_in_any_zone(cast, monkeypatch):
    auditor, written = cast.api(cast.auditor), []
    with monkeypatch.context() as patch:
        for clock in ("14:02:59.9", "14:03:00", "14:03:40", "14:04:00"):
            patch.setattr(timezone, "now", lambda clock=clock: datetime.fromisoformat(f"2025-12-25T{clock}Z"))
            write()
            written.insert(0, ChangeRecord.objects.first().number)
    _, late, sharp, early = written

    for since in ("2025-12-25T14:03:00Z", "2025-12-25T15:03+01:00", "2025-12-25T15:03:00 01:00", "2025-12-25 14:03"):
        assert numbers(auditor, since=since, until="2025-12-25") == written[:3]
    assert numbers(auditor, until="2025-12-25T14:03Z") == [late, sharp, early]
    assert numbers(auditor, until="2025-12-25T14:03:00Z") == [sharp, early]
    for bad in ("14:03", "2025-02-30", "2025-12-25T25:00", "0001-01-01T00:00+14:00", "2025-12-25T14:03+99"):
        assert "Give a day" in auditor.get("/api/v1/changes/", {"since": bad}).json()["since"][0]
    assert len(numbers(auditor, since="0001-01-01", until="9999-12-31")) == ChangeRecord.objects.count()

    set_time_zone(actor=cast.auditor, time_zone="Asia/Tokyo")
    minute = {"since": "2025-12-25", "since_time": "23:03", "until": "2025-12-25T14:03Z"}
    page = cast.browser(cast.auditor).get("/changes/", minute)
    assert [change.number for change in page.context["page"].rows] == [late, sharp]
    assert page.text.count('value="23:03"') == 2


def test_a_follower_gets_every_record_once_in_order_and_can_verify_them(cast):
    cast.tenant()
    auditor, last, digest = cast.api(cast.auditor), 0, chain.ORIGIN
    while rows := auditor.get("/api/v1/changes/", {"after": last, "page_size": 4}).json()["results"]:
        for row in rows:
            last, digest = last + 1, chain.link(digest, row["text"])
            assert (row["number"], row["digest"]) == (last, digest)
    assert last == ChangeRecord.objects.count()

    following = auditor.get(auditor.get("/api/v1/changes/?after=1&page_size=2").json()["next"]).json()["results"]
    assert [row["number"] for row in following] == [4, 5]
    assert {row["text"] for row in cast.api(cast.owner).get("/api/v1/changes/?after=0").json()["results"]} == {None}
    for bad in ("-1", "1.5", "x", "9" * 30):
        assert auditor.get("/api/v1/changes/", {"after": bad}).status_code == 400


def test_a_whole_export_verifies_on_its_own(cast):
    cast.tenant()
    write(reason='Two\r\nlines, "quoted" and Zoë')
    digest = chain.ORIGIN
    for row in exported(cast.api(cast.auditor)):
        digest = chain.link(digest, row["text"])
        assert row["digest"] == digest
    assert digest == ChangeRecord.objects.first().digest


def test_a_reason_stays_text_in_a_spreadsheet_and_on_the_page(cast):
    write(reason="=1+1 <b>bold</b>")
    assert exported(cast.api(cast.auditor), action="test")[0]["reason"] == "'=1+1 <b>bold</b>"
    assert "&lt;b&gt;bold" in cast.browser(cast.auditor).get("/changes/").text


def test_an_owner_exports_their_own_records_without_the_hashed_text(cast):
    cast.request("bravo", owner=cast.outsider.email)
    cast.request("alpha", never_share=["bravo"])
    rows = exported(cast.api(cast.owner))
    assert {row["tenant"] for row in rows} == {"alpha"}
    assert "bravo" not in str(rows)


def test_only_staff_get_digests_as_they_would_confirm_a_guess_at_a_hidden_field(cast):
    cast.request("alpha")
    change = ChangeRecord.objects.filter(tenant="alpha").first()
    for person, shown in ((cast.owner, False), (cast.auditor, True)):
        api = cast.api(person)
        texts = [api.get("/api/v1/changes/").text, cast.browser(person).get(change.get_absolute_url()).text]
        assert [change.digest in text for text in (*texts, str(exported(api)))] == [shown] * 3


def test_a_record_carries_the_id_of_the_request_that_made_it(cast):
    cast.tenant()
    reply = cast.api(cast.operator).post(
        "/api/v1/tenants/alpha/suspend/", {"reason": "x"}, headers={"X-Request-Id": "mine"}
    )
    assert ChangeRecord.objects.first().request_id == reply["X-Request-Id"] != "mine"


def test_a_page_writes_times_for_people_and_leaves_out_what_stayed_empty(cast):
    before = {"budget": None, "name": "2026-01-01", "rpm": 0}
    after = {"budget": None, "name": "0001-01-01T00:00:00+14:00", "expires_at": "2027-03-01T12:30:45.123+01:00"}
    change = audited_transaction(record)(SETUP, "test.written", cast.server, before=before, after=after)

    shown = cast.browser(cast.auditor).get(change.get_absolute_url()).context["differences"]

    assert {row.field: (row.before, row.after) for row in shown} == {
        "name": ("2026-01-01", "0001-01-01T00:00:00+14:00"),
        "requests a minute": (0, None),
        "expires_at": (None, "2027-03-01 11:30 UTC"),
    }


def test_what_one_request_did_to_many_is_one_row_until_it_is_opened(cast):
    slugs = [cast.tenant(f"team-{number}").slug for number in range(5)]
    cast.api(cast.operator).post("/api/v1/selection/suspend/", {"tenants": slugs, "reason": "Maintenance"})
    browser = cast.browser(cast.security)

    def suspensions(**query):
        rows = browser.get("/changes/", query).context["rows"]
        return [(change, len(alike)) for change, _, _, alike in rows if change.action == "tenant.suspended"]

    ((first, others),) = suspensions()
    assert (others, len(suspensions(request_id=first.request_id))) == (4, 5)
