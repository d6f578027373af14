"""The search box. Every kind of result comes from the query that scopes its own pages to the viewer."""

import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from django.db.models import Case, Q, QuerySet, When
from django.urls import reverse
from rest_framework import serializers

from audit.queries import changes_for
from tenants.models import Person, Server
from tenants.queries.names import each_word, people_matching, tenants_matching
from tenants.queries.register import keys_for, models_for, tenants_for
from web.api import Input
from web.templatetags.display import words
from web.times import stamp

#: Of each kind.
MAX_RESULTS = 8
#: Keys and tokens end like this. The box refuses to send one, since addresses end up in histories and logs.
SECRET_PATTERN = "[0-9a-f]{64}"  # noqa: S105
NO_SECRETS = "That looks like a secret key or token, so it is not searched for. Search for its name or its id."
GATEWAY_REQUEST = (
    "That is the id of a request to a gateway. The portal keeps no such requests: an operator finds it in the "
    "gateways' log, on a line that names the tenant and the key."
)


def _not_a_secret(text: str) -> None:
    if re.search(SECRET_PATTERN, text):
        raise serializers.ValidationError(NO_SECRETS)


class SearchInput(Input):
    q = serializers.CharField(
        max_length=200,
        default="",
        allow_blank=True,
        validators=[_not_a_secret],
        help_text="Words of a name or an address; the start of a key's id; a request id; `#` and a record's number.",
    )


@dataclass(frozen=True)
class Result:
    #: What the REST API knows it by.
    id: str
    title: str
    detail: str
    url: str
    state: str = ""


@dataclass(frozen=True)
class Section:
    kind: str
    results: list[Result]
    has_more: bool
    #: A list that can show the rest.
    more_url: str = ""


@dataclass(frozen=True)
class Found:
    sections: list[Section] = field(default_factory=list)
    note: str = ""


def search(viewer: Person, text: str) -> Found:
    text = " ".join(text.split()).strip("\"'`<>")
    if re.fullmatch("req_[0-9a-f]{24}", text):
        return Found(note=GATEWAY_REQUEST)
    sections = []
    for kind, (find, route, parameter) in _KINDS.items() if text.strip() else ():
        if results := list(islice(find(viewer, text), MAX_RESULTS + 1)):
            has_more = len(results) > MAX_RESULTS
            value = _hex(text) if parameter == "request_id" else text
            more_url = f"{reverse(route)}?{urlencode({parameter: value})}" if has_more and route else ""
            sections.append(Section(kind, results[:MAX_RESULTS], has_more, more_url))
    return Found(sections)


def _tenants(viewer: Person, text: str) -> Iterator[Result]:
    tenants = tenants_for(viewer).prefetch_related(None).select_related(None).select_related("owner")
    for tenant in _best(tenants.filter(tenants_matching(text)), text, "slug", "name"):
        detail = f"{tenant.slug} · owned by {tenant.owner}"
        yield Result(tenant.slug, tenant.name, detail, tenant.get_absolute_url(), tenant.status)


def _people(viewer: Person, text: str) -> Iterator[Result]:
    people = Person.objects.all() if viewer.sees_all else Person.objects.none()
    matching = people.filter(people_matching(text))
    for person in _best(matching, text, "email", "name"):
        detail = " · ".join(filter(None, [person.name, *(role.label for role in person.roles)]))
        state = "" if person.is_active else "deactivated"
        yield Result(str(person.pk), person.email, detail, person.get_absolute_url(), state)


def _models(viewer: Person, text: str) -> Iterator[Result]:
    matching = models_for(viewer).filter(
        each_word(text.replace("@", " "), lambda word: Q(name__icontains=word) | Q(server__name__icontains=word))
    )
    for model in _best(matching, text, "name"):
        yield Result(str(model.pk), model.name, f"on {model.server}", model.get_absolute_url())


def _servers(viewer: Person, text: str) -> Iterator[Result]:
    servers = Server.objects.all() if viewer.sees_all else Server.objects.none()
    for server in _best(servers.filter(each_word(text, lambda word: Q(name__icontains=word))), text, "name"):
        state = "retired" if server.retired_at else ""
        yield Result(server.name, server.name, server.get_isolation_display(), server.get_absolute_url(), state)


def _keys(viewer: Person, text: str) -> Iterator[Result]:
    matches = each_word(text, lambda word: Q(name__icontains=word))
    if start := _hex(text):
        matches |= Q(pk__range=[uuid.UUID(start.ljust(32, digit)) for digit in "0f"])
    for key in keys_for(viewer).filter(matches).order_by("-revoked_at", "-created_at")[: MAX_RESULTS + 1]:
        url = f"{reverse('tenants:keys', args=[key.tenant.slug])}?key={key.pk}"
        yield Result(str(key.pk), key.name, f"{key.pk.hex[:8]} · of {key.tenant.name}", url, key.state)


def _changes(viewer: Person, text: str) -> Iterator[Result]:
    if len(request_id := _hex(text)) == 32:
        matches = Q(request_id=request_id)
    elif number := re.fullmatch(r"(?:#|change |record )?([0-9]{1,18})", text.lower()):
        matches = Q(number=number[1])
    else:
        return
    for change in changes_for(viewer).filter(matches).order_by("number")[: MAX_RESULTS + 1]:
        title = f"{words(change.action).capitalize()}: {change.subject}"
        yield Result(str(change.number), title, f"{change.actor} · {stamp(change.at)}", change.get_absolute_url())


def _best(rows: QuerySet[Any], text: str, *names: str) -> Iterable[Any]:
    """Those that are called exactly that, then those that start with it, then the rest."""
    ranks = [(lookup, name) for lookup in ("iexact", "istartswith") for name in names]
    cases = [When(Q(**{f"{name}__{lookup}": text}), then=rank) for rank, (lookup, name) in enumerate(ranks)]
    return rows.order_by(Case(*cases, default=len(cases)), names[0])[: MAX_RESULTS + 1]


def _hex(text: str) -> str:
    """The digits of an id, or of its start, with or without hyphens."""
    digits = text.lower().replace("-", "")
    return digits if re.fullmatch("[0-9a-f]{6,32}", digits) else ""


#: For each kind: its search, and the page and parameter that list more.
_KINDS = {
    "tenants": (_tenants, "tenants:tenants", "q"),
    "people": (_people, "tenants:people", "q"),
    "models": (_models, "", ""),
    "servers": (_servers, "", ""),
    "keys": (_keys, "", ""),
    "changes": (_changes, "audit:changes", "request_id"),
}
