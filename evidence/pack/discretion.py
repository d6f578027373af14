"""Keeps other tenants out of a one-tenant pack, including where someone typed a name into a reason."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Q

from audit.models import ChangeRecord
from tenants.models import Isolation, Person, ServedModel, Server, SharingGroup, Tenant

WITHHELD = "[withheld]"

#: Fields of terms and change records that exist to name other tenants.
_NAMING = frozenset({"never_share", "group", "with"})
#: These hold Saltern's own words. Masking `live` for a tenant of that name would only give the tenant away.
_FIXED = frozenset(
    {"action", "cache_scope", "capacity", "check", "duty", "explanation", "gap", "isolation", "kind", "method"}
    | {"outcome", "purpose", "role", "route", "scope", "sensitivity", "severity", "state", "statement", "status"}
    | {"verdict", "wording"}
)
_WORD = re.compile(r"[^\W_]+")

Phrase = tuple[str, ...]


class Mask:
    """Replaces the foreign names in a text, whatever their case and whatever stands between their words."""

    def __init__(self, foreign: Iterable[str], own: Iterable[str]) -> None:
        # A name of one's own stays whole, even where it holds a shorter foreign one.
        self._is_foreign = dict.fromkeys(map(_phrase, foreign), True) | dict.fromkeys(map(_phrase, own), False)
        self._longest: dict[str, int] = {}
        for phrase in filter(None, self._is_foreign):
            self._longest[phrase[0]] = max(len(phrase), self._longest.get(phrase[0], 0))

    def __call__(self, text: str) -> str:
        words, phrase = list(_WORD.finditer(text)), _phrase(text)
        pieces, copied, covered = [], 0, 0
        for start, word in enumerate(phrase):
            ends = range(min(start + self._longest.get(word, 0), len(phrase)), max(start, covered), -1)
            if end := next((end for end in ends if phrase[start:end] in self._is_foreign), 0):
                covered = end
                if self._is_foreign[phrase[start:end]]:
                    pieces += [text[copied : words[start].start()], WITHHELD]
                    copied = words[end - 1].end()
        return "".join([*pieces, text[copied:]])


class Discretion:
    def __init__(self, tenant: Tenant, reader: Person) -> None:
        self._mask = Mask(_foreign_names(tenant), _own_names(tenant))
        # An owner could otherwise type guesses into a reason, and read from the pack which of them are tenants.
        typed = ChangeRecord.objects.filter(tenant=tenant.slug, actor=reader.actor_name)
        written = () if reader.sees_all else typed.values_list("subject", "reason", "after").iterator()
        self._readers_words = {text for values in written for text in _texts(values)}

    def __call__(self, value: Any, field: str = "") -> Any:
        """Takes what JSON can hold. Anything else, such as a time or an id, names nobody."""
        if isinstance(value, dict):
            return {name: self(item, name) for name, item in value.items() if name not in _NAMING}
        if isinstance(value, list):
            return [self(item, field) for item in value]
        if isinstance(value, str) and field not in _FIXED and value not in self._readers_words:
            return self._mask(value)
        return value


def _foreign_names(tenant: Tenant) -> Iterator[str]:
    others = Tenant.objects.exclude(pk=tenant.pk)
    people = Person.objects.filter(
        Q(owned_tenants__in=others) | Q(memberships__tenant__in=others) | Q(maintainerships__tenant__in=others)
    )
    dedicated = Server.objects.filter(isolation=Isolation.DEDICATED)
    renamed = ChangeRecord.objects.filter(subject_type="tenant", before__has_key="name").exclude(tenant=tenant.slug)
    for names in (
        others.values_list("slug", "name"),
        renamed.values_list("before__name"),
        people.values_list("email", "name").distinct(),
        dedicated.values_list("name"),
        ServedModel.objects.filter(server__in=dedicated).values_list("name", "upstream_name"),
        SharingGroup.objects.values_list("name"),
    ):
        yield from _texts(list(names))
    yield from tenant.never_share


def _own_names(tenant: Tenant) -> Iterator[str]:
    """Staff act in every tenant's records, so their addresses tell of none."""
    staff = ~Q(granted_roles=[], provider_roles=[])
    people = Person.objects.filter(
        staff | Q(owned_tenants=tenant) | Q(memberships__tenant=tenant) | Q(maintainerships__tenant=tenant)
    )
    models = ServedModel.objects.filter(Q(server__isolation=Isolation.SHARED) | Q(server__dedicated_to=tenant))
    names = [*people.values_list("email", "name").distinct(), *models.values_list("name", "server__name")]
    return _texts([tenant.slug, tenant.name, names])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _phrase(text: str) -> Phrase:
    return tuple(word.casefold() for word in _WORD.findall(text))
