from collections.abc import Iterator

from django.urls import reverse

from notices.queries import failed_deliveries, lagging_feeds, outages
from tenants.models import Person
from tenants.permissions import can_administer
from web.attention import Item
from web.times import stamp


def waiting_for(viewer: Person) -> Iterator[Item]:
    if not can_administer(viewer):
        return
    for outage in outages():
        title = f"Notices are not reaching {outage.receiver}"
        detail = f"{outage.error} Waiting: {outage.waiting:,}. The next attempt is at {stamp(outage.next_attempt_at)}."
        yield Item("Notice", title, detail, outage.since, "Try now", reverse("notices:retry-all"))
    for feed in lagging_feeds():
        title = f"The webhook {feed.webhook} lacks the latest change records"
        cause = f"{feed.error} The next attempt is at {stamp(feed.due_at)}." if feed.error else ""
        remedy = ("Try now", reverse("notices:retry-all")) if feed.error else ("Inspect", reverse("notices:channels"))
        yield Item("Notice", title, f"Waiting: {feed.waiting:,}. {cause}".strip(), feed.since, *remedy)
    if failed := failed_deliveries().order_by("closed_at").first():
        url = f"{reverse('notices:outbox')}?status=failed"
        yield Item("Notice", "Notices could not be delivered", failed.error, failed.closed_at, "Inspect and retry", url)
