"""Time zones. A page is in its viewer's zone. The API, background jobs and evidence packs are in the installation's."""

from datetime import date, datetime, tzinfo
from functools import cache
from zoneinfo import available_timezones

from django.core.exceptions import ValidationError
from django.utils import timezone


def stamp(moment: datetime, zone: tzinfo | None = None) -> str:
    """A time as pages, notices and errors write it: to the minute, and naming its zone, by default the current one."""
    return f"{timezone.localtime(moment, zone):%Y-%m-%d %H:%M %Z}"


def installation_today() -> date:
    return timezone.localdate(timezone=timezone.get_default_timezone())


@cache
def zone_names() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})


def validate_zone(name: str) -> None:
    if name not in zone_names():
        raise ValidationError("There is no such time zone. Give a name such as Europe/Berlin or UTC.")
