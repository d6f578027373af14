from datetime import datetime

from django.utils import timezone


def stamp(moment: datetime) -> str:
    """A time as pages, notices and errors write it: to the minute, in the portal's zone, and naming that zone."""
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M %Z}"
