"""When a salt is next replaced. Pure arithmetic on clocks and calendars: no database, and no reading of the time.

Rules are worked out on the wall clock of their zone and only then turned into instants, so a change of daylight
saving neither skips nor doubles a run. Every instant that goes in is aware, and every one that comes out is in UTC.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

DAY = timedelta(days=1)
#: A cron expression that matches nothing for this long is taken never to fire. It spans a leap day.
HORIZON = 1500 * DAY
#: A shorter interval can make a salt due at once. Its owner still gets this long to postpone.
MIN_NOTICE = timedelta(hours=1)
MAX_RUNS = 70


class TimetableError(ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


@dataclass(frozen=True)
class Window:
    """Opens at `start` on each of `days` (0 is Monday), and may run past midnight."""

    days: frozenset[int]
    start: time
    length: timedelta

    def starts_from(self, first: date) -> Iterator[datetime]:
        days = (first + offset * DAY for offset in count())
        return (datetime.combine(day, self.start) for day in days if day.weekday() in self.days)

    def start_around(self, wall: datetime) -> datetime:
        """Of the window that holds this wall time, or else of the next one."""
        return next(start for start in self.starts_from(wall.date() - DAY) if wall < start + self.length)


class Moved(StrEnum):
    """Why a run is not where its schedule puts it."""

    POSTPONED = "postponed"
    HELD = "held_by_a_freeze"
    EARLY = "before_a_freeze"


@dataclass(frozen=True)
class Run:
    at: datetime
    one_off: bool = False
    #: A `Moved`, or empty.
    moved: str = field(default="", compare=False)


@dataclass(frozen=True)
class Timetable:
    zone: ZoneInfo
    max_age: timedelta
    every_days: int | None = None
    cron: str = ""
    window: Window | None = None
    #: When the rule was set. No run is due for the time before.
    since: datetime | None = None
    freezes: Sequence[tuple[datetime, datetime]] = ()

    def due(self, born: datetime, postponed_to: datetime | None = None) -> datetime:
        """When to replace a salt in use since `born`. A run that would come after the maximum age is made early."""
        deadline = born + self.max_age
        by_rule = self._by_rule(born) or deadline + DAY
        run = self.opening(max(by_rule, postponed_to or by_rule))
        if run <= deadline:
            return run
        earlier = (self.opening(born + days * DAY) for days in range(self.max_age.days - 1, 0, -1))
        return next((early for early in earlier if early <= deadline), run)

    def opening(self, at: datetime) -> datetime:
        """The first moment from `at` on that is inside the window and outside every freeze."""
        while (later := self.thaw(self._in_window(at))) != at:
            at = later
        return at

    def thaw(self, at: datetime) -> datetime:
        at = at.astimezone(UTC)
        for start, end in sorted(self.freezes):
            if start <= at < end:
                at = end.astimezone(UTC)
        return at

    def check(self, now: datetime) -> None:
        """Refuse a rule that never fires, or that in the coming year would let a salt reach its maximum age."""
        at_fault = "cron" if self.cron else "every_days"
        if self.cron:
            _check_cron(self.cron, self._wall(now))
        run = self._by_rule(now)
        if run is None:
            raise TimetableError(at_fault, "It never fires: none of its times falls inside the maintenance window.")
        last = run + 366 * DAY
        while run <= last:
            following = self._by_rule(run) or run + HORIZON
            if following - run >= self.max_age:
                raise TimetableError(
                    at_fault,
                    f"It leaves up to {round((following - run) / DAY)} days between runs, and a salt must be replaced "
                    f"before it is {self.max_age.days} days old. Rotate more often{self._or_widen}.",
                )
            run = max(following, run + DAY)

    @property
    def _or_widen(self) -> str:
        return ", or widen the window" if self.window else ""

    def _by_rule(self, born: datetime) -> datetime | None:
        if self.cron:
            return self._by_cron(max(born, self.since or born))
        wall, interval = self._wall(born), (self.every_days or 0) * DAY
        if self.window:
            # Counted from the window's own day, or a run late in one window would slip past the next.
            day = min(self.window.start_around(wall), wall).date()
            run = self._instant(next(self.window.starts_from(day + interval)))
        else:
            run = self._instant(wall + interval)
        return max(run, self.since + MIN_NOTICE) if self.since else run

    def _by_cron(self, after: datetime) -> datetime | None:
        wall = self._wall(after)
        last = wall + HORIZON
        while (match := next(CronSim(self.cron, wall), None)) and match <= last:
            start = self.window.start_around(match) if self.window else match
            if start <= match and (run := self._instant(match)) > after:
                return run
            wall = max(match, start - timedelta(seconds=1))
        return None

    def _in_window(self, at: datetime) -> datetime:
        if self.window is None:
            return at
        starts = self.window.starts_from(self._wall(at).date() - 2 * DAY)
        while True:
            start = next(starts)
            opens = self._instant(start)
            # The night on which clocks go forward must not shorten a window, perhaps to nothing.
            if at < max(self._instant(start + self.window.length), opens + self.window.length):
                return max(at, opens)

    def _wall(self, at: datetime) -> datetime:
        return at.astimezone(self.zone).replace(tzinfo=None, fold=0)

    def _instant(self, wall: datetime) -> datetime:
        """A time that occurs twice means the first. One that the clocks skip means the end of the gap."""
        while self._wall(at := wall.replace(tzinfo=self.zone).astimezone(UTC)) != wall:
            wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
        return at


def forecast(
    timetables: Sequence[Timetable],
    *,
    born: datetime,
    now: datetime,
    postponed_to: datetime | None = None,
    one_offs: Iterable[datetime] = (),
    runs: int = 5,
    until: datetime | None = None,
) -> list[Run]:
    """The next runs of a salt under the timetables of all who share it. Whatever was missed is one run, from `now`.

    With `until`, as many more as reach that time, up to `MAX_RUNS` in all.
    """

    def scheduled(tables: Sequence[Timetable], born: datetime, postponed_to: datetime | None) -> datetime:
        return min(table.opening(max(table.due(born, postponed_to), now)) for table in tables)

    found: list[Run] = []
    unfrozen = [replace(table, freezes=()) for table in timetables if table.freezes]
    dates = sorted((max(table.thaw(max(at, now)) for table in timetables), max(at, now)) for at in one_offs)
    while len(found) < runs or (until and found[-1].at < until and len(found) < MAX_RUNS):
        at, moved = scheduled(timetables, born, postponed_to), ""
        if one_off := bool(dates and dates[0][0] <= at):
            at, moved = dates[0][0], Moved.HELD if dates[0][0] != dates[0][1] else ""
            dates = [pair for pair in dates if pair[0] > at]
        elif unfrozen and (usual := scheduled(unfrozen, born, postponed_to)) != at:
            moved = Moved.HELD if at > usual else Moved.EARLY
        elif postponed_to and at > scheduled(timetables, born, None):
            moved = Moved.POSTPONED
        found.append(Run(at, one_off, moved))
        born, postponed_to = at, None
    return found


def _check_cron(cron: str, wall: datetime) -> None:
    fields = cron.split()
    if len(fields) != 5:
        raise TimetableError("cron", "Give five fields: minute, hour, day of the month, month and day of the week.")
    try:
        # With any month, so that 31 February is told from a day that cannot be read.
        CronSim(" ".join([*fields[:3], "*", fields[4]]), wall)
        CronSim(" ".join([*fields[:2], "*", *fields[3:]]), wall)
    except CronSimError as error:
        raise TimetableError("cron", f"{error}. For example, “0 3 * * SUN” is every Sunday at 03:00.") from None
    try:
        match = next(CronSim(cron, wall), None)
    except CronSimError:
        match = None
    if match is None or match > wall + HORIZON:
        raise TimetableError("cron", "It never fires: no date in the next four years has that day, month and weekday.")
