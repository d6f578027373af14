"""How records are chained, and how the chain is checked."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from audit.models import ChangeRecord

#: The digest that precedes the first record.
ORIGIN = "0" * 64


def canonical(content: dict[str, Any]) -> str:
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def link(previous_digest: str, text: str) -> str:
    return hashlib.sha256((previous_digest + text).encode()).hexdigest()


@dataclass(frozen=True, order=True)
class Anchor:
    """A record's digest, known from something that whoever writes to the database cannot forge."""

    number: int
    digest: str
    source: str


@dataclass(frozen=True)
class Verdict:
    #: How many records, from the first on, are sound, and the digest of the last of them.
    records: int
    head: str
    first_bad: int | None = None
    problem: str = ""
    #: What could not be checked.
    warning: str = ""

    @property
    def ok(self) -> bool:
        return self.first_bad is None


NO_RECORDS = Verdict(0, ORIGIN)


def verify_chain(anchors: Iterable[Anchor] = (), after: Verdict = NO_RECORDS) -> Verdict:
    """Read the records in order, in constant memory, and name the first that is missing or altered.

    Hashes alone do not show a cut-off tail, or a chain whose digests were all recomputed. Anchors do. With
    `after`, the records that it found sound are not read again.
    """
    number, digest = vouched = after.records, after.head
    ahead = deque(sorted(anchor for anchor in anchors if anchor.number > number))
    for change in ChangeRecord.objects.filter(number__gt=number).order_by("number").iterator(chunk_size=2000):
        if problem := _problem(change, number + 1, digest):
            return Verdict(number, digest, number + 1, f"Record {number + 1} {problem}.")
        number, digest = change.number, change.digest
        if ahead and ahead[0].number == number:
            while ahead and ahead[0].number == number:
                if (anchor := ahead.popleft()).digest != digest:
                    return _rewritten(*vouched, anchor)
            vouched = number, digest
    if ahead:
        problem = f"Record {number + 1} is missing: {ahead[-1].source} shows that there were {ahead[-1].number}."
        return Verdict(number, digest, number + 1, problem)
    return Verdict(number, digest)


def _problem(change: ChangeRecord, expected_number: int, previous_digest: str) -> str:
    if change.number != expected_number:
        return "is missing"
    if change.digest != link(previous_digest, change.text):
        return "does not match its digest"
    if change.text != canonical(change.content()):
        return "shows other values than those that were hashed"
    return ""


def _rewritten(number: int, digest: str, anchor: Anchor) -> Verdict:
    """A rewritten range is self-consistent, so the fault can only be located between two anchors."""
    problem = (
        f"Record {number + 1} is the first that cannot be trusted: the chain was rewritten at or after it, "
        f"as record {anchor.number} does not match {anchor.source}."
    )
    return Verdict(number, digest, number + 1, problem)
