"""Bytes to text. chardet ranks the encodings. A file that is damaged, or that reads well in two ways, is refused."""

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
_OR_NAME_IT = f"{_SAVE_AGAIN}, or set the option “encoding”."
#: chardet takes all code pages to be equally likely, but most registers that are not Unicode are in this one.
_USUAL, _USUAL_WEIGHT = "cp1252", 1.75
#: A code page that reads the file differently must score this many times the usual one, and any other.
_LEAD_OVER_USUAL, _LEAD_OVER_OTHERS = 1.5, 1.2


def decode(data: bytes, encoding: str = "") -> tuple[str, list[str]]:
    """The text, and the notes for the report."""
    # Slugs and addresses would outweigh the few accented cells, so chardet sees only those.
    cells = [cell for cell in dict.fromkeys(re.split(rb'[\0\r\n\t\x1a,;"]+', data)) if not cell.isascii()]
    # UTF-16 cannot be split. Its headings hold many NUL bytes, while a stray one would mislead chardet.
    sample = data if data[:1000].count(0) > 3 else b" ".join(cells)
    ranking = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=[*([encoding] if encoding else ENCODINGS), *_UNICODE_FORMS],
        no_match_encoding=encoding or "utf-8",
        empty_input_encoding=encoding or "utf-8",
        compat_names=False,
    )
    scores = {
        _CHARDET_NAMES.get(name, name): result["confidence"] * (_USUAL_WEIGHT if name == _USUAL else 1)
        for result in ranking
        if (name := result["encoding"])
    }
    if not scores:
        raise BadFile(f"This is neither a CSV file nor an Excel workbook. {_SAVE_AGAIN}.")
    found = max(scores, key=scores.__getitem__)
    if encoding or found.startswith("utf") or not cells:
        return _strictly(data, found), []
    _refuse_damaged_utf8(data, sample)
    text = _strictly(data, found)
    if text != data.decode(_USUAL, "replace"):
        _refuse_doubt(cells, found, scores)
    return text, [
        f"The file is not Unicode. It is read as {ENCODINGS[found]}, which gives {_shown(cells[0], found)}. "
        "If that is wrong, set the option “encoding”."
    ]


def _strictly(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "ignore").count("\n") + 1
        name = ENCODINGS.get(encoding, "Unicode")
        raise BadFile(f"Line {line} is not valid {name}: it is damaged, or mixes encodings. {_OR_NAME_IT}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadFile(f"Line {line} holds a NUL byte: this is a damaged file, or not a CSV file. {_SAVE_AGAIN}.")
    return text


def _refuse_damaged_utf8(data: bytes, sample: bytes) -> None:
    """One stray byte rules UTF-8 out for chardet, and any other encoding would garble all the other accents."""
    valid = sample.decode(errors="ignore")
    accents, stray_bytes = len(valid) - len(valid.encode("ascii", "ignore")), len(sample) - len(valid.encode())
    if accents >= stray_bytes:
        _strictly(data, "utf-8")


def _refuse_doubt(cells: list[bytes], found: str, scores: dict[str, float]) -> None:
    for rival, score in scores.items():
        if rival == found or scores[found] >= score * (_LEAD_OVER_USUAL if rival == _USUAL else _LEAD_OVER_OTHERS):
            continue
        for cell in cells:
            if cell.decode(rival, "replace") != cell.decode(found, "replace"):
                readings = " or ".join(f"{_shown(cell, name)} in {ENCODINGS[name]}" for name in (found, rival))
                raise BadFile(f"The file's encoding is unclear: a cell could be {readings}. {_OR_NAME_IT}")


def _shown(cell: bytes, encoding: str) -> str:
    return quoted(cell.decode(encoding, "replace"))
