import hashlib
import hmac
import json
import logging
import time

import pytest
from django.core import serializers
from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.models import ChangeRecord
from audit.vault import vault
from gateway.vault import VaultRefusedError
from notices import outbox
from notices.actions import add_webhook, notify, remove_webhook, send_test
from notices.models import Delivery, Notice, Webhook
from notices.tasks import deliver_notices, sync_webhook_secrets
from portal.overview import waiting_for


def tell(key="k", topic="rotation", **content):
    notify(topic, key=key, **{"subject": key, "body": ""} | content)
    deliver_notices()


def try_again():
    Delivery.objects.update(due_at=timezone.now())
    deliver_notices()


def test_a_call_is_signed_with_its_time_and_keeps_users_text_from_becoming_markup(hook, receiver):
    _, secret = hook()
    tell(subject="<!channel> R&D", body="<http://127.0.0.1|click>", url="/tenants/")
    (call,) = receiver.calls
    timestamp = call.headers["X-Saltern-Timestamp"]
    expected = hmac.new(secret.encode(), timestamp.encode() + b"." + call.body, hashlib.sha256).hexdigest()
    assert call.headers["X-Saltern-Signature"] == f"v1={expected}"
    assert abs(int(timestamp) - time.time()) < 120
    text = "&lt;!channel&gt; R&amp;D\n&lt;http://127.0.0.1|click&gt;\n<http://testserver/tenants/>"
    assert json.loads(call.body)["text"] == text


def test_a_webhook_gets_only_its_tenant_and_its_topics(cast, hook, receiver):
    alpha, bravo = cast.tenant("alpha"), cast.tenant("bravo")
    hook("/all")
    hook("/alpha", tenant=alpha)
    hook("/alerts", topics=["alert"])
    tell("of-alpha", tenant=alpha)
    tell("of-bravo", "alert.raised", tenant=bravo)
    tell("of-nobody")
    got = sorted((call.path, json.loads(call.body)["text"].split()[0]) for call in receiver.calls)
    everything = [("/all", key) for key in ("of-alpha", "of-bravo", "of-nobody")]
    assert got == [("/alerts", "of-bravo"), *everything, ("/alpha", "of-alpha")]


def test_a_teams_workflow_gets_a_card_in_which_users_text_is_no_markup(hook, receiver):
    teams = "/powerautomate/automations/direct/workflows/1/triggers/manual/paths/invoke?api-version=1&sig=x"
    hook(teams)
    hook("/slack")
    tell(subject="R&D", body="[click](http://127.0.0.1)\n\n" + "Größe\n" * 9000, url="/tenants/")
    bodies = {call.path: json.loads(call.body) for call in receiver.calls}
    (attachment,) = bodies[teams]["attachments"]
    card = attachment["content"]
    assert (bodies[teams]["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert {(block["type"], block["inlines"][0]["type"]) for block in card["body"]} == {("RichTextBlock", "TextRun")}
    assert [block["inlines"][0]["text"] for block in card["body"][:2]] == ["R&D", "[click](http://127.0.0.1)"]
    assert card["actions"][0]["url"] == "http://testserver/tenants/"
    assert len(json.dumps(card)) < 28_000
    assert "attachments" not in bodies["/slack"]


def test_a_webhook_that_keeps_failing_is_on_the_overview_with_its_cause_and_can_be_tried_now(cast, hook, receiver):
    def shown():
        return [item for item in waiting_for(cast.operator) if item.kind == "Notice"]

    hook()
    receiver.status = 503
    tell()
    assert not shown()
    try_again()
    try_again()
    (item,) = shown()
    assert (item.title, item.next_action) == ("Notices are not reaching the webhook chat", "Try now")
    operator = cast.browser(cast.operator)
    for text in (item.detail, operator.get(item.url).text, operator.get("/notices/").text):
        assert "The receiver answered 503." in text

    receiver.status = 200
    operator.post(item.url)
    deliver_notices()
    assert (Delivery.objects.get().status, shown()) == ("delivered", [])


def test_pauses_grow_until_it_is_given_up_and_an_operator_can_then_retry(cast, hook, receiver):
    hook()
    receiver.status = 500
    tell()
    deliver_notices()
    assert len(receiver.calls) == 1
    for pause in outbox.BACKOFF.pauses:
        waiting = Delivery.objects.get(status="queued")
        assert waiting.due_at - waiting.tried_at >= pause
        try_again()
    assert Delivery.objects.get(status="failed").error == "The receiver answered 500."
    assert "Notices could not be delivered" in [item.title for item in waiting_for(cast.operator)]
    receiver.status = 200
    assert cast.api(cast.operator).post("/api/v1/notices/retry-all/").json() == {"deliveries": 1}
    deliver_notices()
    assert Delivery.objects.get().status == "delivered"
    assert len({call.headers["X-Saltern-Delivery"] for call in receiver.calls}) == 1


@pytest.mark.parametrize("authority", ["private", "public"])
def test_a_private_authority_is_trusted_beside_the_public_ones(hook, receiver, server_tls, settings, authority):
    settings.LOCAL_MODE = False
    receiver.use_tls(server_tls(authority))
    hook()
    tell()
    assert (Delivery.objects.get().status, len(receiver.calls)) == ("delivered", 1)


@pytest.mark.parametrize("certificate", [{"authority": "unknown"}, {"host": "elsewhere.test"}], ids=str)
def test_nothing_is_sent_to_a_receiver_with_a_wrong_certificate(hook, receiver, server_tls, certificate):
    receiver.use_tls(server_tls(**certificate))
    hook()
    tell()
    assert "certificate is not trusted" in Delivery.objects.get(status="queued").error
    assert not receiver.calls


def test_an_unreadable_authority_file_is_named_and_a_mended_one_needs_no_restart(hook, receiver, server_tls, tmp_path):
    receiver.use_tls(server_tls())
    hook()
    right = (file := tmp_path / "private.pem").read_text()
    file.write_text("not a certificate")
    tell()
    assert "SALTERN_NOTICES_CA names" in Delivery.objects.get(status="queued").error
    file.write_text(right)
    try_again()
    assert len(receiver.calls) == 1


def test_a_redirect_is_not_followed(hook, receiver):
    hook()
    receiver.status = 307
    tell()
    assert len(receiver.calls) == 1
    assert "redirect" in Delivery.objects.get(status="failed").error


def test_a_receiver_that_hangs_costs_one_timeout_and_not_one_for_each_notice(hook, receiver, settings):
    settings.WEBHOOK_TIMEOUT = 0.3
    receiver.answering.clear()
    hook("/slow")
    for key in "abc":
        notify("rotation", key=key, subject=key, body="")
    deliver_notices()
    assert sorted(Delivery.objects.values_list("attempts", flat=True)) == [0, 0, 1]
    assert "did not answer" in Delivery.objects.get(attempts=1).error


def test_the_address_and_the_secret_are_nowhere_but_in_vault(cast, hook, receiver, caplog, vault_as):
    caplog.set_level(logging.INFO)
    webhook, secret = hook()
    for receiver.status in (500, 42, 200):
        send_test(webhook, actor=cast.security)
        deliver_notices()
    assert Delivery.objects.exclude(error="").count() == 2
    rows = [row for model in (Webhook, Notice, Delivery, ChangeRecord) for row in model.objects.all()]
    pages = (
        cast.browser(cast.operator).get("/notices/channels/").text
        + cast.api(cast.operator).get("/api/v1/webhooks/").text
    )
    for text in (serializers.serialize("json", rows), pages, caplog.text):
        assert "hidden-path" not in text
        assert secret not in text
    for role in ("web", "gateway"):
        vault_as(role)
        with pytest.raises(VaultRefusedError):
            vault().read(webhook.path, "address")


def test_a_notice_gets_out_while_vault_is_sealed(hook, receiver, sealable_vault):
    hook()
    sync_webhook_secrets()
    sealable_vault.seal()
    tell()
    assert len(receiver.calls) == 1


def test_removing_a_webhook_cancels_what_waits_and_destroys_its_address(cast, hook, receiver):
    webhook, _ = hook()
    notify("rotation", key="before", subject="Before", body="")
    remove_webhook(webhook, actor=cast.security, reason="The channel is closed")
    tell("after")
    sync_webhook_secrets()
    assert (receiver.calls, Delivery.objects.get().status) == ([], "cancelled")
    assert not vault().holds(webhook.path)


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1/hidden",
        "ftp://127.0.0.1/hidden",
        "https://a:hidden@127.0.0.1/",
        "https://127.0.0.1:x/hidden",
        "https://127.0.0.1/hidden\n",
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(cast, address):
    with pytest.raises(ValidationError, match="The address") as refusal:
        add_webhook(actor=cast.operator, name="chat", address=address)
    assert "hidden" not in str(refusal.value)


def test_plain_http_is_refused_outside_local_mode(cast, hook, settings):
    settings.LOCAL_MODE = False
    with pytest.raises(ValidationError, match="https"):
        hook()
