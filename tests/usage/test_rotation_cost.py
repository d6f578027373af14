from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import patch

import pytest

from tests.usage.batches import hour_of, report, usage
from usage.rotation_cost import estimate, measure

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)


def estimate_after(tenant, hours, requests_at, minute=0):
    """Each request has 1,000 prompt tokens, of which 800 are cached."""
    starts = [NOON - timedelta(hours=back) for back in range(1, hours + 1)]
    counts = {hour_of(start): requests_at(start.hour) for start in starts}
    report(
        *(
            usage(hour=hour, requests=n, prompt_tokens=n * 1000, cached_tokens=n * 800)
            for hour, n in counts.items()
            if n
        )
    )
    with patch("django.utils.timezone.now", return_value=NOON + timedelta(minutes=minute)):
        return estimate(tenant)


def test_estimate_runs_from_one_prefix_to_ten_minutes_of_hits(cast):
    found = estimate_after(cast.tenant(), 5, lambda hour: 600)
    assert (found.least_tokens, found.most_tokens, found.most_cost) == (800, 80_000, Decimal("0.0144"))
    assert found.quietest_hour is None


@pytest.mark.parametrize(("requests", "tokens"), [(60, 8000), (0, 800)])
def test_quietest_hour_is_the_next_one_with_the_least_traffic(cast, requests, tokens):
    found = estimate_after(cast.tenant(), 50, lambda hour: requests if hour == 3 else 600, minute=1)
    assert (found.quietest_hour, found.most_tokens_then) == (datetime(2026, 3, 11, 3, tzinfo=UTC), tokens)


def test_tenant_without_traffic_has_no_estimate(cast):
    assert estimate(cast.tenant()) is None


@pytest.mark.slow
def test_latest_rotation_is_measured(cast, clock, switch_salt):
    tenant = cast.tenant("cold")
    at = clock(-10)
    switch_salt(tenant)
    clock(0)
    measured = cast.api(cast.owner).get("/api/v1/tenants/cold/rotation-cost/").json()["measured"]
    assert (measured["recovery"], measured["recovery_seconds"]) == ("recovered", 600)
    assert measured["first_token_change"] == pytest.approx(0.875 - 0.0875)
    for query in ("", "&cell=1"):
        page = cast.browser(cast.owner).get(f"/tenants/cold/rotation-cost/?at={at.timestamp():.0f}{query}").text
        assert "Recovered within 10 min" in page
        assert "ms slower" in page


@pytest.mark.parametrize(
    ("script", "at", "now", "recovery"),
    [
        ("cold", -10, -10, "recovering"),
        ("cold", -10, -4, "recovering"),
        ("idle", -10, 0, "no_hits_before"),
        ("steady", -300, 0, "no_data"),
        ("steady", 30, 100, "no_traffic_after"),
    ],
)
def test_recovery_is_claimed_only_when_it_was_seen(cast, clock, script, at, now, recovery):
    tenant, moment = cast.tenant(script), clock(at)
    clock(now)
    assert measure(tenant, moment).recovery == recovery


def test_estimate_is_given_without_prometheus(cast, switch_salt):
    switch_salt(cast.tenant())
    report(usage())
    found = cast.api(cast.owner).get("/api/v1/tenants/alpha/rotation-cost/").json()
    assert (found["estimate"]["least_tokens"], found["measured"]) == (400, None)
    assert "No Prometheus" in found["problem"]
