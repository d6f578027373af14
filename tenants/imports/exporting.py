"""The register as a file that imports again."""

from collections.abc import Iterator

from django.db.models import QuerySet
from django.http import HttpResponseBase

from tenants.imports import cells
from tenants.imports.stored import StoredTenant, stored
from tenants.imports.table import READ_ONLY
from tenants.models import Person, Status, Tenant
from tenants.terms import Terms
from web.spreadsheets import csv_download, xlsx_download

DOWNLOADS = {"csv": csv_download, "xlsx": xlsx_download}


def export(viewer: Person, tenants: QuerySet[Tenant], kind: str) -> HttpResponseBase:
    """The terms in force of `tenants`, which the caller has scoped to the viewer."""
    names = [name for name in Terms.__struct_fields__ if name not in viewer.hidden_fields]

    def rows() -> Iterator[list[object]]:
        for tenant in stored(tenants):
            values = [cells.write(getattr(tenant.terms, name)) for name in names]
            yield [tenant.slug, *values, tenant.status, _waiting(tenant, names)]

    return DOWNLOADS[kind](f"tenants.{kind}", ["slug", *names, *READ_ONLY], rows())


def _waiting(tenant: StoredTenant, names: list[str]) -> str:
    if tenant.status == Status.PENDING:
        return "all"
    return ", ".join(
        name for name in names if tenant.waiting and getattr(tenant.waiting, name) != getattr(tenant.terms, name)
    )
