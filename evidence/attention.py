from collections.abc import Iterator

from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils.text import get_text_list

from evidence.models import EXPIRY_WARNING, Pack
from evidence.permissions import can_state
from evidence.queries import Requirement, missing_by_server, packs_for, requirements
from tenants.models import Person, Server
from web.attention import MAX_ITEMS, Item
from web.times import stamp


def waiting_for(viewer: Person) -> Iterator[Item]:
    if can_state(viewer):
        required, url = requirements(), reverse("evidence:statements")
        yield from sorted(_lapsing(required, url), key=lambda item: str(item.since))[:MAX_ITEMS]
        yield from _missing(missing_by_server(required), url)
    for pack in packs_for(viewer).filter(requested_by=viewer, status__in=Pack.UNFINISHED).exclude(error=""):
        yield Item(
            "Evidence", f"Your {pack} is delayed", pack.error, pack.requested_at, "Inspect", pack.get_absolute_url()
        )


def _missing(missing: dict[Server | None, list[str]], url: str) -> Iterator[Item]:
    """One item for them all, since every new server lacks the same few."""
    if missing:
        count = sum(map(len, missing.values()))
        places = get_text_list([str(server or "the installation") for server in missing], "and")
        title = f"{count} statement{pluralize(count, ' is,s are')} missing"
        detail = f"For {places}. They cover what no check can measure, such as the network and the logs."
        yield Item("Statement", title, detail, None, "Sign", f"{url}#{next(iter(missing)) or ''}")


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
