"""What reconciling will do. No step allows more than the lost history did, or repeats what the database has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from portal.recovery.facts import Known

PRECAUTION = "a precaution"


@dataclass(frozen=True)
class Step:
    kind: str
    subject: str
    change: str
    source: str
    #: Takes `actor` and `reason`.
    run: Callable[..., Any] = field(compare=False, repr=False)
    #: The slug of the tenant whose owner is told.
    tenant: str = ""


@dataclass(frozen=True)
class Loss:
    """Something granted after the backup. Reconciling never grants, so a person must do it again."""

    kind: str
    subject: str
    remedy: str
    tenant: str = ""


def source_of(known: Known | None) -> str:
    return ", ".join(sorted(known.sources)) if known else PRECAUTION
