"""Columns as a person maps them by hand: what they are shown of each, and what they chose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from openpyxl.utils import get_column_letter

from tenants.imports.sheets import BadFile, Cell, Number, Sheet, quoted
from tenants.imports.table import Table
from tenants.terms import TERMS

#: What a column can be imported as.
CHOICES = {
    "": "Not imported",
    "slug": "Slug",
    **{name: term.label for name, term in TERMS.items()},
    "status": "Status (only to skip ended tenants)",
}
SAMPLES = 3
#: A team's spreadsheet may well have a column of keys, which no page should show.
_SECRET_HEADING = re.compile(r"(key|secret|password|credential)s?\b|token\b", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"\bsk-|(?=[\w+/=]*\d)[\w+/=]{20}")


@dataclass(frozen=True)
class Column:
    letter: str
    heading: str
    field: str
    samples: list[str]


def columns_of(sheet: Sheet, table: Table) -> list[Column]:
    """Those that have a heading or a value."""
    fields = {index: name for name, (index, _) in table.columns.items() if name in CHOICES}
    found = []
    for index, heading in enumerate(table.headings):
        values = list(islice(_values(sheet, table.heading_row, index), SAMPLES))
        if index not in fields and (_SECRET_HEADING.search(heading) or any(map(_SECRET_VALUE.search, values))):
            values = ["Hidden, as it may hold secrets"]
        if heading or values:
            samples = [value if len(value) <= 32 else f"{value[:31]}…" for value in values]
            found.append(Column(get_column_letter(index + 1), heading, fields.get(index, ""), samples))
    return found


def read_choices(text: str) -> dict[str, str]:
    """`LLMs:models,D:owner,E:` as the API takes it: a heading or a letter, and a field or nothing."""
    chosen = {}
    for item in filter(str.strip, text.split(",")):
        column, colon, field = (part.strip() for part in item.rpartition(":"))
        if not (colon and column) or column in chosen:
            raise BadFile(f"{quoted(item)} in “columns” must name a column once, as in LLMs:models or D:owner.")
        chosen[column] = field
    return chosen


def _values(sheet: Sheet, heading_row: int, index: int) -> Iterator[str]:
    for number, row in sheet.rows.items():
        if number > heading_row and index < len(row) and (text := _text(row[index])):
            yield text


def _text(cell: Cell) -> str:
    if isinstance(cell, Number):
        return str(cell.value)
    return " ".join(cell[:200].split()) if isinstance(cell, str) else ""
