"""A model's pages, and its replacement, at 100 and 10,000 tenants: python -m pytest -s THIS_FILE"""

import time
from functools import partial

from django.db import connection

from tenants.actions import replacements
from tests.benchmarks import crowd
from tests.benchmarks.test_scale import fetch, milliseconds
from tests.cast import SETUP
from tests.usage.batches import report, usage


def test_pages_and_the_move(cast):
    old, browser = cast.tenant().allowlist.get(), cast.browser(cast.operator)
    new = cast.add_server("new").served_models.get(name="large")
    paths = ["/models/", *(f"/models/{old.pk}/{page}/" for page in ("overview", "retire")), "/servers/pool/settings/"]
    for numbers in (range(100), range(100, 10_000)):
        report(*(usage(tenant.slug) for tenant in crowd.add_tenants("alpha", numbers)))
        connection.cursor().execute("ANALYZE")
        print(f"\n{numbers.stop:,}:", {path: round(milliseconds(partial(fetch, browser, path), 7)) for path in paths})

    replacement = replacements.request_replacement(old, actor=cast.operator, successor=new, reason="Scale")
    replacements.confirm_replacement(old, actor=cast.security, reason="Scale")
    began = time.monotonic()
    replacements.complete_replacement(replacement, actor=SETUP)
    print(f"Moved {replacement.tenants_moved:,} in {time.monotonic() - began:.1f} s")
    assert new.tenants.count() == 10_001
