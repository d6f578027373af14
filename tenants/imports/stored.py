"""Many tenants with their terms, in one query and without a model instance for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import F, FilteredRelation, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce, Concat

from tenants.actions.drafting import COLUMNS
from tenants.models import Membership, ServedModel, Tenant, TenantRequest
from tenants.terms import Terms


@dataclass(frozen=True)
class StoredTenant:
    pk: int
    slug: str
    status: str
    revision: int
    #: What `terms_of` gives.
    terms: Terms
    #: The open request, and the terms that wait in it.
    request_pk: int | None
    waiting: Terms | None
    #: Whether that request stays open even with no change in it.
    under_review: bool = False


def stored(tenants: QuerySet[Tenant]) -> Iterator[StoredTenant]:
    members = Membership.objects.filter(tenant=OuterRef("pk"), from_provider=False).values("person__email")
    models = ServedModel.objects.filter(tenants=OuterRef("pk")).order_by()
    rows = (
        tenants.prefetch_related(None)
        .annotate(open=FilteredRelation("requests", condition=Q(requests__state=TenantRequest.State.OPEN)))
        .values(
            *("pk", "slug", "status", "revision", "open__pk", "open__content", "open__review", *COLUMNS),
            address=F("owner__email"),
            group_name=Coalesce("group__name", Value("")),
            members=ArraySubquery(members),
            models=ArraySubquery(models.values(text=Concat("name", Value("@"), "server__name"))),
        )
    )
    for row in rows.iterator(chunk_size=1000):
        plain: dict[str, Any] = {
            name: tuple(row[name]) if isinstance(row[name], list) else row[name] for name in COLUMNS
        }
        terms = Terms(
            owner=row["address"],
            group=row["group_name"],
            members=tuple(sorted(row["members"])),
            models=tuple(sorted(row["models"])),
            **plain,
        )
        waiting = msgspec.convert(row["open__content"], Terms) if row["open__pk"] else None
        request = row["open__pk"], waiting, bool(row["open__review"])
        yield StoredTenant(row["pk"], row["slug"], row["status"], row["revision"], terms, *request)
