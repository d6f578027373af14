"""The sheet that a CSV file or a workbook is read into, its size limits, and its errors."""

from dataclasses import dataclass, field
from decimal import Decimal

from django.core.exceptions import ValidationError

MAX_BYTES = 10 * 2**20
MAX_UNPACKED_BYTES = 50 * 2**20
MAX_ROWS = 20_000
MAX_COLUMNS = 100
#: The headings must be among this many rows that hold anything.
HEADING_ROWS = 30
#: The highest row number in a spreadsheet.
LAST_ROW = 1_048_576


@dataclass(frozen=True)
class Number:
    """A workbook's numeric cell. Unlike text, it leaves no doubt about its decimal mark."""

    value: Decimal
    #: How many digits its format pads it to, as in a cost centre shown as 00420.
    digits: int = 0


@dataclass(frozen=True)
class Unreadable:
    """A cell whose meaning is lost. It is an error only in a column that is imported."""

    why: str


Cell = str | Number | Unreadable


@dataclass(frozen=True)
class Problem:
    """`row` and `column` are the number and the letters that a spreadsheet shows. Both are None for the whole file."""

    message: str
    row: int | None = None
    column: str | None = None
    heading: str | None = None

    def __str__(self) -> str:
        column = f", column {self.column}" if self.column else ""
        heading = f" ({self.heading})" if self.heading else ""
        return f"Row {self.row}{column}{heading}: {self.message}" if self.row else self.message


class BadFile(ValidationError):
    """The whole file is unreadable."""

    status = 400

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.problem = Problem(message, row)


class TooLarge(BadFile):
    status = 413


@dataclass
class Sheet:
    name: str = ""
    #: By row number, without the empty rows.
    rows: dict[int, list[Cell]] = field(default_factory=dict)
    #: Only a text file has one. A stray separator shifts its cells into the wrong column.
    separator: str = ""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def add(self, number: int, cells: list[Cell]) -> None:
        if any(cells[MAX_COLUMNS:]):
            raise TooLarge(f"Row {number} has more than {MAX_COLUMNS} columns. Delete those not needed.", number)
        if any(cell.strip() if isinstance(cell, str) else cell for cell in cells):
            self.rows[number] = cells[:MAX_COLUMNS]
            check_rows(len(self.rows) - HEADING_ROWS)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"The file is over the limit of {MAX_BYTES >> 20} MB. Split it, and import each part.")


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise TooLarge(f"The file has more than {MAX_ROWS:,} rows. Split it, and import each part.")


def quoted(text: str) -> str:
    """Someone's text, short enough for a message."""
    return f"“{text[:60]}…”" if len(text) > 60 else f"“{text}”"
