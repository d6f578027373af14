"""Time zones. Pages and mail are in their reader's. The API, jobs and evidence packs are in the installation's."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from functools import cache
from itertools import product
from zoneinfo import available_timezones

from django.core.exceptions import ValidationError
from django.utils import timezone

_STAMP = re.compile(r"\b(\d{4}-\d\d-\d\d \d\d:\d\d)(:\d\d)? ([A-Za-z]{3,5}|[+-]\d{2,4})(?![\w+-])")


def stamp(moment: datetime, zone: tzinfo | None = None) -> str:
    """A time as pages, notices and errors write it: to the minute, and naming its zone, by default the current one."""
    return f"{timezone.localtime(moment, zone):%Y-%m-%d %H:%M %Z}"


def restamp(text: str, zone: tzinfo | None = None) -> str:
    """Move a stored text's stamps from UTC or the installation's zone to the reader's, by default the current one."""

    def moved(found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):
            # When the clocks go back an hour comes twice, and the zone's abbreviation tells which is meant.
            for written_in, fold in product((UTC, timezone.get_default_timezone()), (0, 1)):
                moment = datetime.fromisoformat(found[1]).replace(tzinfo=written_in, fold=fold)
                if moment.tzname() == found[3]:
                    time, _, abbreviation = stamp(moment, zone).rpartition(" ")
                    return f"{time}{found[2] or ''} {abbreviation}"
        return found[0]

    return _STAMP.sub(moved, text)


def installation_today() -> date:
    return timezone.localdate(timezone=timezone.get_default_timezone())


@cache
def zone_names() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})


def validate_zone(name: str) -> None:
    if name not in zone_names():
        raise ValidationError("There is no such time zone. Give a name such as Europe/Berlin or UTC.")
