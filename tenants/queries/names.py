"""Finding tenants and people by what someone typed."""

from collections.abc import Callable, Iterable

from django.db.models import Q, Value
from django.db.models.functions import Concat

from tenants.models import Membership, Person
from tenants.queries.register import tenants_for
from web.subqueries import inlined

MAX_WORDS = 6


def slugs_named(viewer: Person, text: str) -> Iterable[str]:
    """The tenant with this slug in any case, or else those with these words in their name."""
    slugs = tenants_for(viewer).prefetch_related(None).order_by().values_list("slug", flat=True)
    if exact := list(slugs.filter(slug=text.lower())):
        return exact
    padded = slugs.filter(name__icontains=text).alias(padded=Concat(Value(" "), "name", Value(" ")))
    return inlined(padded.filter(padded__icontains=f" {text} "))


def each_word(text: str, has: Callable[[str], Q]) -> Q:
    """In any order. Text without a word matches nothing."""
    return Q(*map(has, text.split()[:MAX_WORDS])) or Q(pk__in=[])


def tenants_matching(text: str) -> Q:
    """Also by the addresses of their people, which is how someone without a role finds a person."""

    def has(word: str) -> Q:
        # Slugs and addresses are stored in lower case, and changing the case of every row is most of the cost.
        named = Q(slug__contains=word.lower()) | Q(name__icontains=word) | Q(funder__icontains=word)
        people = inlined(Person.objects.filter(email__contains=word.lower()).order_by().values_list("pk", flat=True))
        joined = inlined(Membership.objects.filter(person__in=people).values_list("tenant", flat=True))
        return named | Q(owner__in=people) | Q(pk__in=joined)

    return each_word(text, has)


def people_matching(text: str) -> Q:
    return each_word(text, lambda word: Q(email__contains=word.lower()) | Q(name__icontains=word))
