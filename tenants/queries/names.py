from collections.abc import Iterable

from django.db.models import Value
from django.db.models.functions import Concat

from tenants.models import Person
from tenants.queries.register import tenants_for


def slugs_named(viewer: Person, text: str) -> Iterable[str]:
    """The tenant with this slug in any case, or else those with these words in their name."""
    slugs = tenants_for(viewer).prefetch_related(None).order_by().values_list("slug", flat=True)
    if exact := list(slugs.filter(slug=text.lower())):
        return exact
    return slugs.annotate(padded=Concat(Value(" "), "name", Value(" "))).filter(padded__icontains=f" {text} ")
