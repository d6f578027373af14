"""Bytes to text, in the encoding that chardet names."""

import re
from itertools import islice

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
#: On a name or two, code pages score nearly alike ("Genève" or "Genčve"), and most such files are Western European.
_ODDS = {"cp1252": 3, "mac-roman": 1.5, "cp850": 1.5}
_SAVE_AGAIN = "Save it as “CSV UTF-8” or as .xlsx"
#: A cell in plain ASCII. Slugs and addresses would outweigh the few accented cells, so chardet is not shown them.
_PLAIN_CELL = re.compile(rb"(?<![^,;\t\r\n])[^,;\t\r\n\0\x80-\xff]*+(?:[,;\t\r\n]|\Z)")


def decode(data: bytes, encoding: str = "") -> tuple[str, list[str]]:
    """The text, and the notes for the report."""
    candidates = chardet.detect_all(
        _PLAIN_CELL.sub(b"", data),
        include_encodings=[*([encoding] if encoding else ENCODINGS), *_UNICODE_FORMS],
        no_match_encoding=encoding or "utf-8",
        empty_input_encoding=encoding or "utf-8",
        compat_names=False,
        ignore_threshold=True,
    )
    found = max(candidates, key=lambda each: each["confidence"] * _ODDS.get(each["encoding"] or "", 1))["encoding"]
    if not found:
        raise BadFile(f"This is neither a CSV file nor an Excel workbook, or it is damaged. {_SAVE_AGAIN}.")
    found = _CHARDET_NAMES.get(found, found)
    if encoding or found.startswith("utf"):
        return _undamaged_text(data, found), []
    _refuse_mixed_encodings(data)
    text = _undamaged_text(data, found)
    examples = islice((cell for cell in re.split(r'[,;\t\r\n"]', text) if not cell.isascii()), 3)
    return text, [
        f"The file is not Unicode. It is read as {ENCODINGS[found]}, which gives {', '.join(map(quoted, examples))}. "
        "If that is wrong, set the option “encoding”."
    ]


def _undamaged_text(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "ignore").count("\n") + 1
        name = ENCODINGS.get(encoding, "Unicode")
        raise BadFile(f"Line {line} is not valid {name}: it is damaged, or mixes encodings. {_SAVE_AGAIN}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadFile(f"Line {line} holds a NUL byte: this is a damaged file, or not a CSV file. {_SAVE_AGAIN}.")
    return text


def _refuse_mixed_encodings(data: bytes) -> None:
    """A UTF-8 file with a few stray bytes is damaged: read in a code page, all its other accents would be garbled."""
    valid = data.decode(errors="ignore")
    if len(valid) - len(valid.encode("ascii", "ignore")) >= len(data) - len(valid.encode()):
        _undamaged_text(data, "utf-8")
