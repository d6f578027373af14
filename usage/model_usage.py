"""How much each tenant of a model uses it, from the ledger."""

from collections.abc import Sequence
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce

from tenants.models import Person, ServedModel, Tenant
from usage.models import AMOUNTS, MonthTotal
from usage.months import Month
from usage.queries import SUMS, totals_in


def totals_of(model: ServedModel, month: Month, viewer: Person) -> dict[str, Any]:
    """Of the tenants that the viewer may see, whether or not they still have the model."""
    rows = _rows(model, month)
    return (rows if viewer.sees_all else rows.filter(tenant__in=viewer.tenant_slugs)).aggregate(**SUMS)


def busiest_first(tenants: QuerySet[Tenant], model: ServedModel, month: Month) -> QuerySet[Tenant]:
    own = _rows(model, month).filter(tenant=OuterRef("slug")).values("tenant").annotate(sum=Sum("requests"))
    return tenants.alias(sent=Coalesce(Subquery(own.values("sum")), 0)).order_by("-sent", "slug")


def add_usage(tenants: Sequence[Tenant], model: ServedModel, month: Month, attribute: str = "used") -> None:
    rows = _rows(model, month).filter(tenant__in=[tenant.slug for tenant in tenants])
    sums = {f"all_{name}": total for name, total in SUMS.items()}
    by_slug: dict[str, Any] = {row["tenant"]: row for row in rows.values("tenant").annotate(**sums)}
    for tenant in tenants:
        setattr(tenant, attribute, {name: by_slug.get(tenant.slug, {}).get(f"all_{name}", 0) for name in AMOUNTS})


def _rows(model: ServedModel, month: Month) -> QuerySet[MonthTotal]:
    return totals_in(month).filter(server=model.server.name, model=model.name)
