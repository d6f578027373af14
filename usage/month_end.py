"""The register as it stood at a month's end, so that a later edit alters no past statement."""

from typing import Any

from django.db.models import QuerySet

from audit.models import ChangeRecord
from tenants.models import Tenant
from usage.months import Month


def payers(tenants: QuerySet[Tenant], month: Month) -> dict[str, tuple[str, str]]:
    """The name and funder of each, by slug."""
    rows = list(tenants.order_by().values_list("pk", "slug", "name", "funder"))
    funders = values_then("tenant", "funder", month)
    return {slug: (name, funders.get(str(pk), funder)) for pk, slug, name, funder in rows}


def values_then(subject_type: str, field: str, month: Month) -> dict[str, Any]:
    """By id, what a field held then, where it has been changed since."""
    later = ChangeRecord.objects.filter(at__gte=month.end, subject_type=subject_type, before__has_key=field)
    return {pk: before[field] for pk, before in later.order_by("-number").values_list("subject_id", "before")}
