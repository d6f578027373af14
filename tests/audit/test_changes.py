import csv
import io
from datetime import timedelta

from django.utils import timezone

from audit import chain
from audit.actions import audited_transaction, record
from audit.models import ChangeRecord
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
