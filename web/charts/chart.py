"""What a chart holds, and where each part of it is drawn. Places are percentages from the top left of the plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from django.utils import timezone

from web.charts.ticks import number_ticks, time_ticks
from web.charts.units import Unit


@dataclass(frozen=True)
class Line:
    label: str
    #: One for each x value, and none below zero.
    values: Sequence[float | None]


@dataclass(frozen=True)
class Limit:
    """A level to read the lines against."""

    label: str
    value: float


@dataclass(frozen=True)
class Mark:
    """An event on the x axis. The legend explains each `label` once."""

    at: Any
    label: str
    detail: str = ""
    url: str = ""
    major: bool = False


class Tick(NamedTuple):
    place: str
    label: str


class Trace(NamedTuple):
    label: str
    path: str
    #: The path closed down to the axis, for a chart of one line.
    area: str
    #: Values with a gap on both sides, which a line cannot show.
    dots: list[tuple[str, str]]
    latest: str
    highest: str


@dataclass(frozen=True)
class Chart:
    title: str
    unit: Unit
    xs: Sequence[Any]
    #: At most four: there are that many colours and dash patterns.
    lines: Sequence[Line]
    #: What the values count, such as "a minute".
    caption: str = ""
    limit: Limit | None = None
    marks: Sequence[Mark] = ()
    x_unit: Unit | None = None
    x_title: str = ""
    #: Shown in the plot when no line has a value.
    empty: str = "No data"

    @property
    def has_data(self) -> bool:
        return any(value is not None for line in self.lines for value in line.values)

    @property
    def x_caption(self) -> str:
        return self.x_title if self.x_unit else f"Time ({timezone.localtime(self.xs[-1]):%Z})"

    @cached_property
    def x_ticks(self) -> list[Tick]:
        if self.x_unit is None:
            return [Tick(self._x(at), label) for at, label in time_ticks(self.xs[0], self.xs[-1])]
        low, high = self._ends
        ticks = number_ticks(low, high) if high > low else [low]
        return [Tick(self._x(at), self.x_unit(at)) for at in ticks if low <= at <= high]

    @property
    def y_ticks(self) -> list[Tick]:
        return [Tick(self._y(level), self.unit(level)) for level in self._levels]

    @property
    def limit_tick(self) -> Tick | None:
        return Tick(self._y(self.limit.value), self.unit(self.limit.value)) if self.limit else None

    @cached_property
    def placed_marks(self) -> list[tuple[str, Mark]]:
        low, high = self._ends
        return [(self._x(mark.at), mark) for mark in self.marks if low <= _number(mark.at) <= high]

    @property
    def mark_kinds(self) -> list[Mark]:
        return list({mark.label: mark for _, mark in self.placed_marks}.values())

    @cached_property
    def traces(self) -> list[Trace]:
        return [self._trace(line) for line in self.lines]

    @property
    def rows(self) -> list[tuple[str, str, list[str]]]:
        """The chart as a table: the place, the x value and each line's value."""
        return [
            (self._x(at), self._x_text(at), [self.unit(line.values[index]) for line in self.lines])
            for index, at in enumerate(self.xs)
        ]

    @property
    def description(self) -> str:
        """What a screen reader says in place of the picture."""
        heading = f"{self.title} {self.caption}".strip()
        extent = f"{heading}, from {self._x_text(self.xs[0])} to {self._x_text(self.xs[-1])}."
        lines = [f"{trace.label}: last {trace.latest}, highest {trace.highest}." for trace in self.traces]
        return " ".join([extent, *(lines if self.has_data else [f"{self.empty}."])])

    @cached_property
    def _levels(self) -> list[float]:
        values = [value for line in self.lines for value in line.values if value is not None]
        highest = max([*values, self.limit.value if self.limit else 0])
        return number_ticks(0, self.unit.fixed_top or highest or self.unit.usual_top)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return _number(self.xs[0]), _number(self.xs[-1])

    def _x(self, at: Any) -> str:
        low, high = self._ends
        return _percent((_number(at) - low) / (high - low) if high > low else 0.5)

    def _y(self, value: float) -> str:
        return _percent(1 - min(value / self._levels[-1], 1))

    def _x_text(self, at: Any) -> str:
        if self.x_unit:
            return self.x_unit(at)
        local, (low, high) = timezone.localtime(at), self._ends
        return f"{local:%H:%M:%S %Z}" if high - low <= 7200 else f"{local.day} {local:%b %H:%M %Z}"

    def _trace(self, line: Line) -> Trace:
        points = [
            None if value is None else (self._x(at), self._y(value))
            for at, value in zip(self.xs, line.values, strict=True)
        ]
        runs = [list(filter(None, run)) for present, run in groupby(points, bool) if present]
        drawn = [(run, "M" + "L".join(f"{x} {y}" for x, y in run)) for run in runs if len(run) > 1]
        return Trace(
            line.label,
            path="".join(path for _, path in drawn),
            area="".join(f"{path}V100H{run[0][0]}Z" for run, path in drawn) if len(self.lines) == 1 else "",
            dots=[run[0] for run in runs if len(run) == 1],
            latest=self.unit(line.values[-1]),
            highest=self.unit(max((value for value in line.values if value is not None), default=None)),
        )


def _number(at: datetime | float) -> float:
    return at.timestamp() if isinstance(at, datetime) else at


def _percent(fraction: float) -> str:
    return f"{round(fraction * 100, 2):g}"
