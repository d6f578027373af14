"""Compares the register with Vault's metadata. It never reads a salt: the worker's role could not.

Rotations go on meanwhile, so what is seen here is only a suspicion until `findings.report` has checked it again under
the writers' lock.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import F
from django.utils import timezone

from audit.actors import System
from audit.retries import Backoff
from audit.vault import vault
from gateway.vault import VaultError
from rotation.actions import findings
from rotation.models import Comparison, Finding, Rotation
from rotation.queries import findings as queries
from tenants.models import Salt
from tenants.rollout.history import is_frozen

ACTOR = System("vault comparison")
BACKOFF = Backoff(first=30, longest=30)
#: Vault keeps the metadata of a destroyed salt for ever, so each comparison looks at only this many, in turn.
DESTROYED_SAMPLE = 1000
#: How far Vault's clock may be ahead of the portal's.
CLOCK_SKEW = timedelta(minutes=5)
#: Isolation checks keep short-lived salts here, and clear them away themselves.
PROBES = "salts/probes/"

Kind = Finding.Kind


def compare_if_due() -> None:
    latest, _ = Comparison.objects.get_or_create(pk=1)
    # Filtered by `due_at`, so that a request made while this runs still gets a comparison of its own.
    unasked = Comparison.objects.filter(due_at=latest.due_at)
    if not latest.is_due:
        return
    try:
        paths = compare()
    except VaultError as error:
        Comparison.objects.update(error=str(error))
        unasked.update(due_at=BACKOFF.retry_at(1))
    else:
        Comparison.objects.update(error="", paths=paths, finished_at=timezone.now())
        unasked.update(due_at=timezone.now() + timedelta(seconds=settings.VAULT_COMPARISON_SECONDS))


def compare() -> int:
    """Report what differs, destroy what is condemned, and give the number of paths looked at."""
    _refuse_if_restored()
    # Listed before the register is read: a rotation's row is committed before its path is written.
    listed_salts, listed_keys = set(_listed("salts")), set(_listed("servers"))
    in_use = dict(Salt.objects.filter(retired_at=None).exclude(path="").values_list("path", "switched_at"))
    destroyed = Rotation.objects.exclude(destroyed_at=None).order_by(F("compared_at").asc(nulls_first=True))
    sample = list(destroyed.values_list("pk", flat=True)[:DESTROYED_SAMPLE])
    known = {Rotation.path_of(pk) for pk in Rotation.objects.values_list("pk", flat=True).iterator()}
    suspected = Finding.objects.filter(resolved_at=None, kind=Kind.LEFT_OVER).values_list("path", flat=True)
    spare_salts = {*(listed_salts - known), *map(Rotation.path_of, sample), *suspected} - in_use.keys()
    spare_keys = listed_keys - queries.api_key_paths()

    seen = {path: kind for path, since in in_use.items() if (kind := _fault(vault().metadata(path), since))}
    seen |= {path: Kind.LEFT_OVER for path in spare_salts & listed_salts if _holds_anything(path)}
    seen |= {path: Kind.UNUSED_KEY for path in spare_keys if _holds_anything(path)}
    findings.report(seen, actor=ACTOR)
    Rotation.objects.filter(pk__in=sample).update(compared_at=timezone.now())

    if leftovers := queries.safe_to_destroy():
        _refuse_if_restored()
    for finding in leftovers:
        vault().destroy(finding.path)
        findings.mark_destroyed(finding, actor=ACTOR)
    return len(in_use) + len(spare_salts) + len(listed_keys)


def _refuse_if_restored() -> None:
    """To a restored database, the very salts that the gateways use look left over."""
    if is_frozen():
        raise VaultError(queries.FROZEN)


def _listed(folder: str) -> Iterator[str]:
    for name in vault().names(folder):
        if not name.endswith("/"):
            yield f"{folder}/{name}"
        elif f"{folder}/{name}" != PROBES:
            yield from _listed(f"{folder}/{name[:-1]}")


def _fault(metadata: dict[str, Any] | None, in_use_since: datetime | None) -> Finding.Kind | None:
    if metadata and metadata["current_version"] > 1:
        return Kind.OVERWRITTEN
    first = metadata["versions"].get("1") if metadata else None
    if first is None or first["destroyed"] or _is_deleted(first):
        return Kind.MISSING
    # Deleting the metadata and writing again gives another version 1, which only its creation time reveals.
    rewritten = in_use_since and datetime.fromisoformat(first["created_time"]) > in_use_since + CLOCK_SKEW
    return Kind.OVERWRITTEN if rewritten else None


def _is_deleted(version: dict[str, Any]) -> bool:
    """A mount with `delete_version_after` gives every version a deletion time in the future."""
    return bool(version["deletion_time"]) and datetime.fromisoformat(version["deletion_time"]) <= timezone.now()


def _holds_anything(path: str) -> bool:
    """A version that is only deleted can be brought back, so it counts."""
    versions = (vault().metadata(path) or {}).get("versions") or {}
    return any(not version["destroyed"] for version in versions.values())
