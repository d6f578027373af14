"""Planned rotations and change freezes as an iCalendar file (RFC 5545)."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.http import StreamingHttpResponse
from django.urls import reverse
from django.utils import timezone

from rotation.announcements import COLD_CACHE
from rotation.queries.plans import runs_for
from rotation.queries.schedules import freezes_for
from tenants.models import Person

#: A rotation takes seconds, which a calendar could not draw.
SHOWN_LENGTH = timedelta(minutes=15)
LINE_BYTES = 75


def download(viewer: Person) -> StreamingHttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="rotations.ics"'}
    return StreamingHttpResponse(_parts(viewer), content_type="text/calendar; charset=utf-8", headers=headers)


def escaped(text: str) -> str:
    """A line break in a name must not start a property of its own."""
    plain = re.sub(r"([\\;,])", r"\\\1", text)
    return re.sub(r"[\x00-\x1f\x7f]", " ", re.sub(r"\r\n|\r|\n", r"\\n", plain))


def folded(line: str) -> str:
    """The limit is in bytes, and a character is never cut in two."""
    rest, parts = line.encode(), []
    while len(rest) > LINE_BYTES:
        head = rest[:LINE_BYTES].decode(errors="ignore")
        parts.append(head)
        rest = b" " + rest[len(head.encode()) :]
    return "\r\n".join([*parts, rest.decode(), ""])


def _parts(viewer: Person) -> Iterator[str]:
    yield _lines("BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//Saltern//Rotations//EN", "X-WR-CALNAME:Salt rotations")
    for run in runs_for(viewer).iterator(chunk_size=1000):
        if tenants := list(run.plan.salt.tenants.all()):
            slug, names = tenants[0].slug, ", ".join(tenant.name for tenant in tenants)
            page = reverse("rotation:tenant", args=[slug])
            title = f"Salt rotation: {names}"
            yield _event(f"{slug}-{_utc(run.at)}", run.at, run.at + SHOWN_LENGTH, title, COLD_CACHE, page)
    for freeze in freezes_for(viewer):
        about = f"No routine rotations for {freeze.tenant.name if freeze.tenant else 'anyone'}."
        page = reverse("rotation:rotations")
        yield _event(str(freeze.pk), freeze.starts_at, freeze.ends_at, f"Change freeze: {freeze}", about, page)
    yield _lines("END:VCALENDAR")


def _event(uid: str, start: datetime, end: datetime, title: str, about: str, page: str) -> str:
    return _lines(
        "BEGIN:VEVENT",
        f"UID:{uid}@{urlsplit(settings.PORTAL_URL).hostname}",
        f"DTSTAMP:{_utc(timezone.now())}",
        f"DTSTART:{_utc(start)}",
        f"DTEND:{_utc(end)}",
        f"SUMMARY:{escaped(title)}",
        f"DESCRIPTION:{escaped(about)}",
        f"URL:{settings.PORTAL_URL}{page}",
        "TRANSP:TRANSPARENT",
        "END:VEVENT",
    )


def _lines(*lines: str) -> str:
    return "".join(map(folded, lines))


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"
