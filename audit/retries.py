"""The retry policy of all background work: exponential backoff up to a limit, for ever or for a number of attempts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone


@dataclass(frozen=True, kw_only=True)
class Backoff:
    """Pauses are in seconds. `failures` counts the attempts that have failed in a row, the latest included."""

    first: float
    longest: float
    factor: float = 2
    max_attempts: int | None = None

    def pause(self, failures: int) -> timedelta:
        steps = min(max(failures - 1, 0), 64)  # A counter can grow for years, and a float cannot.
        return timedelta(seconds=min(self.first * self.factor**steps, self.longest))

    @property
    def first_pause(self) -> timedelta:
        return self.pause(1)

    @property
    def pauses(self) -> list[timedelta]:
        """All of them, for a policy that gives up."""
        return [self.pause(failures) for failures in range(1, self.max_attempts or 1)]

    def retry_at(self, failures: int) -> datetime:
        return timezone.now() + self.pause(failures)

    def gives_up(self, failures: int) -> bool:
        return self.max_attempts is not None and failures >= self.max_attempts
