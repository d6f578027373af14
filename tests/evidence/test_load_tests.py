import pytest

from evidence.actions.statements import sign_statement
from isolation.models import LoadTest
from tests.evidence.packs import build
from tests.isolation.load import finished_test, stored

pytestmark = pytest.mark.usefixtures("worker")


@pytest.mark.slow
def test_a_pack_holds_the_results_and_one_tenants_pack_only_its_own(cast):
    tenant, test = cast.tenant(), finished_test(cast.server)
    stored(test, "alpha", tenant=tenant)
    LoadTest.objects.create(server=cast.server, seconds=60, status="inconclusive")

    whole, own = build(cast.auditor), build(cast.owner, tenant)
    results = {row["tenant"]: row for row in whole.rows("load_test_results")}
    assert (results["chatty"]["verdict"], results["chatty"]["alone_ms"]) == ("missed", "100")
    assert "Limit bulk to" in whole.report
    assert ("Load test failed", "pool") in whole.gaps
    assert [(row["tenant"], row["verdict"]) for row in own.rows("load_test_results")] == [("alpha", "met")]
    assert "chatty" not in own.text


def test_a_signature_without_a_measurement_is_a_gap(cast):
    sign_statement(actor=cast.security, kind="load_test", server=cast.server, note="Done elsewhere.")
    assert ("Load test stated but not measured", "pool") in build(cast.auditor).gaps
