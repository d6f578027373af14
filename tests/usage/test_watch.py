from datetime import timedelta

import pytest
from django.utils import timezone

from audit.models import ChangeRecord
from portal.overview import waiting_for
from tenants.actions.lifecycle import offboard_tenant, suspend_tenant
from tenants.actions.requests import change_tenant
from tests.usage.batches import report, spending
from usage.models import Alert
from usage.months import Month
from usage.watch import watch

PROBING = {"one_token_burst", "client_salts", "denied_paths"}


def open_kinds():
    return set(Alert.objects.filter(cleared_at=None).values_list("kind", flat=True))


@pytest.mark.parametrize(
    ("script", "kinds"),
    [
        ("steady", set()),
        ("idle", set()),
        ("classifier", set()),
        ("small", set()),
        ("morning", set()),
        ("prober", PROBING),
        ("newcomer", {"one_token_burst"}),
        ("cold", {"hit_share_fall", "latency_jump", "objective_missed"}),
        ("warmed", {"hit_share_jump", "latency_fall"}),
        ("surge", {"request_rate_jump"}),
        ("silent", {"request_rate_fall"}),
        ("slow", {"objective_missed"}),
    ],
)
def test_traffic_raises_exactly_its_alerts(cast, clock, script, kinds):
    cast.tenant(script, latency_objective_ms=500)
    watch(clock(0))
    assert open_kinds() == kinds


@pytest.mark.parametrize(
    ("script", "minute", "kinds"), [("cold", -10, set()), ("warmed", -40, set()), ("prober", -10, PROBING)]
)
def test_rotation_excuses_a_cold_or_warming_cache_but_not_probing(cast, clock, switch_salt, script, minute, kinds):
    tenant = cast.tenant(script, latency_objective_ms=500)
    clock(minute)
    switch_salt(tenant)
    watch(clock(0))
    assert open_kinds() == kinds


def test_objective_inside_the_percentiles_bucket_is_not_called_missed(cast, clock):
    cast.tenant("slow", latency_objective_ms=950)  # Every reply took 900 ms, which Prometheus gives as 987.
    watch(clock(0))
    assert open_kinds() == set()


def test_suspension_is_no_fall_in_the_request_rate(cast, clock):
    suspend_tenant(cast.tenant("silent"), actor=cast.operator, reason="Asked for")
    watch(clock(0))
    assert open_kinds() == set()


def test_gap_in_scraping_is_no_change_in_traffic(cast, clock):
    cast.tenant("steady")
    for minute in (-60, 38):  # Just after the history begins, and just after it ends.
        watch(clock(minute))
    assert not Alert.objects.exists()


@pytest.mark.slow
def test_alert_is_raised_once_with_its_evidence_and_clears_itself(cast, clock):
    cast.tenant("surge")
    for minute in (0, 1, 2, 6):
        watch(clock(minute))
    alert = Alert.objects.get(cleared_at=None)
    assert (alert.evidence["found"], alert.evidence["usual"]) == ("300 a minute", "60 a minute")
    watch(clock(10))
    assert Alert.objects.get().state == "cleared"
    actions = ChangeRecord.objects.filter(subject_id=alert.pk, tenant="surge").values_list("action", flat=True)
    assert list(actions) == ["alert.cleared", "alert.raised"]


def test_probing_that_goes_on_does_not_become_its_own_baseline(cast, clock):
    cast.tenant("persistent")
    for minute in (0, 30):
        watch(clock(minute))
    assert open_kinds() == {"one_token_burst"}


def test_without_prometheus_alerts_stay_open_and_staff_are_told(cast, clock, settings):
    cast.tenant("prober")
    watch(clock(0))
    settings.PROMETHEUS_URL = ""
    watch(clock(25))
    assert open_kinds() == PROBING
    assert any("Only budgets are being monitored" in item.detail for item in waiting_for(cast.operator))


def test_budget_alerts_follow_the_ledger_and_end_with_the_month(cast):
    cast.tenant(budget=100)
    for amount, kinds in [("79.999999", set()), ("0.000001", {"budget_80"}), ("20", {"budget_100"})]:
        report(spending("alpha", amount))
        watch(timezone.now())
        assert open_kinds() == kinds
    watch(Month.now().end + timedelta(minutes=1))
    assert (open_kinds(), Alert.objects.count()) == (set(), 2)


@pytest.mark.slow
def test_higher_budget_or_offboarding_clears_the_alert(cast):
    raised, gone = cast.tenant("raised", budget=10), cast.tenant("gone", budget=10)
    report(spending("raised", "10"), spending("gone", "10"))
    watch(timezone.now())
    change_tenant(raised, actor=cast.owner, reason="More work", budget=50)
    cast.sign(raised)
    offboard_tenant(gone, actor=cast.operator, reason="Ended")
    watch(timezone.now())
    assert (open_kinds(), Alert.objects.count()) == (set(), 2)


@pytest.mark.slow
def test_owner_cannot_acknowledge_probing_and_acknowledging_takes_it_off_the_overview(cast, clock):
    cast.tenant("newcomer")
    watch(clock(0))
    alert = Alert.objects.get()

    def acknowledge(person):
        return cast.api(person).post(f"/api/v1/alerts/{alert.pk}/acknowledge/", {"reason": "A load test"}).status_code

    def is_listed():
        return any(item.url == alert.get_absolute_url() for item in waiting_for(cast.security))

    assert is_listed()
    assert [acknowledge(person) for person in (cast.owner, cast.security, cast.operator)] == [403, 200, 409]
    watch(clock(1))
    assert (Alert.objects.get().state, is_listed()) == ("acknowledged", False)

    # The note may name the tenant that was probed.
    for person, may_read in [(cast.owner, False), (cast.auditor, True)]:
        replies = [cast.api(person).get(f"/api/v1/{path}/") for path in ("alerts", "changes")]
        replies.append(cast.browser(person).get(alert.get_absolute_url()))
        assert ["A load test" in reply.text for reply in replies] == [may_read] * 3
