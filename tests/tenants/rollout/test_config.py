import msgspec
import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway import contract
from tenants.actions import keys, lifecycle
from tenants.actions.requests import change_tenant
from tenants.rollout.models import Divergence
from tenants.rollout.queries import config_at, newest_version
from tests.cast import SETUP

WHY = {"actor": SETUP, "reason": "For a test"}
CHANGES = {
    "issue": lambda tenant: keys.issue_key(tenant, actor=SETUP, name="key"),
    "revoke": lambda tenant: keys.revoke_all_keys(tenant, **WHY),
    "suspend": lambda tenant: lifecycle.suspend_tenant(tenant, **WHY),
    "resume": lambda tenant: lifecycle.resume_tenant(tenant, **WHY),
    "offboard": lambda tenant: lifecycle.offboard_tenant(tenant, **WHY),
}


@pytest.fixture
def fetch(cast):
    client = cast.api("gateway")

    def get(etag="", query="?changes=1"):
        return client.get(
            f"/api/v1/gateway/config/{query}", headers={"If-None-Match": etag, contract.REPLICA_HEADER: "one"}
        )

    return get


def test_a_version_is_the_record_that_changed_what_gateways_hold(cast):
    tenant = cast.tenant()
    lifecycle.suspend_tenant(tenant, **WHY)
    suspension = ChangeRecord.objects.first()
    change_tenant(tenant, funder="Another grant", **WHY)
    assert ChangeRecord.objects.first() != suspension
    assert newest_version() == contract.Version(suspension.number, suspension.digest)


def test_a_replica_gets_nothing_the_changes_or_the_whole_as_it_asks(cast, fetch):
    _, bravo, charlie = (cast.tenant(slug) for slug in ("alpha", "bravo", "charlie"))
    etag = fetch()["ETag"]
    assert fetch(etag).status_code == fetch(f"W/{etag}").status_code == 304
    lifecycle.suspend_tenant(bravo, **WHY)
    lifecycle.offboard_tenant(charlie, **WHY)
    changes = msgspec.json.decode(fetch(etag).content, type=contract.Config)
    assert ([tenant.slug for tenant in changes.tenants], changes.removed_tenants) == (["bravo"], ["charlie"])
    assert (changes.since.etag, changes.servers) == (etag, [])
    for whole in (fetch(etag, query=""), fetch("not an ETag")):
        assert msgspec.json.decode(whole.content, type=contract.Config) == cast.config()


def test_an_unchanged_poll_makes_the_same_few_queries_however_many_tenants_there_are(cast, fetch):
    def queries():
        etag = fetch()["ETag"]
        with CaptureQueriesContext(connection) as made:
            assert fetch(etag).status_code == 304
        return len(made)

    cast.tenant()
    with_one = queries()
    for number in range(4):
        cast.tenant(f"team-{number}")
    assert queries() == with_one <= 6


def test_a_known_number_with_another_digest_is_a_lost_version(cast, fetch):
    cast.tenant()
    assert fetch(contract.Version(newest_version().number, "f" * 64).etag).status_code == 409
    assert (Divergence.objects.count(), fetch().status_code) == (1, 409)


def test_any_past_config_can_be_rebuilt_and_changes_lead_from_it_to_the_present(cast):
    tenants = [cast.tenant("alpha"), cast.tenant("bravo")]

    @settings(max_examples=12, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.tuples(st.sampled_from([0, 1]), st.sampled_from(sorted(CHANGES))), min_size=2, max_size=6))
    def check(steps):
        with transaction.atomic():
            past = [cast.config()]
            for index, change in steps:
                try:
                    CHANGES[change](tenants[index])
                except Conflict:
                    continue
                past.append(cast.config())
            for config in past:
                assert config_at(config.version) == config
                changes = config_at(newest_version(), since=config.version)
                held = {tenant.slug: tenant for tenant in config.tenants + changes.tenants}
                assert [held[slug] for slug in sorted(held.keys() - changes.removed_tenants)] == past[-1].tenants
            transaction.set_rollback(True)

    check()
