"""Bytes to text. chardet names the encoding, and a note says so unless it is Unicode."""

import re

import chardet

from tenants.imports.sheets import BadFile, quoted

#: What spreadsheets save, and so what the option `encoding` takes.
ENCODINGS = {
    "utf-8": "Unicode (UTF-8)",
    "cp1252": "Western European (Windows)",
    "mac_roman": "Western European (Mac)",
    "cp850": "Western European (DOS)",
    "cp1250": "Central European (Windows)",
    "cp1254": "Turkish (Windows)",
    "cp1257": "Baltic (Windows)",
    "cp1251": "Cyrillic (Windows)",
    "cp1253": "Greek (Windows)",
    "cp1255": "Hebrew (Windows)",
    "cp1256": "Arabic (Windows)",
    "cp932": "Japanese (Shift JIS)",
    "gb18030": "Simplified Chinese (GB)",
    "cp950": "Traditional Chinese (Big5)",
    "cp949": "Korean (Windows)",
}
#: These are unmistakable, so they outrank the option.
_UNICODE_FORMS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CHARDET_NAMES = {"mac-roman": "mac_roman", "big5hkscs": "cp950"}
_SAVE_AGAIN = "Save it as “CSV UTF-8” or as .xlsx"


def decode(data: bytes, encoding: str = "") -> tuple[str, list[str]]:
    """The text, and the notes for the report."""
    # Slugs and addresses would outweigh the few accented cells, so chardet sees only those. UTF-16 cannot be split.
    cells = [cell for cell in dict.fromkeys(re.split(rb'[\r\n\t\x1a,;"]+', data)) if not cell.isascii()]
    found = chardet.detect(
        data if b"\0" in data[:1000] else b" ".join(cells),
        include_encodings=[*([encoding] if encoding else ENCODINGS), *_UNICODE_FORMS],
        no_match_encoding=encoding or "utf-8",
        empty_input_encoding=encoding or "utf-8",
        compat_names=False,
    )["encoding"]
    if not found:
        raise BadFile(f"This is neither a CSV file nor an Excel workbook. {_SAVE_AGAIN}.")
    found = _CHARDET_NAMES.get(found, found)
    name = ENCODINGS.get(found, "Unicode")
    try:
        text = data.decode(found)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(found, "ignore").count("\n") + 1
        raise BadFile(f"Line {line} is not valid {name}: it is damaged, or mixes encodings. {_SAVE_AGAIN}.") from None
    if encoding or found.startswith("utf") or not cells:
        return text, []
    example = quoted(cells[0].decode(found, "replace"))
    return text, [
        f"The file is not Unicode. It is read as {name}, which gives {example}. "
        "If that is wrong, set the option “encoding”."
    ]
