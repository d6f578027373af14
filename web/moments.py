"""A filter's bound in time, given as a day or as a day and a time."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import django_filters
from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field

DAY_INPUT = forms.DateInput({"type": "date", "aria-label": "Day"})
_MOMENT = re.compile(r"(\d{4}-\d\d?-\d\d?)(?:[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?(Z|[-+ ]\d\d(?::?\d\d)?)?)?", re.IGNORECASE)
_TICK = timedelta(microseconds=1)


def read_span(text: str) -> tuple[datetime, datetime]:
    """The first and last instant of the day, minute or second that `text` names. Without a zone, in the current one."""
    try:
        day, minute, second, fraction, zone = _MOMENT.fullmatch(text).groups("")  # type: ignore[union-attr]
        # An unescaped plus sign in a URL arrives as a space.
        wall = f"{datetime.strptime(day, '%Y-%m-%d').date()}T{minute or '00:00'}{second}{fraction}"  # noqa: DTZ007
        first = datetime.fromisoformat(wall + zone.upper().replace(" ", "+"))
        first = first if first.tzinfo else timezone.make_aware(first)
        length = _TICK if fraction else timedelta(seconds=1 if second else 60 if minute else 86_400)
        # An hour that the clocks repeat is covered both times.
        return first.astimezone(UTC), (first + (length - _TICK)).replace(fold=1).astimezone(UTC)
    except (AttributeError, ValueError, OverflowError):
        raise ValidationError(
            "Give a day, such as 2026-03-01, or a day and a time, such as 2026-03-01T14:03Z."
        ) from None


class DayAndTime(forms.MultiWidget):
    """Two inputs, because a browser refuses a single one whose time is left empty."""

    def __init__(self) -> None:
        super().__init__({"": DAY_INPUT, "time": forms.TextInput({"type": "time", "aria-label": "Time, optional"})})

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        return "T".join(filter(None, super().value_from_datadict(data, files, name)))

    def decompress(self, value: Any) -> list[str]:
        try:
            first, last = read_span(value or "")
            local = timezone.localtime(first)
        except (ValidationError, OverflowError):
            return ["", ""]
        return [str(local.date()), f"{local:%H:%M}" if last - first < timedelta(hours=12) else ""]


@extend_schema_field(OpenApiTypes.STR)
class MomentFilter(django_filters.CharFilter):
    """Its method gets text that `read_span` takes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(widget=DayAndTime, validators=[read_span], **options)
