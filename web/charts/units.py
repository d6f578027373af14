"""How a measured value is written: to three significant digits, with its unit."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

NO_DATA = "no data"


@dataclass(frozen=True)
class Unit:
    write: Callable[[float], str]
    #: The top of an axis on which every value is zero.
    usual_top: float = 1
    #: The top of every axis, for a unit that has a natural one.
    fixed_top: float | None = None

    do_not_call_in_templates = True

    def __call__(self, value: float | None) -> str:
        return NO_DATA if value is None else self.write(value)


def _rounded(value: float) -> Decimal:
    return Decimal(f"{value:.3g}")


def _count(value: float) -> str:
    rounded = _rounded(value)
    for suffix, size in (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if rounded >= size:
            return f"{(rounded / size).normalize():f}{suffix}"
    return f"{rounded:f}"


def _seconds(value: float) -> str:
    if value == 0:
        return "0"
    return f"{_rounded(value * 1000):f} ms" if _rounded(value) < 1 else f"{_rounded(value):f} s"


def _share(value: float) -> str:
    return "<0.1%" if 0 < value < 0.0005 else f"{round(value * 100, 1):g}%"


COUNT = Unit(_count)
SECONDS = Unit(_seconds, usual_top=0.1)
#: From 0 to 1, written as a percentage.
SHARE = Unit(_share, fixed_top=1)
