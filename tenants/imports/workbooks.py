"""Excel workbooks (.xlsx): openpyxl reads the cells and strings, from a stream of XML that is held to fixed limits.

`load_workbook` is not used. It refuses a whole file for a filter, a font or a namespace that it does not know, and it
shows a formula that was never calculated as an empty cell, which here would mean "no limit".
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Context
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

from defusedxml import ElementTree as defused
from openpyxl.cell.text import Text
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS

from tenants.imports import sheets
from tenants.imports.sheets import BadFile, Cell, Number, Sheet, TooLarge, Unreadable, quoted
from web.spreadsheets import from_xml

SAVE_AS = "Save the list as CSV or as an Excel workbook (.xlsx)."
MAX_PARTS = 2_000
MAX_SHEETS = 50
MAX_ELEMENTS = 3_000_000
MAX_DEPTH = 40

_DAMAGED = f"The workbook is damaged or incomplete. Open it in a spreadsheet. {SAVE_AS}"
_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ParseError, LookupError, ValueError, ArithmeticError, TypeError),
)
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


class Workbook:
    def __init__(self, data: bytes) -> None:
        with _as_bad_file():
            self._zip, self._count = zipfile.ZipFile(io.BytesIO(data)), 0
            self._check_contents()
            links = [link.attrib for _, link in self._elements("xl/_rels/workbook.xml.rels", "Relationship")]
            paths = {link["Id"]: posixpath.normpath(posixpath.join("/xl", link["Target"]))[1:] for link in links}
            parts = {link["Type"].rpartition("/")[2]: paths[link["Id"]] for link in links}
            listed = [
                {name.rpartition("}")[2]: value for name, value in element.items()}
                for _, element in self._elements("xl/workbook.xml", "sheet")
            ]
            if len(listed) > MAX_SHEETS:
                raise TooLarge(f"The workbook has more than {MAX_SHEETS} sheets. Copy the list into a new workbook.")
            self._paths = {sheet["name"]: paths[sheet["id"]] for sheet in listed}
            self.names = list(self._paths)
            self.visible = [sheet["name"] for sheet in listed if sheet.get("state", "visible") == "visible"]
            strings = self._elements(parts["sharedStrings"], "si") if "sharedStrings" in parts else ()
            self._strings = [Text.from_tree(element).content for _, element in strings]  # type: ignore[arg-type, union-attr]
            self._formats = self._read_formats(parts["styles"]) if "styles" in parts else []

    def sheet(self, name: str, *, top_only: bool = False) -> Sheet:
        sheet, merged = Sheet(name), 0
        parser = WorkSheetParser(io.BytesIO(), self._strings, data_only=True)
        with _as_bad_file():
            if not top_only:
                self._check_length(self._paths[name])
            for tag, element in self._elements(self._paths[name], "row", "col", "mergeCell"):
                hidden = element.get("hidden") in {"1", "true"}
                if tag == "row":
                    number, cells = self._read_row(parser, element)
                    if not 0 < number <= sheets.LAST_ROW or number in sheet.rows:
                        raise BadFile(_DAMAGED)
                    sheet.add(number, cells[: sheets.MAX_COLUMNS] if top_only else cells)
                    sheet.hidden_rows.update([number] if hidden else [])
                elif tag == "mergeCell":
                    merged += _fill_merged(sheet, MAX_ELEMENTS - merged, *range_boundaries(element.attrib["ref"]))
                elif hidden:
                    first, last = int(element.attrib["min"]), int(element.attrib["max"])
                    sheet.hidden_columns.update(range(max(first - 1, 0), min(last, sheets.MAX_COLUMNS)))
                if top_only and len(sheet.rows) >= sheets.HEADING_ROWS:
                    break
        return sheet

    def _check_contents(self) -> None:
        # zipfile stops at the size that a part declares, so a false one cannot get more through.
        parts, names = self._zip.infolist(), self._zip.namelist()
        if len(parts) > MAX_PARTS or sum(part.file_size for part in parts) > sheets.MAX_UNPACKED_BYTES:
            limit = f"{sheets.MAX_UNPACKED_BYTES >> 20} MB or {MAX_PARTS:,} parts"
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
        rows = self._zip.read(path).split(b"</row>", 2 * sheets.MAX_ROWS)
        sheets.check_rows(sum(1 for row in rows if _FILLED.search(row)) - sheets.HEADING_ROWS)

    def _elements(self, path: str, *tags: str) -> Iterator[tuple[str, Element]]:
        """Each complete element with one of these tags, in the namespace that openpyxl expects and without fonts."""
        parents: list[Element] = []
        with self._zip.open(path) as part:
            # Entities can be declared only before the root element, so the faster parser is safe from there on.
            next(defused.iterparse(part, ("start",), forbid_dtd=True))
            part.seek(0)
            for event, element in iterparse(part, ("start", "end")):  # noqa: S314
                if event == "start":
                    parents.append(element)
                    self._count += 1
                    if self._count > MAX_ELEMENTS or len(parents) > MAX_DEPTH:
                        raise TooLarge("The workbook has too many cells or styles. Copy the list into a new workbook.")
                    continue
                parents.pop()
                tag = element.tag.rpartition("}")[2]
                element.tag = f"{{{SHEET_MAIN_NS}}}{tag}"
                if tag in tags:
                    yield tag, element
                if parents and (tag in tags or tag in {"rPr", "rPh", "phoneticPr", "extLst"}):
                    parents[-1].remove(element)

    def _read_formats(self, path: str) -> list[int | Unreadable]:
        """For each style, the digits that it pads a number to, or why a number in it cannot be trusted."""
        found = dict(self._elements(path, "numFmts", "cellXfs"))
        codes = {**BUILTIN_FORMATS, **dict.fromkeys(_EAST_ASIAN_DATES, "yyyy")}
        codes |= {int(own.attrib["numFmtId"]): own.attrib["formatCode"][:255] for own in found.get("numFmts", ())}
        used = [int(style.get("numFmtId", 0)) for style in found.get("cellXfs", ())]
        meanings = {number: _number_format(codes.get(number, "")) for number in set(used)}
        return [meanings[number] for number in used]

    def _read_row(self, parser: WorkSheetParser, row: Element) -> tuple[int, list[Cell]]:
        number, parsed = parser.parse_row(row)  # type: ignore[arg-type]
        cells: list[Cell] = []
        for element, found in zip(row, parsed, strict=True):
            if cell := self._cell(element, found["data_type"], found["value"], found["style_id"]):
                _put(cells, min(found["column"] - 1, sheets.MAX_COLUMNS), cell)
        return number, cells

    def _cell(self, element: Element, kind: str, value: Any, style: int) -> Cell:
        if value is None:
            gave_empty_text = kind == "str" and element.find(VALUE_TAG) is not None
            if element.find(FORMULA_TAG) is not None and not gave_empty_text:
                return _UNCALCULATED
            return from_xml(element.findtext(VALUE_TAG, ""))
        match kind:
            case "b":
                return str(value).upper()
            case "e":
                return Unreadable(f"This cell shows the error {quoted(value)}. Fix it, or type the value.")
            case "d":
                return _DATE
            case "n":
                meaning = self._formats[style or 0] if self._formats else 0
                if not (number := _AS_EXCEL.create_decimal(str(value))).is_finite():
                    raise BadFile(_DAMAGED)
                return meaning if isinstance(meaning, Unreadable) else Number(number, meaning)
        return from_xml(value)


@contextmanager
def _as_bad_file() -> Iterator[None]:
    try:
        yield
    except _FAULTS:
        raise BadFile(_DAMAGED) from None


def _number_format(code: str) -> int | Unreadable:
    if is_date_format(code):
        return _DATE
    if "%" in re.sub(r'"[^"]*"|\\.', "", code):
        return _PERCENT
    return len(code) if set(code) == {"0"} else 0


def _fill_merged(sheet: Sheet, max_cells: int, left: Any, top: Any, right: Any, bottom: Any) -> int:
    """A value merged down a column holds for each of its rows. One merged across columns fits only the first."""
    value = (sheet.rows.get(top, [])[left - 1 : left] or [""])[0]
    if not value:
        return 0
    columns = range(left - 1, min(right, sheets.MAX_COLUMNS))
    if (count := max(bottom - top + 1, 0) * len(columns)) > max_cells:
        raise TooLarge("The sheet has too many merged cells. Unmerge them.")
    for number in range(top, bottom + 1):
        for index in columns if number in sheet.rows else ():
            _put(sheet.rows[number], index, value if index == left - 1 else _MERGED)
    return count


def _put(cells: list[Cell], index: int, cell: Cell) -> None:
    cells.extend([""] * (index + 1 - len(cells)))
    cells[index] = cell
