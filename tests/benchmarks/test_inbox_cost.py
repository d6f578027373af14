"""The inbox as requests pile up, and how long a full selection holds the lock. Run by hand, with -s."""

import time

import pytest
from django.db import connection

from tenants.actions import selections
from tenants.imports.applying import import_table
from tenants.models import Tenant
from tests.benchmarks.test_scale import fetch, milliseconds
from tests.tenants.imports.samples import lines, table_of

PAGES = ("/", "/approvals/", "/approvals/?show=all", "/approvals/sign/", "/tenants/", "/tenants/?sort=sensitivity")
FILTERED = ("/tenants/?model=chat&server=pool", "/tenants/?model=large", "/tenants/?owner=owner@saltern.test")


@pytest.mark.django_db
def test_inbox_cost(cast):
    assert cast.server
    browser, times, start = cast.browser(cast.security), {path: [] for path in (*PAGES, *FILTERED)}, 0
    for size in (selections.MAX_REQUESTS, 10_000):
        owners = {
            n: cast.owner if n < selections.MAX_REQUESTS else f"o{n % 500}@saltern.test" for n in range(start, size)
        }
        rows = [f"t{n},Team {n},{owner},internal,chat,60" for n, owner in owners.items()]
        import_table(table_of(lines("slug,name,owner,sensitivity,models,rpm", *rows)), actor=cast.operator)
        connection.cursor().execute("ANALYZE")
        start = size
        for path, row in times.items():
            row.append(milliseconds(lambda path=path: fetch(browser, path), 3))
    for path, (few, many) in times.items():
        print(f"{path:40}{few:8.0f} ms{many:8.0f} ms{many / few:6.1f}")

    def timed(label, action, *subject, **values):
        began = time.perf_counter()
        action(*subject, reason="Measured", **values)
        print(f"{label:40}{time.perf_counter() - began:8.1f} s")

    requests = [{"tenant": f"t{n}", "revision": 1} for n in range(selections.MAX_REQUESTS)]
    for person in (cast.owner, cast.security):
        timed(f"{person} signs {len(requests)}", selections.sign_requests, actor=person, requests=requests)
    tenants = list(Tenant.objects.exclude(status="pending")[: selections.MAX_TENANTS])
    timed(f"suspending {len(tenants)}", selections.suspend_tenants, tenants, actor=cast.security)
