"""The search box. Every kind of result comes from the query that scopes its own pages to the viewer."""

import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from django.db.models import Case, Q, QuerySet, When
from django.urls import reverse
from django.utils import timezone
from rest_framework import serializers

from audit.queries import changes_for
from gateway.request_ids import RequestId, find_in
from tenants.models import Key, Person, Server
from tenants.queries.names import each_word, people_matching, tenants_matching
from tenants.queries.register import all_models_for, keys_for, tenants_for
from usage.spans import SPANS
from web.api import Input
from web.templatetags.display import words
from web.times import stamp

#: Of each kind.
MAX_RESULTS = 8
#: Keys and tokens end like this. The box refuses to send one, since addresses end up in histories and logs.
SECRET_PATTERN = "[0-9a-f]{64}"  # noqa: S105
NO_SECRETS = "That looks like a secret key or token, so it is not searched for. Search for its name or its id."
#: The ranking looks at this many matches, and as many again that are the text or start with it.
MAX_RANKED = 100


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
    if request := find_in(text):
        return _gateway_request(viewer, request)
    sections = []
    for kind, (find, route, parameter) in _KINDS.items() if text.strip() else ():
        if results := list(islice(find(viewer, text), MAX_RESULTS + 1)):
            has_more = len(results) > MAX_RESULTS
            value = _hex(text) if parameter == "request_id" else text
            more_url = f"{reverse(route)}?{urlencode({parameter: value})}" if has_more and route else ""
            sections.append(Section(kind, results[:MAX_RESULTS], has_more, more_url))
    return Found(sections)


def _gateway_request(viewer: Person, request: RequestId) -> Found:
    """Another tenant's key is answered exactly like one that does not exist."""
    results = []
    for key in keys_for(viewer).filter(_key_starting(request.key))[:1] if request.key else ():
        tenant, traffic = key.tenant, reverse("usage:traffic", args=[key.tenant.slug])
        at = request.at or timezone.now()
        age, hour = (timezone.now() - at).total_seconds(), timedelta(hours=1)
        span = next((name for name, span in SPANS.items() if age < span.seconds), "30d")
        around = {"tenant": tenant.slug, "since": f"{at - hour:%FT%RZ}", "until": f"{at + hour:%FT%RZ}"}
        results = [
            Result(str(key.pk), f"The key {key.name}", f"{request.key} · of {tenant.name}", _key_url(key), key.state),
            Result(tenant.slug, f"Traffic of {tenant.name}", "Errors, refusals and latency", f"{traffic}?span={span}"),
            Result(
                tenant.slug,
                f"Changes to {tenant.name}",
                "In the hour before and after",
                f"{reverse('audit:changes')}?{urlencode(around)}",
            ),
        ]
    if request.at is None:
        told = "That is a request to a gateway."
    else:
        whose = "It came with no working key." if not request.key else "Its key is none that you may see."
        when = f"{timezone.localtime(request.at):%Y-%m-%d %H:%M:%S %Z}"
        told = f"That request reached a gateway at {when}. {'' if results else whose}".strip()
    ask = "Search the gateways' log for it" if viewer.sees_all else "An operator can find it in the gateways' log"
    note = f"{told} {ask}: one line has its status, reason, tokens and timing. No prompt is kept."
    return Found([Section("request", results, has_more=False)] if results else [], note)


def _tenants(viewer: Person, text: str) -> Iterator[Result]:
    tenants = tenants_for(viewer).prefetch_related(None).select_related(None).select_related("owner")
    for tenant in _best(tenants, tenants_matching(text), text, "slug", "name"):
        detail = f"{tenant.slug} · owned by {tenant.owner}"
        yield Result(tenant.slug, tenant.name, detail, tenant.get_absolute_url(), tenant.status)


def _people(viewer: Person, text: str) -> Iterator[Result]:
    people = Person.objects.all() if viewer.sees_all else Person.objects.none()
    for person in _best(people, people_matching(text), text, "email", "name"):
        detail = " · ".join(filter(None, [person.name, *(role.label for role in person.roles)]))
        state = "" if person.is_active else "deactivated"
        yield Result(str(person.pk), person.email, detail, person.get_absolute_url(), state)


def _models(viewer: Person, text: str) -> Iterator[Result]:
    matches = each_word(text.replace("@", " "), lambda word: Q(name__icontains=word) | Q(server__name__icontains=word))
    for model in _best(all_models_for(viewer), matches, text, "name"):
        state = "" if model.is_available else model.state
        yield Result(str(model.pk), model.name, f"on {model.server}", model.get_absolute_url(), state)


def _servers(viewer: Person, text: str) -> Iterator[Result]:
    servers = Server.objects.all() if viewer.sees_all else Server.objects.none()
    for server in _best(servers, each_word(text, lambda word: Q(name__icontains=word)), text, "name"):
        state = "retired" if server.retired_at else ""
        yield Result(server.name, server.name, server.get_isolation_display(), server.get_absolute_url(), state)


def _keys(viewer: Person, text: str) -> Iterator[Result]:
    matches = each_word(text, _key_named)
    if start := _hex(text):
        matches |= _key_starting(start)
    keys = keys_for(viewer)
    found = keys.filter(pk__in=_some(keys.filter(matches))).order_by("-revoked_at", "-created_at")
    for key in found[: MAX_RESULTS + 1]:
        yield Result(str(key.pk), key.name, f"{key.pk.hex[:8]} · of {key.tenant.name}", _key_url(key), key.state)


def _key_named(word: str) -> Q:
    """The index finds one or two letters only at the start of a word, and there are too many keys to read them all."""
    return Q(name__icontains=word) if len(word) > 2 else Q(name__istartswith=word) | Q(name__icontains=f" {word}")


def _key_starting(digits: str) -> Q:
    return Q(pk__range=[uuid.UUID(digits.ljust(32, digit)) for digit in "0f"])


def _key_url(key: Key) -> str:
    return f"{reverse('tenants:keys', args=[key.tenant.slug])}?key={key.pk}"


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


def _best(rows: QuerySet[Any], matches: Q, text: str, *names: str) -> Iterable[Any]:
    """Those that are called exactly that, then those that start with it, then the rest."""
    ranks = [(lookup, name) for lookup in ("iexact", "istartswith") for name in names]
    cases = [When(Q(**{f"{name}__{lookup}": text}), then=rank) for rank, (lookup, name) in enumerate(ranks)]
    if len(found := _some(rows.filter(matches))) == MAX_RANKED:
        # Slugs and addresses are stored, and indexed, in lower case.
        starting = Q(**{f"{names[0]}__startswith": text.lower()}) | Q(name__istartswith=text)
        found += _some(rows.filter(**{names[0]: text.lower()})) + _some(rows.filter(starting))
    return rows.filter(pk__in=found).order_by(Case(*cases, default=len(cases)), names[0])[: MAX_RESULTS + 1]


def _some(rows: QuerySet[Any]) -> list[Any]:
    """Unsorted, so that PostgreSQL can stop at the last of them."""
    return list(rows.order_by().values_list("pk", flat=True)[:MAX_RANKED])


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
