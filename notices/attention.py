from collections.abc import Iterator

from django.urls import reverse

from notices.queries import failed_deliveries
from tenants.models import Person
from tenants.permissions import can_administer
from web.attention import Item


def waiting_for(viewer: Person) -> Iterator[Item]:
    if can_administer(viewer) and (failed := failed_deliveries().order_by("closed_at").first()):
        url = f"{reverse('notices:outbox')}?status=failed"
        yield Item("Notice", "Notices could not be delivered", failed.error, failed.closed_at, "Inspect and retry", url)
