"""A tenant's terms, and which changes to them need signatures. Pure: nothing here touches the database."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import structs

SENSITIVITIES = ("public", "internal", "confidential", "regulated")
#: The terms that a key can have of its own too.
LIMITS = ("rpm", "tpm", "concurrency", "budget")

#: Never add to these. Any other term is left out of the digest while empty, so adding one voids no signature.
_FIRST_TERMS = frozenset(
    {"name", "owner", "members", "funder", "data_classes", "sensitivity", "isolation", "isolation_reason", "models"}
    | {"rpm", "tpm", "concurrency", "budget", "latency_objective_ms", "cache_scope", "group", "never_share"}
)

#: How widely each scope shares a cache. `key` and `user` cut across each other, so neither is the narrower.
_REACH = {"key": 0, "user": 0, "tenant": 1, "group": 2}


def _waits(current: Any, wanted: Any) -> Any:
    return current


def _applies(current: Any, wanted: Any) -> Any:
    """For a term that gives nobody a way to a model or a cache."""
    return wanted


def _lower(current: Any, wanted: Any) -> Any:
    return min((limit for limit in (current, wanted) if limit is not None), default=None)


def _lighter(current: int | None, wanted: int | None) -> int | None:
    return wanted if (wanted or 1) <= (current or 1) else current


def _more_sensitive(current: str, wanted: str) -> str:
    return max(current, wanted, key=SENSITIVITIES.index)


def _both(current: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({*current, *wanted}))


@dataclass(frozen=True)
class Term:
    label: str
    #: Of the form: "who", "data" or "access".
    section: str
    #: The value that holds, after a change is asked for, until it is signed.
    at_once: Callable[[Any, Any], Any] = _waits
    help: str = ""
    #: What it means to leave a number out.
    empty: str = "No limit"


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """All that people decide about a tenant. Lists are sorted, and `models` holds `name@server` references.

    A term is a line here and a column of `Tenant` with the same name. The form, the API and the approval page follow.
    """

    name: Annotated[str, Term("Name", "who", _applies)]
    owner: Annotated[str, Term("Owner", "who", help="Approves requests and issues keys. Need not have signed in yet.")]
    members: Annotated[tuple[str, ...], Term("Members", "who", _applies, "Addresses of those who may see it.")] = ()
    funder: Annotated[str, Term("Funder or cost centre", "who", _applies)] = ""
    data_classes: Annotated[tuple[str, ...], Term("Data classes", "data", help="Such as: source code, contracts.")] = ()
    sensitivity: Annotated[str, Term("Sensitivity", "data", _more_sensitive)]
    isolation: Annotated[str, Term("Isolation model", "data")] = "shared"
    isolation_reason: Annotated[str, Term("Reason for this isolation", "data")] = ""
    models: Annotated[tuple[str, ...], Term("Allowed models", "access", help="With none, nothing is allowed.")] = ()
    rpm: Annotated[int | None, Term("Requests a minute", "access", _lower)] = None
    tpm: Annotated[int | None, Term("Tokens a minute", "access", _lower)] = None
    concurrency: Annotated[int | None, Term("Requests at once", "access", _lower)] = None
    budget: Annotated[Decimal | None, Term("Monthly budget", "access", _lower)] = None
    weight: Annotated[
        int | None, Term("Weight", "access", _lighter, "Its share of a full server: 2 gets twice what 1 gets.", "1")
    ] = None
    latency_objective_ms: Annotated[
        int | None, Term("Time to first token, ms (p95)", "access", _applies, empty="No objective")
    ] = None
    cache_scope: Annotated[str, Term("Cache scope", "data")] = "tenant"
    user_source: Annotated[
        str,
        Term(
            "What names a user",
            "data",
            help="For the cache per user and the request log: safety_identifier, prompt_cache_key, or a header such "
            "as X-OpenWebUI-User-Id. Left empty, it is the API's own field for the user.",
        ),
    ] = ""
    group: Annotated[str, Term("Sharing group", "data", help="The owners of all its members must agree.")] = ""
    never_share: Annotated[
        tuple[str, ...], Term("Never share with", "data", _both, "Tenant slugs. Hidden from the tenant's own people.")
    ] = ()

    def with_values(self, **values: Any) -> "Terms":
        return structs.replace(self, **values)

    def values(self) -> dict[str, Any]:
        return structs.asdict(self)

    def as_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))

    @property
    def digest(self) -> str:
        signed = {name: value for name, value in self.values().items() if value or name in _FIRST_TERMS}
        return hashlib.sha256(msgspec.json.encode(signed, order="sorted")).hexdigest()

    def changes_to(self, other: "Terms") -> dict[str, Any]:
        """`before` and `after` for the fields that differ, or nothing when none does."""
        after = {name: value for name, value in other.values().items() if getattr(self, name) != value}
        return {"before": {name: getattr(self, name) for name in after}, "after": after} if after else {}


TERMS: dict[str, Term] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Terms, include_extras=True).items()
}
#: Kept for programs of earlier releases.
NEUTRAL = tuple(name for name, term in TERMS.items() if term.at_once is _applies)


def public_name(reference: str) -> str:
    return reference.rpartition("@")[0]


def with_successor(models: tuple[str, ...], old: str, successor: str | None) -> tuple[str, ...]:
    """The references without `old`. Its successor takes its place, unless another of them has that name."""
    if old not in models:
        return models
    kept = [reference for reference in models if reference != old]
    if successor and public_name(successor) not in map(public_name, kept):
        kept.append(successor)
    return tuple(sorted(kept))


def more_sensitive(terms: Terms, than: Terms) -> bool:
    return SENSITIVITIES.index(terms.sensitivity) > SENSITIVITIES.index(than.sensitivity)


def narrowed(current: Terms, wanted: Terms, waited: Terms | None = None, keep_models: bool | None = None) -> Terms:
    """As much of `wanted` as can apply at once. The rest waits for signatures.

    `waited` is what an open request held before it was edited into `wanted`. With `keep_models`, those that
    `wanted` lacks serve until the ones that it adds do. With None, only those that an earlier edit kept.
    """
    at_once = {name: term.at_once(getattr(current, name), getattr(wanted, name)) for name, term in TERMS.items()}
    if _REACH[wanted.cache_scope] < _REACH[current.cache_scope]:
        at_once.update(cache_scope=wanted.cache_scope, group="")
    elif current.group and wanted.group != current.group:
        # `wanted` was checked against the new group alone, so its never-share list may name a member of the old one.
        at_once.update(cache_scope="tenant", group="")
    waited = waited or current
    dropped = _dropped_models(current, wanted) | _dropped_models(waited, wanted)
    if set(wanted.models) - set(current.models):
        if keep_models:
            dropped = set()
        elif keep_models is None:
            dropped -= _dropped_models(current, waited)
    at_once["models"] = tuple(reference for reference in current.models if public_name(reference) not in dropped)
    return current.with_values(**at_once)


def kept_models(current: Terms, waiting: Terms) -> list[str]:
    """The names that a request removes, and that serve until it is applied."""
    return sorted(_dropped_models(current, waiting))


def _dropped_models(before: Terms, after: Terms) -> set[str]:
    """A model that moves to another server, or gives way to a change of isolation, serves until that is signed."""
    if before.isolation != after.isolation:
        return set()
    return set(map(public_name, before.models)) - set(map(public_name, after.models))
