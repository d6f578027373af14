"""Pushes change records to the webhooks that follow them, such as a SIEM's: in order, and at least once.

Records are numbered in commit order and without gaps, so the last number that a receiver accepted is all the state.
"""

import time
from datetime import datetime, timedelta

import msgspec
from django.utils import timezone

from audit.chain import ORIGIN
from audit.models import ChangeRecord
from audit.reconcilers import earliest
from audit.retries import Backoff
from notices import webhooks
from notices.errors import DeliveryError
from notices.models import ChangeFeed
from notices.queries import feeds_behind

#: A feed is never given up, since a gap would break the receiver's chain.
BACKOFF = Backoff(first=5, longest=300)
#: A call ends with the record that reaches either limit.
CALL_RECORDS, CALL_CHARACTERS = 500, 250_000
#: One receiver's turn, so that a long backlog does not hold up the others.
TURN_SECONDS = 10
#: Between looks for new records. Waking at each commit would cost a message even where there is no feed.
INTERVAL = timedelta(seconds=10)


def push_due() -> datetime | None:
    """Gives the time of the next run."""
    for feed in feeds_behind().filter(due_at__lte=timezone.now()):
        _push(feed)
    if not ChangeFeed.objects.filter(webhook__removed_at=None).exists():
        return None
    next_look = timezone.now() + INTERVAL
    return min(next_look, earliest(feeds_behind(), "due_at") or next_look)


def _push(feed: ChangeFeed) -> None:
    row = ChangeFeed.objects.filter(pk=feed.pk, webhook__removed_at=None)
    deadline = time.monotonic() + TURN_SECONDS
    while changes := _next_changes(feed.position):
        # A restored database uses numbers again, and a receiver must not drop those records as a repeat.
        call = f"{feed.pk}:{changes[0].number}-{changes[-1].number}:{changes[-1].digest[:16]}"
        try:
            webhooks.post(feed.webhook.path, _body(changes), call)
        except DeliveryError as error:
            failures = feed.failures + 1
            row.update(failures=failures, error=str(error), tried_at=timezone.now(), due_at=BACKOFF.retry_at(failures))
            return
        feed.position, feed.failures = changes[-1].number, 0
        in_use = row.update(position=feed.position, failures=0, error="", tried_at=timezone.now())
        if not in_use or time.monotonic() > deadline:
            return


def _next_changes(position: int) -> list[ChangeRecord]:
    changes, size = [], 0
    for change in ChangeRecord.objects.filter(number__gt=position).order_by("number")[:CALL_RECORDS]:
        changes.append(change)
        if (size := size + len(change.text)) >= CALL_CHARACTERS:
            break
    return changes


def _body(changes: list[ChangeRecord]) -> bytes:
    previous = ChangeRecord.objects.filter(number=changes[0].number - 1).values_list("digest", flat=True).first()
    listed = [change.content() | {"text": change.text, "digest": change.digest} for change in changes]
    return msgspec.json.encode({"previous_digest": previous or ORIGIN, "changes": listed})
