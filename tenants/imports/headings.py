"""Which row holds the headings, and which field each heading means."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import get_args, get_type_hints

from django.conf import settings

from tenants.imports.sheets import HEADING_ROWS, MAX_COLUMNS, Cell, Sheet
from tenants.terms import Terms

#: Every term is a column.
TYPES = get_type_hints(Terms)
#: Other headings for a column, besides its name. Case, spaces and punctuation do not count.
SYNONYMS = dict.fromkeys(["slug", *TYPES], "") | {
    "slug": "tenant slug, tenant id, short name, identifier, handle",
    "name": "tenant name, display name, team name, project name",
    "owner": "owner email, owner email address, owner mail, tenant owner, owned by",
    "members": "member, member emails, team members, users",
    "funder": "cost centre, cost center, funder or cost centre, funder/cost centre, funding, funded by, sponsor",
    "data_classes": "data class, data types, data categories",
    "sensitivity": "data sensitivity, sensitivity level, classification, data classification",
    "isolation": "isolation model, isolation type",
    "isolation_reason": "reason for isolation, isolation rationale, isolation justification",
    "models": "model, allowed models, model allowlist, allowlist, model names, llm, llms",
    "rpm": "requests per minute, requests a minute, requests per min, requests/min, requests/minute, req/min, "
    "rpm limit, max rpm, request limit, rate limit (req/min), rate limit (requests/min), rate limit (rpm)",
    "tpm": "tokens per minute, tokens a minute, tokens per min, tokens/min, tokens/minute, tpm limit, max tpm, "
    "rate limit (tokens/min), rate limit (tpm)",
    "concurrency": "concurrent requests, max concurrency, max concurrent requests, concurrency limit, "
    "parallel requests, max parallel requests, requests at once",
    "budget": "monthly budget, budget per month, budget/month, monthly spend limit, spend cap, spend limit",
    "weight": "fair share, fair share weight, share weight",
    "latency_objective_ms": "latency objective, latency, latency ms, latency target, latency slo",
    "cache_scope": "scope",
    "user_source": "what names a user, user field, user header",
    "group": "sharing group, cache group",
    "never_share": "never share with, never-share list, do not share with",
    "status": "",
    "waiting_for_approval": "",
}
#: These words stand for the first of their fields that no clearer heading has taken.
AMBIGUOUS = {
    "tenant": ("slug", "name"),
    "team": ("name",),
    "project": ("name",),
    "owner": ("owner",),
    "email": ("owner",),
    "contact": ("owner",),
}
_QUANTITIES = [name for name, kind in TYPES.items() if type(None) in get_args(kind)]
#: What may follow a quantity's heading in brackets. Anything else, such as "(yearly)", could change its meaning.
_REMARKS = {"", "optional", "required", "max", "limit"}
_UNITS = {
    "rpm": {"perminute", "permin", "min"},
    "tpm": {"perminute", "permin", "min"},
    "budget": {"usd", "eur", "gbp", "chf", "monthly", "permonth", "month", "usdmonth", "eurmonth"},
    "latency_objective_ms": {"ms", "milliseconds"},
}


def normalised(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading[:100]).casefold())


_FIELDS = {normalised(word): name for name, words in SYNONYMS.items() for word in (name, *words.split(",")) if word}


def meanings(heading: str) -> tuple[str, ...]:
    """The fields that a heading can stand for, the likeliest first."""
    stem, remark = _split(heading)
    for word in normalised(heading), stem:
        if word in AMBIGUOUS:
            return AMBIGUOUS[word]
        if name := _FIELDS.get(word):
            unit = remark.removeprefix(settings.CURRENCY.lower()) if name == "budget" else remark
            harmless = word != stem or unit in _REMARKS or unit in _UNITS.get(name, ()) or _FIELDS.get(remark) == name
            return (name,) if harmless or name not in _QUANTITIES else ()
    return ()


def is_ambiguous(heading: str) -> bool:
    return normalised(heading) not in _FIELDS.keys() - AMBIGUOUS.keys() and _split(heading)[0] in AMBIGUOUS


def close_match(heading: str, among: Collection[str]) -> str | None:
    """The field that an unknown heading was probably meant for: it is misspelt, or names another unit."""
    stem = _split(heading)[0]
    words = [word for word, name in _FIELDS.items() if name in among]
    close = [word for word in words if sorted(word) == sorted(stem)] or get_close_matches(stem, words, 1, 0.88)
    return _FIELDS[close[0]] if close else None


def known_headings(cells: Iterable[Cell]) -> set[tuple[str, ...]]:
    texts = [cell for cell in islice(cells, MAX_COLUMNS) if isinstance(cell, str)]
    return {found for text in texts if (found := meanings(text))}


def heading_row(sheet: Sheet) -> int | None:
    """The row near the top with the most known headings. One word alone is a title, unless it is "slug"."""
    known = {number: known_headings(sheet.rows[number]) for number in islice(sheet.rows, HEADING_ROWS)}
    candidates = [number for number, found in known.items() if len(found) > 1 or ("slug",) in found]
    return max(candidates, key=lambda number: len(known[number]), default=None)


def widest_row(sheet: Sheet) -> int | None:
    """For headings that are all unknown: the first of the fullest rows near the top, unless it looks like a tenant."""
    texts = {
        number: [cell for cell in sheet.rows[number] if not isinstance(cell, str) or cell.strip()]
        for number in islice(sheet.rows, HEADING_ROWS)
    }
    top = max(texts, key=lambda number: len(texts[number]), default=None)
    cells = texts[top] if top else []
    return top if len(cells) > 1 and all(isinstance(cell, str) and "@" not in cell for cell in cells) else None


def _split(heading: str) -> tuple[str, str]:
    stem, _, remark = heading[:100].replace("[", "(").partition("(")
    return normalised(stem), normalised(remark)
