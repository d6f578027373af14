from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from audit.models import ChangeRecord
from evidence import tasks
from evidence.actions.statements import sign_statement, withdraw_statement
from evidence.attention import waiting_for
from evidence.models import Statement
from notices.models import Notice

LOGS = {"kind": "logs", "server": "pool", "note": "Shipped to the log store."}


def states(api):
    return {(r["kind"], r["server"]): r["state"] for r in api.get("/api/v1/statements/required/").json()["required"]}


def test_a_statement_is_signed_renewed_and_withdrawn_each_with_a_record(cast):
    cast.add_server("pool")
    api = cast.api(cast.operator)
    assert list(states(api).values()) == ["missing"] * 6

    first = api.post("/api/v1/statements/", LOGS).json()
    assert (first["signer"], first["vllm_version"]) == ("operator@saltern.test", "0.32.0")
    second = api.post("/api/v1/statements/", LOGS).json()
    assert states(api)["logs", "pool"] == "stated"
    assert api.post(f"/api/v1/statements/{first['id']}/withdraw/", {"reason": "Late"}).status_code == 409

    api.post(f"/api/v1/statements/{second['id']}/withdraw/", {"reason": "No longer so"})
    assert states(api)["logs", "pool"] == "missing"
    assert [row["state"] for row in api.get("/api/v1/statements/").json()["results"]] == ["withdrawn", "renewed"]
    actions = ChangeRecord.objects.filter(subject_type="statement").order_by("number").values_list("action", flat=True)
    assert list(actions) == ["statement.signed", "statement.renewed", "statement.withdrawn"]


def test_a_bad_renewal_names_its_field_and_leaves_the_statement_standing(cast):
    cast.add_server("pool")
    api, now = cast.api(cast.security), timezone.now()
    api.post("/api/v1/statements/", LOGS)
    for field, wrong in [
        ("server", {"server": None}),
        ("server", {"kind": "licence"}),
        ("server", {"server": "nonesuch"}),
        ("kind", {"kind": "weather"}),
        ("note", {"note": " "}),
        ("expires_at", {"expires_at": now}),
        ("expires_at", {"expires_at": now + timedelta(days=400)}),
    ]:
        reply = api.post("/api/v1/statements/", LOGS | wrong)
        assert (reply.status_code, list(reply.json())) == (400, [field])
    assert Statement.objects.get().state == "stated"


def test_an_automation_account_cannot_give_its_word(cast):
    cast.security.is_automation = True
    cast.security.save()
    with pytest.raises(PermissionDenied, match="in person"):
        sign_statement(actor=cast.security, kind="licence", note="Read them.")


def test_missing_expiring_and_expired_statements_are_shown_and_told_once_each(cast):
    def told():
        tasks.remind_and_expire()
        tasks.remind_and_expire()
        return [notice.topic.removeprefix("isolation.statement_") for notice in Notice.objects.order_by("created_at")]

    def titles():
        return " ".join(item.title for item in waiting_for(cast.operator))

    assert (told(), titles()) == ([], "")
    statement = sign_statement(actor=cast.security, kind="logs", server=cast.server, note="Shipped.")
    assert told() == ["missing", "missing"]
    (missing,) = waiting_for(cast.operator)
    assert (missing.title, missing.detail.split(".")[0]) == (
        "5 statements are missing",
        "For the installation and pool",
    )

    Statement.objects.update(expires_at=timezone.now() + timedelta(days=2))
    assert (told()[2:], "expires soon" in titles()) == (["expiring"], True)
    Statement.objects.update(expires_at=timezone.now())
    assert (told()[3:], "has expired" in titles()) == (["expired"], True)
    withdraw_statement(statement, actor=cast.operator, reason="No longer so")
    assert told()[4:] == ["missing"]
    assert {delivery.person for delivery in Notice.objects.first().deliveries.all()} == {cast.operator, cast.security}
    assert not list(waiting_for(cast.owner))


def test_the_page_words_a_statement_as_stated_and_keeps_its_note_as_text(cast):
    sign_statement(actor=cast.security, kind="network", server=cast.server, note="<b>VLAN 7</b>")
    page = cast.browser(cast.auditor).get("/statements/").text
    assert "Stated by security@saltern.test" in page
    assert "&lt;b&gt;VLAN 7" in page
    assert "badge good" not in page
