import hashlib
import hmac
import json
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.urls import reverse

from audit.models import ChangeRecord
from notices import feeds, queries
from notices.actions import notify, remove_webhook, retry
from notices.attention import waiting_for
from notices.models import ChangeFeed, Delivery
from notices.tasks import push_changes


def verified(calls, secret):
    """What a SIEM does: authenticate each call, and follow the chain. Gives the digests by number."""
    digests = {0: "0" * 64}
    for call in calls:
        signed = call.headers["X-Saltern-Timestamp"].encode() + b"." + call.body
        assert call.headers["X-Saltern-Signature"] == "v1=" + hmac.new(secret.encode(), signed, "sha256").hexdigest()
        body = json.loads(call.body)
        assert body["previous_digest"] == digests[body["changes"][0]["number"] - 1]
        for change in body["changes"]:
            number, text = change["number"], change.pop("text")
            digest = hashlib.sha256((digests[number - 1] + text).encode()).hexdigest()
            assert digest == change.pop("digest") == digests.setdefault(number, digest)
            assert json.loads(text) == change
    del digests[0]
    return digests


def chain():
    return dict(ChangeRecord.objects.values_list("number", "digest"))


@pytest.mark.parametrize(("limit", "value"), [("CALL_RECORDS", 2), ("CALL_CHARACTERS", 1)])
def test_a_receiver_can_verify_the_whole_chain_across_calls(cast, hook, receiver, monkeypatch, limit, value):
    monkeypatch.setattr(feeds, limit, value)
    cast.tenant("alpha", name="Zoë <Müller>")
    _, secret = hook(changes_after=0)
    while queries.feeds_behind().exists():
        push_changes()
    assert len(receiver.calls) > 2
    assert verified(receiver.calls, secret) == chain()


def test_a_receiver_that_was_down_shows_its_lag_and_catches_up(cast, hook, receiver, monkeypatch):
    _, secret = hook(changes_after=0)
    push_changes()
    had, receiver.status = max(chain()), 410
    cast.tenant("alpha")
    push_changes()
    assert ChangeFeed.objects.get().position == had
    monkeypatch.setattr(queries, "FEED_LAG", timedelta(0))
    (item,) = waiting_for(cast.security)
    assert f"Waiting: {max(chain()) - had}. The receiver answered 410." in item.detail
    assert f"Has the records up to {had}," in cast.browser(cast.auditor).get(reverse("notices:channels")).text

    receiver.status = 200
    assert retry(None, actor=cast.operator) == 1
    push_changes()
    assert verified(receiver.calls, secret) == chain()
    assert not list(waiting_for(cast.security))


def test_a_feed_starts_where_it_is_told_takes_no_notices_and_ends_with_its_webhook(cast, receiver, vault_as):
    cast.tenant("alpha")
    security, auditor = cast.api(cast.security), cast.api(cast.auditor)
    start = max(chain())
    vault_as("web")
    body = {"name": "SIEM", "address": receiver.url, "changes_after": start}
    assert security.post("/api/v1/webhooks/", body, format="json").status_code == 201
    vault_as("worker")
    notify("rotation", key="k", subject="For people", body="")
    push_changes()
    assert [change["action"] for change in json.loads(receiver.calls[0].body)["changes"]] == ["webhook.added"]
    assert not Delivery.objects.exclude(webhook=None).exists()
    (listed,) = auditor.get("/api/v1/webhooks/").json()["results"]
    assert (listed["changes_after"], listed["changes_waiting"]) == (start + 1, 0)

    remove_webhook(ChangeFeed.objects.get().webhook, actor=cast.security, reason="Replaced")
    push_changes()
    assert len(receiver.calls) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"changes_after": 0, "topics": ["alert"]}, "verified whole"), ({"changes_after": 10**9}, "no record")],
)
def test_a_feed_that_could_not_be_verified_is_refused(hook, options, message):
    with pytest.raises(ValidationError, match=message):
        hook(**options)


def test_another_record_with_a_known_number_is_not_sent_as_a_repeat(cast, hook, receiver):
    hook(changes_after=0)
    push_changes()
    (call,) = receiver.calls
    assert call.headers["X-Saltern-Delivery"].endswith(json.loads(call.body)["changes"][-1]["digest"][:16])
