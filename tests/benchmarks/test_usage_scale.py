"""How the usage pages and jobs grow from 100 to 10,000 tenants. Run by hand: pytest -s THIS_FILE."""

import time

from django.db import connection
from django.utils import timezone

from tenants.models import Tenant
from tenants.usage.watch import watch
from tests.tenants.usage.batches import report, usage


def best_ms(work):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def test_growth_with_the_register(cast):
    salt, browser, gateway = cast.tenant().salt, cast.browser(cast.operator), cast.api("gateway")
    owner = cast.browser(cast.owner)
    paths = ("/tenants/alpha/traffic/", "/tenants/alpha/traffic/summary/", "/alerts/", "/statement/")
    jobs = {path: lambda path=path: browser.get(path) for path in paths} | {
        "/statement/ as an owner": lambda: owner.get("/statement/"),
        "count a batch": lambda: report(usage()),
        "spend for gateways": lambda: gateway.get("/api/v1/gateway/usage/"),
        "budget alerts": lambda: watch(timezone.now()),
    }
    timings = []
    for numbers in (range(100), range(100, 10_000)):
        common = {"owner": cast.outsider, "status": "live", "salt": salt, "budget": 100}
        Tenant.objects.bulk_create(Tenant(slug=f"t{n}", name=f"T{n}", funder=f"F{n % 50}", **common) for n in numbers)
        report(*(usage(f"t{number}") for number in numbers))
        connection.cursor().execute("ANALYZE")
        timings.append({name: best_ms(job) for name, job in jobs.items()})
    few, many = timings
    for name in jobs:
        print(f"{name:35} {few[name]:7.1f} ms {many[name]:7.1f} ms {many[name] / few[name]:5.1f}x")
    assert "T0" in browser.get("/statement/").text
