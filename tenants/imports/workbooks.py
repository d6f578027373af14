"""Excel workbooks (.xlsx), read as a stream of XML under fixed limits.

openpyxl's streaming reader is not used: it shows a formula that was never calculated as an empty cell, which here
would mean "no limit", it drops merged and hidden ranges, and it loads styles and strings without any bound.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from decimal import Context
from typing import Any
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils import column_index_from_string, range_boundaries

from tenants.imports import sheets
from tenants.imports.sheets import BadFile, Cell, Number, Sheet, TooLarge, Unreadable, quoted
from web.spreadsheets import from_xml

SAVE_AS = "Save the list as CSV or as an Excel workbook (.xlsx)."
MOST_PARTS = 2_000
MOST_SHEETS = 50
MOST_ELEMENTS = 3_000_000
MOST_DEPTH = 40

_DAMAGED = f"The workbook is damaged or incomplete. Open it in a spreadsheet. {SAVE_AS}"
_FAULTS = (zipfile.BadZipFile, zlib.error, expat.ExpatError, LookupError, ValueError, ArithmeticError, TypeError)
_ZIP_FAULTS = (*_FAULTS, EOFError, OSError, RuntimeError)
#: Excel keeps 15 digits, and writes 0.1 + 0.2 with the noise of binary fractions beyond them.
_AS_EXCEL = Context(prec=15, Emax=400, Emin=-400)
_FILLED = re.compile(rb"<[vt]>[^<\s]")
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}

_DATE = Unreadable("The spreadsheet turned this cell into a date or time. Format it as text, and type it again.")
_PERCENT = Unreadable("This cell is a percentage. Write the plain value.")
_MERGED = Unreadable("This cell is merged with another column. Unmerge them, and give each its own value.")
_UNCALCULATED = Unreadable(
    "This formula has no stored result. Open the workbook in a spreadsheet and save it, or type the value."
)

Attributes = dict[str, str]


class _Enough(Exception):
    """Stops the parser."""


class Workbook:
    def __init__(self, data: bytes) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
            self._elements = 0
            self._check_contents()
            self._read_index()
        except _ZIP_FAULTS:
            raise BadFile(_DAMAGED) from None

    def sheet(self, name: str, *, top_only: bool = False) -> Sheet:
        reader = _SheetReader(Sheet(name), self._strings, self._formats, top_only)
        try:
            if not top_only:
                self._check_length(self._paths[name])
            with suppress(_Enough):
                self._parse(self._paths[name], reader.start, reader.end)
        except _ZIP_FAULTS:
            raise BadFile(_DAMAGED) from None
        return reader.sheet

    def _check_contents(self) -> None:
        # zipfile stops at the size that a part declares, so a false one cannot get more through.
        parts, names = self._zip.infolist(), self._zip.namelist()
        if len(parts) > MOST_PARTS or sum(part.file_size for part in parts) > sheets.MOST_UNPACKED_BYTES:
            limit = f"{sheets.MOST_UNPACKED_BYTES >> 20} MB or {MOST_PARTS:,} parts"
            raise TooLarge(f"Unpacked, the file is over the limit of {limit}. Copy the list into a new workbook.")
        if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
            raise BadFile(_DAMAGED)
        if "content.xml" in names:
            raise BadFile(f"This is an OpenDocument file (.ods), which cannot be imported. {SAVE_AS}")
        if "xl/workbook.bin" in names:
            raise BadFile(f"This is a binary workbook (.xlsb), which cannot be imported. {SAVE_AS}")
        if "xl/workbook.xml" not in names:
            raise BadFile(f"This is a ZIP archive or another kind of document, not an Excel workbook. {SAVE_AS}")

    def _check_length(self, path: str) -> None:
        """Parsing as far as the limit takes seconds. This rough count of rows with values refuses sooner."""
        rows = self._zip.read(path).split(b"</row>", 2 * sheets.MOST_ROWS)
        sheets.check_rows(sum(1 for row in rows if _FILLED.search(row)) - sheets.HEADING_ROWS)

    def _read_index(self) -> None:
        links = [link for _, link in self._listed("xl/_rels/workbook.xml.rels", "Relationship")]
        paths = {link["Id"]: posixpath.normpath(posixpath.join("/xl", link["Target"]))[1:] for link in links}
        by_kind = {link["Type"].rpartition("/")[2]: paths[link["Id"]] for link in links}
        listed = [sheet for _, sheet in self._listed("xl/workbook.xml", "sheet")]
        if len(listed) > MOST_SHEETS:
            raise TooLarge(f"The workbook has more than {MOST_SHEETS} sheets. Copy the list into a new workbook.")
        self._paths = {sheet["name"]: paths[sheet["id"]] for sheet in listed}
        self.names = list(self._paths)
        self.visible = [sheet["name"] for sheet in listed if sheet.get("state", "visible") == "visible"]
        self._strings = self._read_strings(by_kind["sharedStrings"]) if "sharedStrings" in by_kind else []
        self._formats = self._read_formats(by_kind["styles"]) if "styles" in by_kind else []

    def _read_strings(self, path: str) -> list[str]:
        strings: list[str] = []
        runs: list[str] = []

        def end(tag: str, parent: str, text: str) -> None:
            if tag == "t" and parent != "rPh":  # rPh holds a guide to pronunciation.
                runs.append(text)
            elif tag == "si":
                strings.append(from_xml("".join(runs)))
                runs.clear()

        self._parse(path, end=end)
        return strings

    def _read_formats(self, path: str) -> list[int | Unreadable]:
        """For each style, the digits that it pads a number to, or why a number in it cannot be trusted."""
        listed = self._listed(path, "numFmt", "xf")
        codes = {**BUILTIN_FORMATS, **dict.fromkeys(_EAST_ASIAN_DATES, "yyyy")}
        codes |= {int(own["numFmtId"]): own["formatCode"][:255] for parent, own in listed if parent == "numFmts"}
        used = [int(style.get("numFmtId", 0)) for parent, style in listed if parent == "cellXfs"]
        meanings = {number: _meaning(codes.get(number, "")) for number in set(used)}
        return [meanings[number] for number in used]

    def _listed(self, path: str, *tags: str) -> list[tuple[str, Attributes]]:
        """The parent and the attributes of each such element."""
        found = []

        def start(tag: str, parent: str, attributes: Attributes) -> None:
            if tag in tags:
                found.append((parent, {name.rpartition(":")[2]: value for name, value in attributes.items()}))

        self._parse(path, start)
        return found

    def _parse(
        self,
        path: str,
        start: Callable[[str, str, Attributes], None] = lambda *_: None,
        end: Callable[[str, str, str], None] = lambda *_: None,
    ) -> None:
        """Call back with each tag and its parent, and with its attributes at its start or its text at its end."""
        open_tags = [""]
        text: list[str] = []

        def opened(name: str, attributes: Attributes) -> None:
            self._elements += 1
            if self._elements > MOST_ELEMENTS or len(open_tags) > MOST_DEPTH:
                raise TooLarge("The workbook holds too many cells or styles. Copy the list into a new workbook.")
            tag = name.rpartition(":")[2]
            start(tag, open_tags[-1], attributes)
            open_tags.append(tag)
            text.clear()

        def refuse_entities(*_: Any) -> None:
            raise BadFile(_DAMAGED)

        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = refuse_entities
        parser.StartElementHandler = opened
        parser.CharacterDataHandler = text.append
        parser.EndElementHandler = lambda _: end(open_tags.pop(), open_tags[-1], "".join(text))
        with self._zip.open(path) as part:
            while chunk := part.read(2**20):
                parser.Parse(chunk)
        parser.Parse(b"", True)


def _meaning(code: str) -> int | Unreadable:
    if is_date_format(code):
        return _DATE
    if "%" in re.sub(r'"[^"]*"|\\.', "", code):
        return _PERCENT
    return len(code) if set(code) == {"0"} else 0


class _SheetReader:
    def __init__(self, sheet: Sheet, strings: list[str], formats: list[int | Unreadable], top_only: bool) -> None:
        self.sheet, self.strings, self.formats, self.top_only = sheet, strings, formats, top_only
        self.row = self.column = self.merged = 0
        self.cells: list[Cell] = []
        self.attributes: Attributes = {}
        self.value: str | None = None
        self.is_formula = False

    def start(self, tag: str, parent: str, attributes: Attributes) -> None:
        if tag == "c":
            letters = attributes.get("r", "").rstrip("0123456789")
            self.column = column_index_from_string(letters) if letters else self.column + 1
            self.attributes, self.value, self.is_formula = attributes, None, False
        elif tag == "row" and parent == "sheetData":
            self.row, self.column, self.cells = int(attributes.get("r", self.row + 1)), 0, []
            if not 0 < self.row <= sheets.LAST_ROW or self.row in self.sheet.rows:
                raise BadFile(_DAMAGED)
            if attributes.get("hidden") in {"1", "true"}:
                self.sheet.hidden_rows.add(self.row)
        elif tag == "col" and attributes.get("hidden") in {"1", "true"}:
            first, last = int(attributes["min"]), int(attributes["max"])
            self.sheet.hidden_columns.update(range(max(first - 1, 0), min(last, sheets.MOST_COLUMNS)))
        elif tag == "mergeCell":
            self._spread(*range_boundaries(attributes["ref"]))

    def end(self, tag: str, parent: str, text: str) -> None:
        if tag == "v":
            self.value = text
        elif tag == "t" and parent != "rPh":
            self.value = (self.value or "") + text
        elif tag == "f":
            self.is_formula = True
        elif tag == "c" and (cell := self._cell()):
            _put(self.cells, min(self.column - 1, sheets.MOST_COLUMNS), cell)
        elif tag == "row" and parent == "sheetData":
            if self.top_only:
                del self.cells[sheets.MOST_COLUMNS :]
            self.sheet.add(self.row, self.cells)
            if self.top_only and len(self.sheet.rows) >= sheets.HEADING_ROWS:
                raise _Enough

    def _cell(self) -> Cell:
        kind = self.attributes.get("t", "n")
        if not self.value:
            gave_empty_text = kind == "str" and self.value is not None
            return _UNCALCULATED if self.is_formula and not gave_empty_text else ""
        match kind:
            case "s":
                return self.strings[int(self.value)]
            case "b":
                return "TRUE" if self.value == "1" else "FALSE"
            case "e":
                return Unreadable(f"This cell shows the error {quoted(self.value)}. Mend it, or type the value.")
            case "d":
                return _DATE
            case "n":
                meaning = self.formats[int(self.attributes.get("s", 0))] if self.formats else 0
                value = _AS_EXCEL.create_decimal(self.value.strip())
                if not value.is_finite():
                    raise BadFile(_DAMAGED)
                return meaning if isinstance(meaning, Unreadable) else Number(value, meaning)
        return from_xml(self.value)

    def _spread(self, left: Any, top: Any, right: Any, bottom: Any) -> None:
        """A value merged down a column holds for each of its rows. One merged across columns fits only the first."""
        value = (self.sheet.rows.get(top, [])[left - 1 : left] or [""])[0]
        if not value:
            return
        columns = range(left - 1, min(right, sheets.MOST_COLUMNS))
        self.merged += max(bottom - top + 1, 0) * len(columns)
        if self.merged > MOST_ELEMENTS:
            raise TooLarge("The sheet has too many merged cells. Unmerge them.")
        for number in range(top, bottom + 1):
            for index in columns if number in self.sheet.rows else ():
                _put(self.sheet.rows[number], index, value if index == left - 1 else _MERGED)


def _put(cells: list[Cell], index: int, cell: Cell) -> None:
    cells.extend([""] * (index + 1 - len(cells)))
    cells[index] = cell
