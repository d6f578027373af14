"""Identifies a file by its content, whatever its name or declared type, and finds the sheet of tenants in it."""

import re

from tenants.imports.delimited import read_delimited
from tenants.imports.encodings import decode
from tenants.imports.headings import heading_row
from tenants.imports.sheets import BadFile, Sheet, check_size, quoted
from tenants.imports.workbooks import SAVE_AS, Workbook

_OTHER_FILES = {
    rb"\xd0\xcf\x11\xe0": "an old Excel file (.xls), or a workbook with a password",
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a picture",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|\x28\xb5\x2f\xfd": "a compressed archive",
    rb"\{\\rtf": "a rich text document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "an HTML or XML document",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON",
}


def read_file(data: bytes, *, sheet: str = "", encoding: str = "") -> Sheet:
    check_size(len(data))
    if not data.strip():
        raise BadFile("The file is empty. It needs a row of headings, and a row for each tenant.")
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _sheet_of_tenants(Workbook(data), sheet)
    for start, kind in _OTHER_FILES.items():
        if re.match(start, data[:200]):
            raise BadFile(f"This is {kind}, which cannot be imported. {SAVE_AS}")
    text, notes = decode(data, encoding)
    found = read_delimited(text)
    found.notes += notes
    return found


def _sheet_of_tenants(workbook: Workbook, asked: str) -> Sheet:
    listed = ", ".join(map(quoted, workbook.names))
    if asked:
        names = [name for name in workbook.names if name.strip().casefold() == asked.strip().casefold()]
        if not names:
            raise BadFile(f"The workbook has no sheet {quoted(asked)}. Its sheets are {listed}.")
    elif len(names := workbook.visible) > 1:
        names = [name for name in names if heading_row(workbook.sheet(name, top_only=True))]
    if not names:
        raise BadFile(f"No visible sheet has a row of headings such as slug, name and owner. The sheets are {listed}.")
    if len(names) > 1:
        raise BadFile(f"Several sheets list tenants: {', '.join(map(quoted, names))}. Name one in the option “sheet”.")
    found = workbook.sheet(names[0])
    if others := [quoted(name) for name in workbook.names if name != found.name]:
        found.notes.append(f"Only the sheet {quoted(found.name)} is read, not {', '.join(others)}.")
    return found
