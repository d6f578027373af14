"""One cell to one value, and back. A cell that could mean two things is refused with both."""

import csv
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from django.conf import settings

from tenants.imports.headings import TYPES, normalised
from tenants.imports.sheets import Cell, Number, Unreadable, quoted
from tenants.models import CacheScope, Isolation, Sensitivity

MAX_CELL_LENGTH = 60_000
MAX_ITEMS = 200

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1b\x7f]")
_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
_NOTHING = {"", "-", "\u2013", "\u2014", "none", "n/a", "null"}
#: As a limit, "n/a" could as well mean that nobody knows it yet.
_NO_LIMIT = {*_NOTHING, "unlimited", "no limit", "∞"} - {"n/a"}
_MULTIPLES = {"": 1, "k": 1000, "thousand": 1000, "m": 10**6, "mio": 10**6, "million": 10**6}
_MILLISECONDS = {"": 1, "ms": 1, "k": 1000, "s": 1000, "sec": 1000, "second": 1000, "seconds": 1000}
_CURRENCY = r"us\$|[$€£¥]|usd|eur|gbp|chf"
_SHARED_SIGNS = {"$": {"ARS", "AUD", "CAD", "CLP", "COP", "HKD", "MXN", "NZD", "SGD", "TWD"}, "¥": {"CNY", "JPY"}}
_SIGNS = {"us$": "usd", "$": "usd", "€": "eur", "£": "gbp"}
_UNITS = {
    "rpm": r" ?(rpm|(requests|req)? ?(/ ?|per )min(ute)?)$",
    "tpm": r" ?(tpm|(tokens)? ?(/ ?|per )min(ute)?)$",
    "budget": r" ?(/ ?|per )mo(nth)?$",
}
_HOW_TO_WRITE = "Write one such as 10000, 10,000 or 10k, or leave it empty for no limit."


class BadCell(ValueError):
    """Its text is the message."""


def read(field: str, cell: Cell) -> Any:
    """The value of `field` as `Terms` holds it. An empty cell gives None, "" or ()."""
    if isinstance(cell, Unreadable):
        raise BadCell(cell.why)
    if isinstance(cell, str):
        if len(cell) > MAX_CELL_LENGTH:
            raise BadCell(f"This cell is over {MAX_CELL_LENGTH:,} characters long.")
        if not cell.isprintable() and _CONTROL.search(cell):
            raise BadCell("This cell holds a control character. Type it again.")
        if cell in _ERRORS:
            raise BadCell(f"This cell shows the error {cell}. Fix it, or type the value.")
    return _READERS[field](cell)


def write(value: Any) -> Any:
    """What `read` turns into this value again."""
    if not isinstance(value, tuple):
        return value
    return ", ".join('"{}"'.format(item.replace('"', '""')) if _needs_quotes(item) else item for item in value)


def currency(cell: Cell) -> str:
    """A sign that several currencies have means the installation's, if that is one of them."""
    if not (found := _currencies().search(cell.lower()) if isinstance(cell, str) else None):
        return ""
    is_ours = settings.CURRENCY in _SHARED_SIGNS.get(found[0], ())
    return settings.CURRENCY.lower() if is_ours else _SIGNS.get(found[0], found[0])


def _currencies() -> re.Pattern[str]:
    return re.compile(f"{_CURRENCY}|{settings.CURRENCY.lower() or 'usd'}")


def _needs_quotes(item: str) -> bool:
    return bool(re.search(r'[,;|"\r\n]', item)) or item.lower() in _NOTHING


def _paragraphs(cell: str | Number) -> str:
    if isinstance(cell, Number):
        if cell.value.adjusted() >= 15:
            raise BadCell("A spreadsheet keeps only 15 digits of a number. Format the cell as text, and type it again.")
        return f"{cell.value.normalize():f}".zfill(cell.digits)
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))
    return cell.replace("\r\n", "\n").strip()


def _line(cell: str | Number) -> str:
    return " ".join(_paragraphs(cell).split())


def _word(cell: str | Number) -> str:
    return _line(cell).lower()


def _group(cell: str | Number) -> str:
    return "" if _word(cell) in _NOTHING else _word(cell)


def _choice(words: Mapping[str, str], cell: str | Number) -> str:
    text = _line(cell)
    if text and normalised(text) not in words:
        raise BadCell(f"{quoted(text)} is not one of: {', '.join(dict.fromkeys(words.values()))}.")
    return words[normalised(text)] if text else ""


def _choices(choices: Any, *patterns: str) -> Callable[[Any], str]:
    words = {
        normalised(word): value
        for value, label in choices.choices
        for word in (value, label, *(pattern.format(value) for pattern in patterns))
    }
    return partial(_choice, words)


def _items(cell: str | Number) -> tuple[str, ...]:
    """Separated by commas, semicolons, bars or lines. An item in quotation marks can hold any of them."""
    text = _paragraphs(cell)
    if text.lower() in _NOTHING:
        return ()
    with_commas = re.sub(r'("[^"]*")|[;|\r\n]', lambda found: found[1] or ",", text)
    try:
        items = {_line(item) for item in next(csv.reader([with_commas], skipinitialspace=True))} - {""}
    except csv.Error:
        raise BadCell("A quotation mark in this list is out of place.") from None
    if len(items) > MAX_ITEMS:
        raise BadCell(f"A list holds at most {MAX_ITEMS} items.")
    return tuple(sorted(items))


def _names(cell: str | Number) -> tuple[str, ...]:
    """Slugs and the names of models hold no spaces, so a space separates them too."""
    return tuple(sorted({name for item in _items(cell) for name in item.split()}))


def _slugs(cell: str | Number) -> tuple[str, ...]:
    return tuple(sorted({name.lower() for name in _names(cell)}))


def _addresses(cell: str | Number) -> tuple[str, ...]:
    """Also as a mail program copies them: `Last, First <address>; Other <address>`."""
    text = re.sub(r"(?i)\bmailto:", "", _paragraphs(cell))
    in_brackets = re.findall(r"<([^<>\s@]+@[^<>\s]+)>", text)
    if in_brackets and len(in_brackets) == text.count("@"):
        text = ",".join(in_brackets)
    found = [item.split() if item.count("@") > 1 else [item] for item in _items(text)]
    return tuple(sorted({address.lower() for addresses in found for address in addresses}))


def _owner(cell: str | Number) -> str:
    addresses = _addresses(cell)
    if sum("@" in address for address in addresses) > 1:
        raise BadCell("A tenant has one owner. Put the others under members.")
    return _word(cell) if len(addresses) > 1 else "".join(addresses)


def _count(field: str, multiples: Mapping[str, int], cell: str | Number) -> int | None:
    amount = _amount(field, multiples, cell)
    if amount is None:
        return None
    if amount == 0:
        raise BadCell("0 could mean “none allowed” or “no limit”. Write 1 or more, or leave it empty for no limit.")
    if amount != amount.to_integral_value():
        raise BadCell(f"{quoted(_line(cell))} is not a whole number.")
    return int(amount)


def _weight(cell: str | Number) -> int | None:
    if isinstance(cell, str) and _word(cell) in _NOTHING:
        return None
    with suppress(BadCell):
        if weight := _count("weight", {"": 1}, cell):
            return weight
    raise BadCell(f"{quoted(_line(cell))} is not a weight. Write a whole number from 1 up, or leave it empty for 1.")


def _money(cell: str | Number) -> Decimal | None:
    amount = _amount("budget", _MULTIPLES, _currencies().sub("", cell.lower(), 1) if isinstance(cell, str) else cell)
    if amount is None and currency(cell):
        raise BadCell("This cell has a currency and no amount. Write 0, or leave it empty for no limit.")
    if amount is not None and amount != round(amount, 2):
        raise BadCell(f"{quoted(_line(cell))} has more than two decimal places. Round it.")
    return None if amount is None else round(amount, 2)


def _amount(field: str, multiples: Mapping[str, int], cell: str | Number) -> Decimal | None:
    if isinstance(cell, Number):
        amount = cell.value
    else:
        text = unicodedata.normalize("NFKC", _word(cell)) if len(cell) < 200 else "?"
        if text in _NO_LIMIT:
            return None
        plain = re.sub(_UNITS.get(field, "$"), "", text).replace("\u2212", "-")
        parts = re.fullmatch(r"([+-]?)([0-9.,][0-9.,_'\u2019 ]*?)(e[+-]?[0-9]{1,2})? ?([a-z]*)", plain)
        if not parts or parts[4] not in multiples:
            raise BadCell(f"{quoted(_line(cell))} is not a number. {_HOW_TO_WRITE}")
        sign, digits, exponent, multiple = parts[1], parts[2], parts[3] or "", multiples[parts[4]]
        if exponent and re.fullmatch("[0-9][.,][0-9]+", digits):
            digits = digits.replace(",", ".")
        else:
            digits = _digits(digits, scaled=multiple > 1)
        amount = Decimal(sign + digits + exponent) * multiple
    if amount < 0:
        raise BadCell("This cannot be negative. For no limit, leave it empty.")
    if amount >= 10**10:
        raise BadCell("This number is too large. For no limit, leave it empty.")
    return abs(amount)


def _digits(text: str, *, scaled: bool) -> str:
    """A number without its thousands separators, and with a point as its decimal mark.

    `10,000` is ten thousand wherever a limit is meant. `10.000` is that to some, and ten to others.
    """
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", text):
        whole, fraction = text[:-4], text[-3:]
        if scaled or "." in text:
            small = f"{whole}.{fraction}".rstrip("0").rstrip(".")
            raise BadCell(f"“{text}” could mean {whole}{fraction} or {small}. Write it without a thousands separator.")
        return whole + fraction
    if re.fullmatch(r"[0-9]+|[0-9]*[.,][0-9]+", text):
        return text.replace(",", ".")
    for grouped in (
        r"[1-9][0-9]{0,2}(?P<mark>\D)[0-9]{3}(?:(?P=mark)[0-9]{3})*",
        r"[1-9][0-9]?(?P<mark>,)(?:\d\d,)+\d{3}",
    ):
        if found := re.fullmatch(rf"(?P<whole>{grouped})(?:(?!(?P=mark))[.,](?P<fraction>[0-9]+))?", text):
            return f"{found['whole'].replace(found['mark'], '')}.{found['fraction'] or 0}"
    raise BadCell(f"{quoted(text)} is not a number. {_HOW_TO_WRITE}")


def _reader_by_type(name: str) -> Callable[[Any], Any]:
    by_type: dict[Any, Callable[[Any], Any]] = {
        str: _line,
        tuple[str, ...]: _items,
        int | None: partial(_count, name, _MULTIPLES),
        Decimal | None: _money,
    }
    return by_type[TYPES[name]]


#: A term is read by its type, unless it is listed here.
_READERS: dict[str, Callable[[Any], Any]] = {name: _reader_by_type(name) for name in TYPES} | {
    "slug": _word,
    "owner": _owner,
    "members": _addresses,
    "sensitivity": _choices(Sensitivity),
    "isolation": _choices(Isolation, "{} server"),
    "isolation_reason": _paragraphs,
    "models": _names,
    "weight": _weight,
    "latency_objective_ms": partial(_count, "latency_objective_ms", _MILLISECONDS),
    "cache_scope": _choices(CacheScope, "per {}"),
    "group": _group,
    "never_share": _slugs,
}
