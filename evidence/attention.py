from collections.abc import Iterator
from itertools import islice

from django.urls import reverse

from evidence.models import EXPIRY_WARNING, Pack
from evidence.permissions import can_state
from evidence.queries import Requirement, missing_by_server, packs_for, requirements
from tenants.models import Person
from web.attention import MAX_ITEMS, Item
from web.times import stamp


def waiting_for(viewer: Person) -> Iterator[Item]:
    if can_state(viewer):
        required, url = requirements(), reverse("evidence:statements")
        yield from sorted(_lapsing(required, url), key=lambda item: str(item.since))[:MAX_ITEMS]
        for server, titles in islice(missing_by_server(required).items(), MAX_ITEMS):
            title = f"Statements are missing for {server or 'the installation'}"
            yield Item("Statement", title, f"{'; '.join(titles)}.", None, "Sign", f"{url}#{server or ''}")
    for pack in packs_for(viewer).filter(requested_by=viewer, status__in=Pack.UNFINISHED).exclude(error=""):
        yield Item(
            "Evidence", f"Your {pack} is delayed", pack.error, pack.requested_at, "Inspect", pack.get_absolute_url()
        )


def _lapsing(required: list[Requirement], url: str) -> Iterator[Item]:
    for statement in (requirement.statement for requirement in required):
        if statement and statement.state != "stated":
            detail = f"{statement.signer} signed it until {stamp(statement.expires_at)}."
            if statement.state == "expired":
                title, since = f"The {statement} has expired", statement.expires_at
            else:
                title = f"The {statement} expires soon"
                since = max(statement.signed_at, statement.expires_at - EXPIRY_WARNING)
            yield Item("Statement", title, detail, since, "Renew", f"{url}#{statement.server or ''}")
