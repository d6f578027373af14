"""How the portal grows from 100 to 10,000 tenants: ./run test -s tests/benchmarks/test_scale.py

It times every route that has a rule for GET in tests/access, so a new page is measured without being named here.
"""

import itertools
import logging
import os
import time
from collections import defaultdict
from datetime import timedelta
from functools import partial

import psutil
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from audit.chain import verify_chain
from rotation.models import Freeze
from rotation.queries.freezes import made_overdue_by
from tenants.actions.requests import change_tenant
from tenants.actions.selections import MAX_REQUESTS, sign_requests
from tenants.actions.servers import change_server
from tenants.queries.approvals import open_requests
from tenants.rollout.queries import newest_version
from tests.access.conftest import built_world, undone, world  # noqa: F401
from tests.access.world import RULES
from tests.benchmarks import crowd
from tests.tenants.test_inbox import imported
from tests.usage.batches import report, usage
from usage.watch import watch

SIZES = tuple(map(int, os.environ.get("SALTERN_BENCHMARK_TENANTS", "100,1000,10000").split(",")))
RECORDS_EACH = int(os.environ.get("SALTERN_BENCHMARK_RECORDS_EACH", "100"))

#: Routes that give everything by design.
WHOLE = ("export", "verify", "gateway-config", "calendar", "gateway-usage", "usage-statement", "csv")

#: Filters that match much, little and nothing.
FILTERED = [
    *(f"/tenants/?{query}" for query in ("q=team", "q=alpha", "q=nonesuch", "sort=-name", "status=suspended")),
    *(f"/people/?{query}" for query in ("q=owner", "q=nonesuch", "role=auditor")),
    *(f"/changes/?{query}" for query in ("tenant=team-1", "actor=owner@", "actor=nonesuch", "until=2020-01-01")),
    *(f"/changes/?action={action}" for action in ("tenant", "server", "nonesuch")),
    *(f"/changes/?{query}" for query in ("by=people", "by=saltern", "by=all", "action=limit")),
    *(f"/changes/?q={text}" for text in ("enough", "team-77", "alpha", "nonesuch")),
    *(f"/search/?q={text}" for text in ("team", "team-7", "owner", "key", "nonesuch", "0" * 32)),
    "/statement/?fixed_costs=1",
]


def milliseconds(work, runs):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def growth_in_mb(work):
    """By how much the process's resident memory rose at its peak. Linux forgets the earlier peak when told to."""
    with open("/proc/self/clear_refs", "w") as references:
        references.write("5")
    before = psutil.Process().memory_info().rss
    work()
    with open("/proc/self/status") as status:
        (peak,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return max(peak * 1024 - before, 0) / 1e6


def fetch(client, path, status=200, **headers):
    reply = client.get(path, headers=headers)
    assert reply.status_code == status, path
    return sum(map(len, reply.streaming_content)) if reply.streaming else len(reply.content)


def last_signatures(cast):
    """Milliseconds for a security owner to sign the largest selection, all under the writers' lock."""
    batch = imported(cast, *[10] * MAX_REQUESTS, prefix="new")
    filed = open_requests().filter(batch=batch).values_list("tenant__slug", "tenant__revision")
    sign = partial(sign_requests, requests=[{"tenant": slug, "revision": at} for slug, at in filed], reason="Agreed")
    sign(actor=cast.owner)
    return milliseconds(partial(sign, actor=cast.security), 1)


def show(title, rows):
    print(f"\n{title:52}" + "".join(f"{size:>10,}" for size in SIZES) + "     ratio")
    for name, row in sorted(rows.items(), key=lambda item: -item[1][-1] / (item[1][0] or 1)):
        print(f"{name:52}" + "".join(f"{value:10.1f}" for value in (*row, row[-1] / (row[0] or 1))))


@pytest.mark.django_db
def test_growth(world, undone):  # noqa: F811
    logging.disable(logging.WARNING)
    browser, api, gateway = world.browser(world.security), world.api(world.auditor), world.api("gateway")
    reads = [rule for rule in RULES if rule.method == "GET" and not any(word in rule.route for word in WHOLE)]
    change_server(world.server, actor=world.operator, monthly_cost=1800, reason="Its rent")
    freeze = Freeze(starts_at=timezone.now(), ends_at=timezone.now() + timedelta(days=200))
    rates = itertools.count(99, -1)

    def poll():
        fetch(gateway, "/api/v1/gateway/config/", 304, **{"If-None-Match": newest_version().etag})

    bounded = {path: partial(fetch, browser, path) for path in FILTERED} | {
        "one tenant change": lambda: change_tenant(world.alpha, actor=world.owner, rpm=next(rates), reason="Less"),
        "what a freeze makes overdue": lambda: made_overdue_by(freeze).count(),
        "counting a usage batch": lambda: report(usage()),
        "unchanged config poll": poll,
    }
    whole = {
        "config": partial(fetch, gateway, "/api/v1/gateway/config/"),
        "spend for gateways": partial(fetch, gateway, "/api/v1/gateway/usage/"),
        "look for alerts": lambda: watch(timezone.now()),
        "chain verification": lambda: verify_chain().ok or pytest.fail("The chain is broken."),
        "export of changes": partial(fetch, api, "/api/v1/changes/export/"),
        "export of tenants": partial(fetch, api, "/api/v1/tenants/export/"),
        "export of the calendar": partial(fetch, api, "/api/v1/rotations/calendar/"),
        "export of the statement": partial(fetch, api, "/api/v1/statement/csv/"),
    }
    flat, linear, memory, queries = defaultdict(list), defaultdict(list), defaultdict(list), []
    for low, high in itertools.pairwise((0, *SIZES)):
        crowd.add_history(crowd.add_tenants("alpha", range(low, high)), RECORDS_EACH)
        report(usage())
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")
        for rule in reads:
            for role in sorted({"security", "owner"} & rule.who or {max(rule.who)}):
                with undone():
                    world.report()
                    rule.prepare(world, world.alpha)
                    took = milliseconds(partial(world.call, rule, role, world.alpha), 5)
                flat[f"{rule.route} as {role}"].append(took)
        for name, work in bounded.items():
            flat[name].append(milliseconds(work, 7))
        with undone():
            flat[f"the last signature on {MAX_REQUESTS} requests"].append(last_signatures(world))
        with CaptureQueriesContext(connection) as captured:
            poll()
        queries.append(len(captured))
        for name, work in whole.items():
            start = time.perf_counter()
            memory[name].append(growth_in_mb(work))
            linear[name].append((time.perf_counter() - start) * 1000)

    show("Should stay flat, ms", flat)
    show("Should grow in step, ms", linear)
    show("Rise in resident memory, MB", memory)
    print(f"\nQueries of an unchanged config poll: {queries}")
    assert len(set(queries)) == 1
