"""CSV and Excel downloads in flat memory, whose text stays text when a spreadsheet opens them."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from django.http import FileResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

#: A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that the guard can be undone.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`. Any other apostrophe at the start belongs to the text."""
    return cell[1:] if cell.startswith("'") and cell.startswith(FORMULA_STARTS, 1) else cell


def as_xml(text: str) -> str:
    """A workbook spells as `_x000D_` the characters that XML cannot carry, and an underscore that looks like that."""
    unsafe = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})"
    return re.sub(unsafe, lambda found: f"_x{ord(found[0]):04X}_", text)


def from_xml(text: str) -> str:
    if "_x" not in text:
        return text
    units = re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), text)
    # The escapes are units of UTF-16: two can make one character, and half of one could not be stored.
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def csv_download(filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> StreamingHttpResponse:
    response = StreamingHttpResponse(csv_chunks(header, rows), content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response


def xlsx_download(filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> FileResponse:
    """A workbook is a ZIP file, so it is spooled to disk before its first byte is sent."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(filename.partition(".")[0].capitalize())
    sheet.freeze_panes = "B2"
    headings = [WriteOnlyCell(sheet, heading) for heading in header]
    for number, heading in enumerate(headings, 1):
        heading.font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(number)].width = 22
    sheet.append(headings)
    for row in rows:
        sheet.append([_text_cell(sheet, cell) if isinstance(cell, str) else cell for cell in row])
    spool = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    workbook.save(spool)
    spool.seek(0)
    return FileResponse(spool, as_attachment=True, filename=filename, content_type=XLSX)


def _text_cell(sheet: Any, text: str) -> object:
    if not text.startswith((*FORMULA_STARTS, "#")):
        return as_xml(text) or None
    cell = WriteOnlyCell(sheet, as_xml(text))
    cell.data_type = "s"  # openpyxl would take it for a formula, or for an error such as #N/A.
    cell.quotePrefix = True  # It then stays text even when someone edits the cell.
    return cell


def csv_chunks(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # Without the byte-order mark, Excel reads UTF-8 as its local code page.
    writer = csv.writer(buffer)
    for row in chain([header], rows):
        writer.writerow([as_text(cell) for cell in row])
        if buffer.tell() > 65_536:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()
