"""CSV with any of the usual separators."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from tenants.imports.headings import known_headings
from tenants.imports.sheets import HEADING_ROWS, LAST_ROW, MAX_COLUMNS, BadFile, Cell, Sheet, TooLarge
from web.spreadsheets import from_text

SEPARATORS = ",;\t|"
MAX_LINE_LENGTH = 130_000

#: Read after the last line. If it does not come out as a row of its own, a quotation mark was left open.
_END = "\ud800"


def read_delimited(text: str) -> Sheet:
    # Some DOS programs end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a")
    # Excel takes this first line as an instruction, and does not show it as a row.
    if declared := re.match(r'(?i)"?sep=([^\w\r\n"])"?[,;\t]*(\r\n|\r|\n)', text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(SEPARATORS, key=lambda candidate: _headings_found(text, candidate))
    sheet = Sheet(separator=separator)
    for number, cells in _records(text, separator):
        sheet.add(number, cells)
    return sheet


def _headings_found(text: str, separator: str) -> int:
    """The separator is the one that yields headings. Counting would be misled by titles and by lists in cells."""
    counts = [0]
    with suppress(BadFile):
        for _, cells in _records(text[:MAX_LINE_LENGTH], separator):
            counts.append(len(known_headings(cells)))
            if len(counts) > HEADING_ROWS:
                break
    return max(counts)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[Cell]]]:
    number = 0
    source: list[str] = []
    open_quote = "A quotation mark opens in this row and is not closed. Close it, or remove it."
    try:
        for number, cells in enumerate(csv.reader(_lines(text, source), delimiter=separator, skipinitialspace=True), 1):
            if source == [_END]:
                return
            if len(source) > 1 and _has_stray_quote(cells, "".join(source)):
                raise BadFile(open_quote, number)
            source.clear()
            if "".join(cells).strip():
                yield number, [from_text(cell) for cell in cells]
    except csv.Error:
        raise BadFile(open_quote, number + 1) from None


def _lines(text: str, given: list[str]) -> Iterator[str]:
    """Each line is also added to `given`, from which the caller learns what a record was made of."""
    for number, line in enumerate(chain(io.StringIO(text, newline=""), [_END]), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise TooLarge(f"Line {number} is over {MAX_LINE_LENGTH:,} characters long. Check that this is a CSV file.")
        if number > LAST_ROW + 1:
            raise TooLarge(f"The file has more than {LAST_ROW:,} lines. Delete the empty ones.")
        given.append(line)
        yield line


def _has_stray_quote(cells: list[str], source: str) -> bool:
    """A stray quotation mark makes one cell of all up to the next. A real cell of several lines is quoted whole."""
    written = [cell.replace('"', '""').replace(" ", "") for cell in cells if "\n" in cell or "\r" in cell]
    source = source.replace(" ", "")
    return source.endswith(_END) or any(f'"{cell}"' not in source for cell in written[:MAX_COLUMNS])
