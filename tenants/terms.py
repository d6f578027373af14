"""A tenant's terms, and which changes to them need signatures. Pure: nothing here touches the database."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import structs

SENSITIVITIES = ("public", "internal", "confidential", "regulated")
LIMITS = ("rpm", "tpm", "concurrency", "budget")

#: These give nobody a way to a model or a cache.
NEUTRAL = ("name", "funder", "members", "latency_objective_ms")

#: How widely each scope shares a cache. `key` and `user` cut across each other, so neither is the narrower.
_REACH = {"key": 0, "user": 0, "tenant": 1, "group": 2}


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """All that people decide about a tenant. Lists are sorted, and `models` holds `name@server` references."""

    name: str
    owner: str
    members: tuple[str, ...] = ()
    funder: str = ""
    data_classes: tuple[str, ...] = ()
    sensitivity: str
    isolation: str = "shared"
    isolation_reason: str = ""
    models: tuple[str, ...] = ()
    rpm: int | None = None
    tpm: int | None = None
    concurrency: int | None = None
    budget: Decimal | None = None
    latency_objective_ms: int | None = None
    cache_scope: str = "tenant"
    group: str = ""
    never_share: tuple[str, ...] = ()

    def with_values(self, **values: Any) -> "Terms":
        return structs.replace(self, **values)

    def values(self) -> dict[str, Any]:
        return structs.asdict(self)

    def as_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    def changes_to(self, other: "Terms") -> dict[str, Any]:
        """`before` and `after` for the fields that differ, or nothing when none does."""
        after = {name: value for name, value in other.values().items() if getattr(self, name) != value}
        return {"before": {name: getattr(self, name) for name in after}, "after": after} if after else {}


def public_name(reference: str) -> str:
    return reference.rpartition("@")[0]


def more_sensitive(terms: Terms, than: Terms) -> bool:
    return SENSITIVITIES.index(terms.sensitivity) > SENSITIVITIES.index(than.sensitivity)


def narrowed(current: Terms, wanted: Terms, waited: Terms | None = None) -> Terms:
    """As much of `wanted` as can apply at once. Whatever is not named here waits for signatures.

    `waited` is what an open request held before it was edited into `wanted`.
    """
    at_once = {name: getattr(wanted, name) for name in NEUTRAL}
    for name in LIMITS:
        limits = [limit for limit in (getattr(current, name), getattr(wanted, name)) if limit is not None]
        at_once[name] = min(limits, default=None)
    if more_sensitive(wanted, current):
        at_once["sensitivity"] = wanted.sensitivity
    if _REACH[wanted.cache_scope] < _REACH[current.cache_scope]:
        at_once.update(cache_scope=wanted.cache_scope, group="")
    elif current.group and wanted.group != current.group:
        # `wanted` was checked against the new group alone, so its never-share list may name a member of the old one.
        at_once.update(cache_scope="tenant", group="")
    dropped = _dropped_models(current, wanted) | _dropped_models(waited or current, wanted)
    at_once["models"] = tuple(reference for reference in current.models if public_name(reference) not in dropped)
    at_once["never_share"] = tuple(sorted({*current.never_share, *wanted.never_share}))
    return current.with_values(**at_once)


def _dropped_models(before: Terms, after: Terms) -> set[str]:
    """A model that moves to another server, or gives way to a change of isolation, serves until that is signed."""
    if before.isolation != after.isolation:
        return set()
    return set(map(public_name, before.models)) - set(map(public_name, after.models))
