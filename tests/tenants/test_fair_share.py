import pytest
from django.db.models import F

from simulator import Faults, serve_in_thread
from tenants.actions import servers
from tenants.actions.requests import change_tenant
from tenants.imports import cells
from tenants.models import Endpoint
from tenants.models.servers import EJECTION_LIFETIME
from tenants.terms import Terms, narrowed
from tests.cast import SETUP

TERMS = Terms(name="Alpha", owner="owner@saltern.test", sensitivity="internal")


@pytest.mark.parametrize(
    ("current", "wanted", "at_once"), [(None, 2, None), (None, 1, 1), (5, 2, 2), (5, None, None), (2, 5, 2)]
)
def test_only_a_weight_that_does_not_rise_applies_at_once(current, wanted, at_once):
    assert narrowed(TERMS.with_values(weight=current), TERMS.with_values(weight=wanted)).weight == at_once


def test_a_raised_weight_reaches_gateways_only_when_it_is_signed(cast):
    tenant = cast.tenant()
    change_tenant(tenant, actor=SETUP, reason="More work", weight=3)
    assert [each.weight for each in cast.config().tenants] == [1]
    cast.sign(tenant)
    assert [each.weight for each in cast.config().tenants] == [3]


def test_a_signature_from_before_weights_existed_covers_an_empty_weight_and_no_other():
    signed = "03d45bb79fc21d42beb4e253050d0de78f7ad312ff60cc89b4acfd3630aa97f7"  # As the first release computed it.
    assert TERMS.digest == signed != TERMS.with_values(weight=2).digest


@pytest.mark.parametrize("cell", ["unlimited", "0", "1.5", "2k"])
def test_an_imported_weight_is_a_plain_number(cell):
    assert (cells.read("weight", "3"), cells.read("weight", "")) == (3, None)
    with pytest.raises(cells.BadCell, match="not a weight"):
        cells.read("weight", cell)


def test_a_capacity_is_set_and_cleared_and_excludes_a_fair_router(cast):
    browser, page = cast.browser(cast.operator), f"/servers/{cast.server.name}/settings/"

    def saved(**fields):
        status = browser.post(page, {"monthly_cost": 0, "reason": "Measured", **fields}).status_code
        (server,) = cast.config().servers
        return status, server.capacity, server.fair_router

    assert saved(capacity=8) == (302, 8, False)
    assert saved(capacity=0) == saved(capacity=4, fair_router="on") == (400, 8, False)
    assert saved(fair_router="on") == (302, None, True)


def test_gateways_are_told_of_an_endpoints_engines_as_they_change(cast):
    def engines():
        return [each.engines for server in cast.config().servers for each in server.endpoints]

    with serve_in_thread(faults=Faults(ranks=3)) as simulator:
        server = servers.register_server(actor=SETUP, name="lab", urls=[simulator.url])
        assert engines() == [3]
        simulator.faults.ranks = 1
        servers.rediscover(server, "", actor=SETUP)
    assert engines() == [1]


def test_an_endpoint_that_a_gateway_passes_over_is_not_called_healthy(cast):
    def states():
        server = cast.api(cast.operator).get(f"/api/v1/servers/{cast.server.name}/").json()
        return (
            server["state"],
            server["endpoints"][0]["state"],
            "is failing" in cast.browser(cast.operator).get("/").text,
        )

    cast.report(ejected=cast.server.urls)
    assert states() == ("degraded", "failing", True)
    Endpoint.objects.update(ejected_at=F("ejected_at") - EJECTION_LIFETIME)
    assert states() == ("healthy", "healthy", False)
