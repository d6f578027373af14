from datetime import timedelta

import msgspec
import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway import contract
from gateway.policy.register import Register
from gateway.sync.changes import with_whole_tenants
from tenants.actions import keys, lifecycle
from tenants.actions.requests import change_tenant
from tenants.rollout import archive, entries
from tenants.rollout.models import ConfigEntry, Divergence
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


def after_changes_by_key(config):
    """The tenants of a gateway that held this config and has polled."""
    register = Register()
    register.apply(config)
    register.apply(with_whole_tenants(entries.changes(newest_version(), config.version, by_key=True), register))
    tenants = [register.tenants[slug] for slug in sorted(register.tenants)]
    return [replace(tenant, keys=sorted(tenant.keys, key=lambda key: key.id)) for tenant in tenants]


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_any_past_config_can_be_rebuilt_and_changes_lead_from_it_to_the_present(cast, monkeypatch):
    monkeypatch.setattr("django.conf.settings.CONFIG_RETENTION_DAYS", 0)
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
                if change == "revoke":
                    archive.compact()
            for config in past:
                assert config_at(config.version) == config
                changes = config_at(newest_version(), since=config.version)
                held = {tenant.slug: tenant for tenant in config.tenants + changes.tenants}
                assert [held[slug] for slug in sorted(held.keys() - changes.removed_tenants)] == past[-1].tenants
                assert after_changes_by_key(config) == past[-1].tenants
            transaction.set_rollback(True)

    check()


def test_a_change_stores_and_sends_the_same_however_many_keys_the_tenant_has(cast, fetch):
    def cost(slug, count):
        tenant = cast.tenant(slug)
        key, *_ = [CHANGES["issue"](tenant)[0] for _ in range(count)]
        held, rows = newest_version(), ConfigEntry.objects.count()
        with CaptureQueriesContext(connection) as queries:
            keys.revoke_key(key, **WHY)
            lifecycle.suspend_tenant(tenant, **WHY)
        sent = msgspec.json.decode(fetch(held.etag, "?changes=1&keys=1").content, type=contract.Config)
        assert sent.key_changes == {slug: contract.KeyChanges(removed=[str(key.pk)])}
        assert len(fetch(held.etag).json()["tenants"][0]["keys"]) == count - 1  # As an earlier gateway asks.
        return len(queries), ConfigEntry.objects.count() - rows, sent.tenants[0].keys

    assert cost("alpha", 1) == cost("bravo", 6)


def test_an_entry_of_the_last_release_gives_up_its_keys_at_the_next_change(cast):
    tenant = cast.tenant()
    revoked, kept = (CHANGES["issue"](tenant)[0] for _ in range(2))
    before = cast.config()
    ConfigEntry.objects.filter(kind="key").delete()
    ConfigEntry.objects.filter(name="alpha", until=None).update(body=msgspec.json.encode(before.tenants[0]).decode())
    assert cast.config() == before
    keys.revoke_key(revoked, **WHY)
    assert [key.id for key in cast.config().tenants[0].keys] == [str(kept.pk)]
    assert after_changes_by_key(before) == cast.config().tenants
    assert config_at(before.version) == before


def test_keys_whose_grace_has_ended_do_not_pile_up(cast):
    key, _ = CHANGES["issue"](cast.tenant())
    key, _ = keys.replace_key(key, grace=timedelta(days=1), **WHY)
    key.tenant.keys.exclude(pk=key.pk).update(expires_at=key.created_at)
    CHANGES["issue"](key.tenant)
    assert len(cast.config().tenants[0].keys) == 2
