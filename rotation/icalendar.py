"""Planned rotations and change freezes as an iCalendar file (RFC 5545)."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.http import StreamingHttpResponse
from django.urls import reverse
from icalendar import TRANSP, Calendar, Event, vText
from icalendar.parser import Contentline

from rotation.announcements import COLD_CACHE
from rotation.queries.keys import planned_for
from rotation.queries.plans import runs_for
from rotation.queries.schedules import freezes_for
from tenants.models import Person

#: A rotation takes seconds, which a calendar could not draw.
SHOWN_LENGTH = timedelta(minutes=15)
#: The format's limit on a line. Kept for programs of earlier releases.
LINE_BYTES = 75


def download(viewer: Person) -> StreamingHttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="rotations.ics"'}
    return StreamingHttpResponse(_parts(viewer), content_type="text/calendar; charset=utf-8", headers=headers)


def escaped(text: str) -> str:
    """Text as a property's value, for programs that write their own lines."""
    return vText(_printable(text)).to_ical().decode()


def folded(line: str) -> str:
    """Such a line as the file holds it."""
    return f"{Contentline(line).to_ical().decode()}\r\n"


def _parts(viewer: Person) -> Iterator[bytes]:
    """Event by event, since a large register has too many to hold in memory."""
    empty = Calendar({"VERSION": "2.0", "PRODID": "-//Saltern//Rotations//EN", "X-WR-CALNAME": "Salt rotations"})
    *start, end = empty.to_ical().splitlines(keepends=True)
    yield from start
    for run in runs_for(viewer).iterator(chunk_size=1000):
        if tenants := list(run.plan.salt.tenants.all()):
            slug, names = tenants[0].slug, ", ".join(tenant.name for tenant in tenants)
            uid, page = f"{slug}-{run.at.astimezone(UTC):%Y%m%dT%H%M%SZ}", reverse("rotation:tenant", args=[slug])
            yield _event(uid, run.at, run.at + SHOWN_LENGTH, f"Salt rotation: {names}", COLD_CACHE, page)
    for delivery in planned_for(viewer).iterator(chunk_size=1000):
        at, title = delivery.due_at, f"Key rotation: {delivery} of {delivery.tenant.name}"
        about = f"A new key goes to {delivery.vault_path}. The old one ends {delivery.grace_hours} h later."
        yield _event(str(delivery.pk), at, at + SHOWN_LENGTH, title, about, delivery.get_absolute_url())
    for freeze in freezes_for(viewer):
        about = f"No routine rotations for {freeze.tenant.name if freeze.tenant else 'anyone'}."
        page = reverse("rotation:rotations")
        yield _event(str(freeze.pk), freeze.starts_at, freeze.ends_at, f"Change freeze: {freeze}", about, page)
    yield end


def _event(uid: str, start: datetime, end: datetime, title: str, about: str, page: str) -> bytes:
    return Event.new(
        uid=f"{uid}@{urlsplit(settings.PORTAL_URL).hostname}",
        start=start.astimezone(UTC),
        end=end.astimezone(UTC),
        summary=_printable(title),
        description=_printable(about),
        url=settings.PORTAL_URL + page,
        transparency=TRANSP.TRANSPARENT,
    ).to_ical()


def _printable(text: str) -> str:
    """The format has an escape for line breaks, but none for other control characters."""
    return re.sub(r"[\x00-\x09\x0b\x0c\x0e-\x1f\x7f]", " ", text)
