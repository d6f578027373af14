import pytest
from pytest import approx  # noqa: PT013

from tenants.actions.keys import issue_key
from tenants.actions.requests import change_tenant
from tenants.actions.servers import change_server
from tests.cast import SETUP
from usage.spans import SPANS

pytestmark = pytest.mark.slow


@pytest.fixture
def metrics(cast, clock):
    def ask(slug, **query):
        clock(0)
        return cast.api(cast.owner).get(f"/api/v1/tenants/{slug}/metrics/", query).json()

    return ask


def test_series_show_the_tenants_own_traffic(cast, metrics):
    cast.tenant("troubled", latency_objective_ms=50)
    found = metrics("troubled")
    assert {name: values[-1] for name, values in found["series"].items()} == approx(
        {
            "requests": 69,
            "client_errors": 0,
            "server_errors": 3,
            "throttled": 6,
            "prompt_tokens": 60_000,
            "cached_tokens": 48_000,
            "completion_tokens": 3000,
            "hit_share": 0.8,
            "first_token_median": 0.0875,
            "first_token_p95": 0.09875,
            "wait_median": None,
            "wait_p95": None,
        }
    )
    assert (found["totals"]["requests"], found["misses_objective"]) == (approx(69 * 60), True)


def test_time_waiting_is_charted_only_for_a_tenant_whose_server_has_a_capacity(cast, metrics):
    cast.tenant("surge"), cast.tenant("steady")
    found = metrics("surge")
    assert (found["series"]["wait_median"][-1], found["totals"]["wait_p95"]) == approx((0.75, 0.975))
    pages = [cast.browser(cast.owner).get(f"/tenants/{slug}/traffic/?wait=1").text for slug in ("surge", "steady")]
    assert ["Time waiting" in page for page in pages] == [True, False]


def test_fleet_shows_who_fills_each_server(cast, clock):
    cast.tenant("surge"), cast.tenant("idle"), cast.add_server("unused")
    change_server(cast.server, actor=SETUP, reason="Measured", capacity=16)
    clock(0)
    pool, unused = cast.api(cast.auditor).get("/api/v1/fleet/metrics/", {"span": "15m"}).json()["servers"]
    (largest,) = pool["occupants"]
    assert (pool["places"], largest["tenant"], unused["occupants"]) == (16, "surge", [])
    assert largest["sequences"] == approx((10 * 300 + 5 * 60) * 2 / 900, rel=0.05)
    assert 0.2 < largest["share"] < 0.3
    assert "Mean sequences, of 16" in cast.browser(cast.operator).get("/fleet/?wait=1").text


def test_no_data_differs_from_zero(cast, metrics):
    cast.tenant("idle"), cast.tenant("unknown")
    idle, unknown = metrics("idle"), metrics("unknown")
    assert (set(idle["series"]["requests"]), set(idle["series"]["hit_share"])) == ({0}, {None})
    assert (set(unknown["series"]["requests"]), unknown["totals"]) == ({None}, None)


@pytest.mark.parametrize("span", SPANS)
def test_every_span_accounts_for_the_same_traffic_in_chart_and_total(cast, metrics, span):
    cast.tenant("steady")
    found = metrics("steady", span=span)
    charted = sum(filter(None, found["series"]["requests"][1:])) * found["step_seconds"] / 60
    assert len(found["times"]) == len(found["series"]["requests"]) < 200
    assert charted == approx(min(SPANS[span].seconds, 75 * 60), rel=0.03)
    assert found["totals"]["requests"] == approx(charted, rel=0.03)


def test_span_is_the_only_thing_that_a_caller_chooses(cast, metrics):
    cast.tenant("idle")
    assert metrics("idle", span='1h]) or up{a="') == {"span": ["Choose one of 15m, 1h, 6h, 24h, 7d, 30d."]}
    assert metrics("idle", query="up", tenant="steady")["totals"]["requests"] == 0


def test_rotations_and_config_changes_are_marked_but_probe_keys_are_not(cast, clock, metrics, switch_salt):
    tenant, other = cast.tenant("steady", rpm=100), cast.tenant("other")
    clock(-30)
    change_tenant(tenant, actor=cast.owner, reason="Less", rpm=90)
    issue_key(tenant, actor=SETUP, name="check", probe=True)
    issue_key(tenant, actor=cast.owner, name="app")
    switch_salt(tenant), switch_salt(other)
    assert [event["is_rotation"] for event in metrics("steady")["events"]] == [False, False, True]
    page = cast.browser(cast.owner).get("/tenants/steady/traffic/?wait=1").text
    assert (page.count('class="mark major"'), page.count('class="mark"')) == (4, 8)


def test_fleet_ranks_tenants_and_shows_each_servers_own_figures(cast, clock):
    for slug in ("steady", "surge", "small", "idle"):
        cast.tenant(slug)
    cast.add_server("unscraped")
    clock(0)
    found = cast.api(cast.auditor).get("/api/v1/fleet/metrics/", {"span": "15m"}).json()
    assert [busy["tenant"] for busy in found["busiest"]] == ["surge", "steady"]
    latest = {
        load["server"]: {name: values[-1] for name, values in load["series"].items()} for load in found["servers"]
    }
    assert latest["pool"] == {"kv_cache_use": 0.5, "waiting": 5, "running": None, "prefix_hit_rate": approx(0.4)}
    assert set(latest["unscraped"].values()) == {None}
    assert "Peak: last 50%" in cast.browser(cast.operator).get("/fleet/?wait=1").text
