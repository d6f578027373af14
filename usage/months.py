"""Budgets and statements run by calendar months in UTC, whatever zone the pages show."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self

from django.core.exceptions import ValidationError
from django.utils import timezone


@dataclass(frozen=True, order=True)
class Month:
    first_day: date

    @classmethod
    def of(cls, moment: datetime) -> Self:
        return cls(moment.astimezone(UTC).date().replace(day=1))

    @classmethod
    def now(cls) -> Self:
        return cls.of(timezone.now())

    @classmethod
    def named(cls, text: str | None) -> Self:
        """From YYYY-MM. Without one, this month."""
        if not text:
            return cls.now()
        if not re.fullmatch(r"2[0-9]{3}-(0[1-9]|1[0-2])", text):
            raise ValidationError({"month": "Give a month as YYYY-MM, such as 2026-03."})
        return cls(date.fromisoformat(f"{text}-01"))

    def __str__(self) -> str:
        return f"{self.first_day:%Y-%m}"

    @property
    def label(self) -> str:
        return f"{self.first_day:%B %Y}"

    @property
    def start(self) -> datetime:
        return datetime(self.first_day.year, self.first_day.month, 1, tzinfo=UTC)

    @property
    def end(self) -> datetime:
        return (self.start + timedelta(days=31)).replace(day=1)

    @property
    def previous(self) -> Self:
        return self.of(self.start - timedelta(days=1))

    @property
    def next(self) -> Self:
        return self.of(self.end)

    @property
    def is_over(self) -> bool:
        return self.end <= timezone.now()
