"""How records are chained, and how the chain is checked."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from audit.models import ChangeRecord

#: Stands in for the digest before the first record.
ORIGIN = "0" * 64


def canonical(content: dict[str, Any]) -> str:
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def link(previous_digest: str, text: str) -> str:
    return hashlib.sha256((previous_digest + text).encode()).hexdigest()


@dataclass(frozen=True)
class Verdict:
    #: How many records, from the first on, are sound, and the digest of the last of them.
    records: int
    head: str
    first_bad: int | None = None
    problem: str = ""

    @property
    def ok(self) -> bool:
        return self.first_bad is None


def verify_chain() -> Verdict:
    """Read every record in order, in flat memory, and name the first that is missing or altered."""
    number, digest = 0, ORIGIN
    for change in ChangeRecord.objects.order_by("number").iterator(chunk_size=2000):
        if problem := _problem(change, number + 1, digest):
            return Verdict(number, digest, number + 1, f"Record {number + 1} {problem}.")
        number, digest = change.number, change.digest
    return Verdict(number, digest)


def _problem(change: ChangeRecord, expected_number: int, previous_digest: str) -> str:
    if change.number != expected_number:
        return "is missing"
    if change.digest != link(previous_digest, change.text):
        return "does not match its digest"
    if change.text != canonical(change.content()):
        return "shows other values than those that were hashed"
    return ""
