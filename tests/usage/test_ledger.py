from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import msgspec
import pytest
from django.db import connection
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.contract import Price, Spend
from tenants.actions.keys import issue_key, replace_key
from tests.usage.batches import batch, hour_of, report, spending, usage
from usage import ledger
from usage.models import AMOUNTS, FunderTotal, HourTotal, MonthTotal, ReceivedBatch, UsageLine
from usage.months import Month


def post(cast, sent):
    return cast.api("gateway").post(
        "/api/v1/gateway/usage/", msgspec.json.encode(sent), content_type="application/json"
    )


def usage_of(cast, slug="alpha", **query):
    return cast.api(cast.owner).get(f"/api/v1/tenants/{slug}/usage/", query).json()


def test_repeated_batch_counts_once(cast):
    cast.tenant()
    first = batch(usage(), usage(estimated_requests=1))
    assert [post(cast, sent).status_code for sent in (first, first, batch(usage()))] == [204] * 3
    found = usage_of(cast)
    assert [found[name] for name in AMOUNTS] == [3, 1, 3000, 1200, 150, "0.000474000000"]


def test_tenant_without_usage_has_zeros(cast):
    cast.tenant()
    assert {Decimal(usage_of(cast)[name]) for name in AMOUNTS} == {0}


def test_price_change_within_an_hour_keeps_each_part_at_its_own_price(cast):
    cast.tenant()
    report(spending("alpha", "1"), spending("alpha", "3"), spending("alpha", "1.0"))
    hours = cast.api(cast.owner).get("/api/v1/tenants/alpha/usage/hours/").json()["results"]
    assert [(Decimal(row["prompt_price"]), Decimal(row["cost"])) for row in hours] == [(1, 2), (3, 3)]


def test_late_batch_is_counted_in_the_utc_month_of_its_hour(cast, settings):
    settings.TIME_ZONE = "Pacific/Auckland"
    cast.tenant()
    midnight = hour_of(datetime(2025, 1, 1, tzinfo=UTC))
    report(usage(hour=midnight - 3600, requests=2), usage(hour=midnight, requests=5))
    assert [usage_of(cast, month=month)["requests"] for month in ("2024-12", "2025-01", "")] == [2, 5, 0]


@pytest.mark.parametrize("month", ["2025-13", "2025-1", "0000-01", "2025-01-01", "2025-01\n"])
def test_unreadable_month_is_refused_with_an_example(cast, month):
    cast.tenant()
    assert "YYYY-MM" in usage_of(cast, month=month)["month"][0]


def test_usage_of_a_tenant_and_key_that_the_register_lacks_is_kept(cast):
    assert post(cast, batch(usage("lost"))).status_code == 204
    cast.tenant("lost")
    assert [(row["key_name"], row["requests"]) for row in usage_of(cast, "lost")["by_key"]] == [(None, 1)]


@pytest.mark.parametrize(
    "wrong",
    [
        {"requests": -1},
        {"prompt_tokens": 2**63},
        {"cached_tokens": 1001},
        {"estimated_requests": 2},
        {"hour": 1_700_000_001},
        {"hour": 3600 * 10**12},
        {"key": "first"},
        {"tenant": "a" * 51},
        {"model": ""},
        *({"price": Price(Decimal(price))} for price in ("NaN", "-1", "1e6", "0.0000001")),
    ],
)
def test_batch_with_one_bad_row_is_refused_whole(cast, wrong):
    reply = post(cast, batch(usage(), usage(**wrong)))
    assert (reply.status_code, reply.json()["usage"][0][:6]) == (400, "Row 2:")
    assert not HourTotal.objects.exists()
    assert not ReceivedBatch.objects.exists()


def test_spend_follows_a_key_through_its_replacement(cast):
    old, _ = issue_key(cast.tenant(), actor=cast.owner, name="app")
    new, _ = replace_key(old, actor=cast.owner, reason="due", grace=timedelta(hours=1))
    report(spending("alpha", "1.5", key=str(old.pk)), spending("alpha", "2", key=str(new.pk)), spending("alpha", "4"))
    report(spending("alpha", "100", hour=hour_of(Month.now().previous.start)))
    spend = msgspec.json.decode(cast.api("gateway").get("/api/v1/gateway/usage/").content, type=Spend)
    assert spend == Spend(str(Month.now()), {"alpha": Decimal("7.5")}, {str(old.account): Decimal("3.5")})


@pytest.mark.django_db(transaction=True)
def test_replicas_reporting_at_once_lose_and_double_nothing():
    rows = [spending(f"team-{number}", "1") for number in range(20)]
    batches = [batch(*rows[:: 1 if number % 2 else -1]) for number in range(8)]

    def send(sent):
        try:
            return ledger.count_batch(sent)
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(send, [sent for sent in batches for _ in range(2)])) == 8
    assert list(MonthTotal.objects.values_list("requests", flat=True)) == [8] * 20
    assert list(UsageLine.objects.values_list("requests", flat=True)) == [8] * 20
    assert FunderTotal.objects.get().amount == 20 * 8


PRICES = st.decimals(0, "999999.999999", places=6)
TOKENS = st.integers(0, ledger.MAX_COUNT // 2)


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(PRICES, PRICES, PRICES, TOKENS, TOKENS, TOKENS), min_size=1, max_size=4))
def test_cost_is_never_rounded(db, rows):
    MonthTotal.objects.all().delete()
    for *price, fresh, cached, completion in rows:
        report(
            usage(price=Price(*price), prompt_tokens=fresh + cached, cached_tokens=cached, completion_tokens=completion)
        )
    exact = sum(Fraction(row[part]) * row[part + 3] for row in rows for part in range(3)) / 10**6
    assert Fraction(MonthTotal.objects.get().cost) == exact


def test_newest_ids_of_a_replica_are_remembered_however_old(db, monkeypatch):
    monkeypatch.setattr(ledger, "IDS_ALWAYS_KEPT", 2)
    ages = {"busy": [0, 1, 2, 30], "away": [300, 301, 302]}
    ReceivedBatch.objects.bulk_create(
        ReceivedBatch(f"{replica}-{days}", replica, timezone.now() - timedelta(days=days))
        for replica in ages
        for days in ages[replica]
    )
    ledger.forget_old_batches()
    assert set(ReceivedBatch.objects.values_list("id", flat=True)) == {
        "busy-0",
        "busy-1",
        "busy-2",
        "away-300",
        "away-301",
    }
