"""Where an axis has its labels: at round numbers, and at round times on the reader's clock."""

import math
from datetime import datetime, timedelta

from django.utils import timezone

#: This many time labels fit side by side on a phone.
MAX_TIMES = 6

_DAY = 86_400
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY, 2 * _DAY, 7 * _DAY)


def number_ticks(low: float, high: float) -> list[float]:
    """Round numbers in at most five even steps, from `low` or below to `high` or above."""
    rough = (high - low) / 4
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= rough * (1 - 1e-9))
    return [index * step for index in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def time_ticks(start: datetime, end: datetime) -> list[tuple[datetime, str]]:
    """Each with its label. Midnight is labelled with its date."""
    seconds = end.timestamp() - start.timestamp()
    weeks = 7 * _DAY * math.ceil(seconds / (MAX_TIMES * 7 * _DAY))
    step = next((step for step in _TIME_STEPS if seconds / step <= MAX_TIMES), weeks)
    local = timezone.localtime(start)
    # Arithmetic within one zone follows the wall clock, so ticks stay round across a change to summer time.
    tick = local.replace(hour=0, minute=0, second=0, microsecond=0)
    tick += timedelta(seconds=math.ceil((local - tick).total_seconds() / step) * step)
    ticks: dict[float, tuple[datetime, str]] = {}
    while tick.timestamp() <= end.timestamp():
        if tick.timestamp() >= start.timestamp():
            clock = f"{tick:%H:%M:%S}" if step < 60 else f"{tick:%H:%M}"
            is_midnight = tick.hour == tick.minute == tick.second == 0
            ticks[tick.timestamp()] = (tick, f"{tick.day} {tick:%b}" if is_midnight else clock)
        tick += timedelta(seconds=step)
    return list(ticks.values())
