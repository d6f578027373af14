"""What a full-size import and export cost. Run by hand: `pytest tests/benchmarks/test_import_cost.py -s`."""

import time
import tracemalloc
from contextlib import contextmanager

import pytest

from audit.chain import verify_chain
from tenants.actions.requests import request_tenant
from tenants.imports import applying
from tenants.imports.planning import MAX_APPROVED_CHANGES
from tenants.imports.sheets import MAX_ROWS
from tenants.models import Tenant
from tests.cast import Cast
from tests.tenants.imports.samples import Importer, lines

BY_HAND = 100


def register(count, rpm):
    rows = [f"t{n},Team {n},o{n % 2000}@saltern.test,internal,chat;large,{rpm},10k,CC-{n}" for n in range(count)]
    return lines("slug,name,owner,sensitivity,models,rpm,tpm,funder", *rows)


@pytest.mark.django_db(transaction=True)
def test_import_cost(monkeypatch):
    cast, locked, write = Cast(), [], applying._write
    assert cast.server
    importer = Importer(cast.api(cast.operator))

    def timed_write(*args, **kwargs):
        start = time.perf_counter()
        written = write(*args, **kwargs)
        locked.append(time.perf_counter() - start)
        return written

    monkeypatch.setattr(applying, "_write", timed_write)

    @contextmanager
    def timed(what):
        locked.clear()
        start = time.perf_counter()
        yield
        print(f"\n{what:48} {time.perf_counter() - start:6.2f} s, {sum(locked):5.2f} s of it under the lock", end="")

    with timed(f"{BY_HAND} tenants through request_tenant"):
        for n in range(BY_HAND):
            terms = {"name": "x", "owner": cast.owner.email, "sensitivity": "internal", "models": ["chat", "large"]}
            request_tenant(actor=cast.operator, slug=f"hand{n}", **terms)
    Tenant.objects.update(status="rejected")
    with timed("Refuse one row too many"):
        assert importer.send(register(MAX_ROWS + 1, 60)).status_code == 413
    for what, rpm, query, outcome in [
        ("Preview, all new", 60, "dry_run=1", "created"),
        ("Import, all new", 60, "", "created"),
        ("Import again", 60, "", "unchanged"),
        ("Import, all pending and edited", 90, "", "changed"),
    ]:
        with timed(what):
            assert importer.send(register(MAX_ROWS, rpm), query).json()[outcome] == MAX_ROWS
    for kind in "csv", "xlsx":
        with timed(f"Export as {kind}"):
            data = importer.export(f"status=pending&format={kind}")
        with timed(f"Import that export of {len(data) / 2**20:.1f} MB"):
            assert importer.send(data).json()["unchanged"] == MAX_ROWS

    for tenant in Tenant.objects.filter(slug__in=[f"t{n}" for n in range(MAX_APPROVED_CHANGES)]):
        cast.sign(tenant)
    with timed(f"Import, {MAX_APPROVED_CHANGES} approved tenants narrowed"):
        assert importer.send(register(MAX_APPROVED_CHANGES, 30)).json()["changed"] == MAX_APPROVED_CHANGES

    assert verify_chain().ok


def test_export_memory(cast):
    assert cast.server
    importer = Importer(cast.api(cast.operator))
    for count in 2_000, 6_000:
        assert importer.send(register(count, 60)).status_code == 200
        for kind in "csv", "xlsx":
            tracemalloc.start()
            size = sum(map(len, importer.client.get(f"/api/v1/tenants/export/?format={kind}").streaming_content))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"\n{count:,} tenants as {kind}: {size >> 10:,} KB sent, {peak / 2**20:.1f} MB at the peak", end="")
