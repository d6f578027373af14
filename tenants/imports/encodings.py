"""Bytes to text. Unicode shows itself; an older encoding has to be inferred, and the report then says so."""

import codecs
import re

import charset_normalizer

from tenants.imports.sheets import BadFile, quoted

#: What spreadsheets save. Of those that read a file as plausible words, the first is taken.
ALPHABETS = {
    "cp1252": "Western European (Windows)",
    "mac_roman": "Western European (Mac)",
    "cp850": "Western European (DOS)",
    "cp1250": "Central European (Windows)",
}
OTHER_SCRIPTS = {
    "cp1251": "Cyrillic (Windows)",
    "cp1253": "Greek (Windows)",
    "cp1255": "Hebrew (Windows)",
    "cp1256": "Arabic (Windows)",
    "cp932": "Japanese (Shift JIS)",
    "gb18030": "Simplified Chinese (GB)",
    "cp950": "Traditional Chinese (Big5)",
    "cp949": "Korean (Windows)",
}
ENCODINGS = {
    "utf-8": "Unicode (UTF-8)",
    **ALPHABETS,
    "cp1254": "Turkish (Windows)",
    "cp1257": "Baltic (Windows)",
    **OTHER_SCRIPTS,
}

# The mark of UTF-32 LE starts with that of UTF-16 LE, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SAVE_AGAIN = "Save it as “CSV UTF-8” or as .xlsx"
_PUNCTUATION = "\u00a0\u2018\u2019\u201c\u201d\u201e\u2013\u2014…€£¥«»°§©®™·•\u00d7¿¡"
_INSIDE_WORDS = "\u00a0\u2019\u2013\u2014·"


def decode(data: bytes, encoding: str = "") -> tuple[str, list[str]]:
    """The text, and what the reader should know about how it was got."""
    if certain := _unicode_form(data):
        return _strictly(data, certain), []
    if re.search(rb"[\x00-\x08]", data[:1000]):
        raise BadFile(f"This is neither a CSV file nor an Excel workbook. {_SAVE_AGAIN}.")
    as_utf8 = data.decode(errors="ignore")
    if encoding or _is_mostly_utf8(data, as_utf8):
        return _strictly(data, encoding or "utf-8"), []
    words = [word for word in re.split(rb"[\s,;\"]+", _lines_beyond_ascii(data)) if not word.isascii()]
    encoding = _infer(words)
    example = quoted(words[0].decode(encoding, "replace"))
    note = (
        f"The file is not Unicode. It is read as {ENCODINGS[encoding]}, which gives {example}. "
        "If that is wrong, set the option “encoding”."
    )
    return _strictly(data, encoding), [note]


def _unicode_form(data: bytes) -> str:
    for mark, name in _MARKS.items():
        if data.startswith(mark):
            return name
    start = data[:400]
    for name, high, low in ("utf-16-le", start[1::2], start[::2]), ("utf-16-be", start[::2], start[1::2]):
        if high.count(0) > len(high) / 2 and low.count(0) <= len(low) / 10:
            return name
    return ""


def _is_mostly_utf8(data: bytes, valid: str) -> bool:
    """Read in another encoding, a UTF-8 file with one stray byte would have all its other accents garbled."""
    stray_bytes = len(data) - len(valid.encode())
    return len(valid) - len(valid.encode("ascii", "ignore")) >= stray_bytes


def _lines_beyond_ascii(data: bytes) -> bytes:
    start = re.search(rb"[\x80-\xff]", data)
    offset = max(start.start() - 40, 0) if start else 0
    return b"\n".join(line for line in data[offset : offset + 200_000].splitlines() if not line.isascii())


def _infer(words: list[bytes]) -> str:
    for name in ALPHABETS:
        odd = sum(not _is_plausible(word.decode(name, "replace")) for word in words)
        if odd <= len(words) // 10:
            return name
    sample = b" ".join(words)
    if best := charset_normalizer.from_bytes(sample, cp_isolation=list(OTHER_SCRIPTS)).best():
        return best.encoding
    raise BadFile(f"The file's encoding cannot be told. {_SAVE_AGAIN}, or set the option “encoding”.")


def _is_plausible(word: str) -> bool:
    """The wrong code page gives runs of accents, and capitals or signs in the middle of words."""
    if re.search(r"[^\x00-\x7f]{4}", word) or (len(word) > 1 and all(c.isalpha() and c > "\x7f" for c in word)):
        return False
    for before, letter, after in zip(f" {word}", word, f"{word[1:]} ", strict=False):
        if letter.isascii():
            continue
        if letter.isupper() or letter.islower():
            if letter.isupper() and before.islower():
                return False
        elif letter not in (_INSIDE_WORDS if before.isalpha() and after.isalpha() else _PUNCTUATION):
            return False
    return True


def _strictly(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        name = ENCODINGS.get(encoding, "Unicode")
        raise BadFile(f"Line {line} is not valid {name}: it is damaged, or mixes encodings. {_SAVE_AGAIN}.") from None
