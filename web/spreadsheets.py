"""CSV downloads that stream, and whose text stays text when a spreadsheet opens them."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

#: A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that the guard can be undone.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def csv_download(filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> StreamingHttpResponse:
    response = StreamingHttpResponse(_chunks(chain([header], rows)), content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response


def _chunks(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # Without the byte-order mark, Excel reads UTF-8 as its local code page.
    writer = csv.writer(buffer)
    for row in rows:
        writer.writerow([as_text(cell) for cell in row])
        if buffer.tell() > 65_536:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()
