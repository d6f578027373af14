"""How a restore is noticed, what stops until it is reconciled, and who may end that."""

import msgspec
import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from audit import verification
from audit.errors import Conflict, Unavailable
from gateway import contract
from notices.models import Notice
from portal.recovery import journal
from portal.recovery.actions import reconcile
from portal.recovery.queries import current_plan
from portal.recovery.steps.tenants import narrowest
from tenants.actions import keys, people
from tenants.models import Server
from tenants.rollout.history import is_frozen
from tenants.rollout.models import Replica
from tenants.terms import LIMITS, Terms
from tests.cast import SETUP


@pytest.fixture
def key(cast):
    return keys.issue_key(cast.tenant(), actor=cast.owner, name="leaked")[0]


def revoke(key):
    keys.revoke_key(key, actor=SETUP, reason="It leaked")


def fetch(cast, held=None, replica="replica-1"):
    headers = {contract.REPLICA_HEADER: replica} | ({"If-None-Match": held.etag} if held else {})
    return cast.api("gateway").get("/api/v1/gateway/config/?changes=1", headers=headers)


def test_config_is_frozen_until_reconciled_and_then_replaces_the_lost_version(cast, losing, key):
    with losing() as lost:
        revoke(key)
    assert fetch(cast, lost.config.version).status_code == fetch(cast, replica="fresh").status_code == 409
    assert is_frozen()
    assert {delivery.person for delivery in Notice.objects.get(topic="restore.noticed").deliveries.all()} == {
        cast.security,
        cast.operator,
    }
    reconcile(actor=cast.security, reason="Restored")
    config = fetch(cast, lost.config.version).json()
    assert (config["replaces"]["digest"], config["since"]) == (lost.config.version.digest, None)
    assert config["tenants"][0]["keys"] == []
    journal.keep()
    assert not is_frozen()
    assert verification.verify().ok


def test_the_web_process_notices_a_restore_before_a_fresh_replica_gets_config(cast, worker, key, vault_as):
    with transaction.atomic():
        revoke(key)
        journal.keep()
        transaction.set_rollback(True)
    vault_as("web")
    assert current_plan() is None
    assert fetch(cast, replica="fresh").status_code == 409


def test_while_vault_is_sealed_a_fresh_replica_needs_another_to_vouch(cast, worker, key, sealable_vault):
    held = cast.config().version
    revoke(key)
    sealable_vault.seal()
    assert fetch(cast, replica="fresh").status_code == 503
    assert fetch(cast, held).json()["tenants"][0]["keys"] == []
    cast.report()
    assert fetch(cast, replica="fresh").status_code == 200


def test_nothing_is_reconciled_while_vault_is_sealed(cast, losing, key, sealable_vault):
    with losing():
        revoke(key)
    sealable_vault.seal()
    with pytest.raises(Unavailable, match="sealed"):
        reconcile(actor=cast.security, reason="Restored")


def test_reconciling_waits_for_a_replica_that_has_not_sent_its_config(cast, losing, key):
    with losing(["vault"]) as lost:
        revoke(key)
    fetch(cast, lost.config.version)
    with pytest.raises(Conflict, match="replica-1 has not yet sent"):
        reconcile(actor=cast.security, reason="Restored")


def test_someone_who_is_a_security_owner_only_in_the_backup_cannot_reconcile(cast, losing):
    with losing(["vault"]):
        people.grant_roles(cast.operator, actor=SETUP, roles=["security"], reason="Took over")
        people.grant_roles(cast.security, actor=SETUP, roles=[], reason="Moved on")
    with pytest.raises(PermissionDenied):
        reconcile(actor=cast.security, reason="Restored")


def test_the_page_reconciles_what_it_showed_and_signs_everyone_else_out(cast, losing, key):
    with losing():
        revoke(key)
    security, owner = cast.browser(cast.security), cast.browser(cast.owner)
    assert "leaked of alpha" in security.get("/gateways/restore/").text
    stale = security.post("/gateways/restore/reconcile/", {"reason": "Restored", "revision": "earlier"})
    assert (stale.status_code, is_frozen()) == (409, True)
    form = {"reason": "Restored", "revision": current_plan().revision}
    assert "What was done" in security.post("/gateways/restore/reconcile/", form, follow=True).text
    assert owner.get("/").status_code == 302
    assert security.post("/gateways/restore/reconcile/", form).status_code == 409


def test_a_replica_that_slept_through_it_costs_no_key_that_was_issued_since(cast, losing, key):
    cast.report("sleeper")
    with losing() as lost:
        keys.issue_key(key.tenant, actor=cast.owner, name="lost")
        earlier = cast.config()
        revoke(key)
    assert reconcile(actor=cast.security, reason="Restored").unheard == ["sleeper"]
    journal.keep()
    keys.issue_key(key.tenant, actor=cast.owner, name="since")
    cast.api(cast.owner)
    assert earlier.version != lost.config.version
    cast.report("sleeper", applied=earlier.version, held=earlier)
    assert is_frozen()
    assert current_plan().steps == []


def test_a_made_up_config_grants_nothing_and_moves_no_server(cast, worker, key):
    real = cast.config()
    (tenant,), (server,) = real.tenants, real.servers
    greedy = replace(
        tenant, models={"chat": "pool", "large": "pool"}, keys=[*tenant.keys, replace(tenant.keys[0], id="0" * 32)]
    )
    elsewhere = replace(server, urls=["http://127.0.0.1:10"], extra_fields=["priority"])
    made_up = contract.Config(contract.Version(999, "f" * 64), [greedy], [elsewhere])
    cast.report(applied=made_up.version, held=made_up)
    losses = reconcile(actor=cast.security, reason="Restored").losses
    assert cast.config() == real
    assert "other URLs" in losses[-1]["remedy"]
    assert Server.objects.get().urls == server.urls
    assert Replica.objects.get().diverged


def test_another_installations_config_is_dismissed_and_costs_nothing(cast, worker, key):
    real, foreign = cast.config(), contract.Config(contract.Version(999, "f" * 64))
    token, security = cast.api(cast.owner), cast.browser(cast.security)
    journal.keep()
    cast.report(applied=foreign.version, held=foreign)
    assert "Offboard" in [step.change for step in current_plan().steps]
    assert "This is a false alarm" in security.get("/gateways/restore/").text
    form = {"reason": "A staging gateway", "revision": current_plan().revision, "false_alarm": "on"}
    assert security.post("/gateways/restore/reconcile/", form | {"every_key": "on"}).status_code == 400
    assert "Dismissed as a false alarm" in security.post("/gateways/restore/reconcile/", form, follow=True).text
    assert cast.config() == real
    assert token.get("/api/v1/tenants/").status_code == 200
    assert fetch(cast, foreign.version).json()["replaces"]["digest"] == foreign.version.digest
    assert Notice.objects.filter(topic="restore.dismissed").exists()


def test_a_restore_that_vault_remembers_cannot_be_dismissed(cast, losing, key):
    with losing():
        revoke(key)
    assert "This is a false alarm" not in cast.browser(cast.security).get("/gateways/restore/").text
    body = {"reason": "Nothing happened", "false_alarm": True}
    assert cast.api(cast.security).post("/api/v1/restore/reconcile/", body, format="json").status_code == 409
    assert is_frozen()


LIMIT = st.none() | st.integers(1, 3)
TERMS = st.builds(
    lambda cache, **values: Terms(
        name="n", owner="o", sensitivity="internal", cache_scope=cache[0], group=cache[1], **values
    ),
    cache=st.sampled_from([("tenant", ""), ("key", ""), ("user", ""), ("group", "one"), ("group", "two")]),
    models=st.sets(st.sampled_from(["chat@a", "chat@b", "large@a"])).map(sorted).map(tuple),
    members=st.sets(st.sampled_from("xyz")).map(sorted).map(tuple),
    isolation=st.sampled_from(["shared", "dedicated"]),
    **dict.fromkeys(LIMITS, LIMIT),
)


@settings(max_examples=150)
@given(ours=TERMS, theirs=TERMS)
def test_reconciled_terms_allow_no_more_than_either_history(ours, theirs):
    kept = narrowest(ours, theirs)
    for terms in (ours, theirs):
        assert set(kept.models) <= set(terms.models)
        assert set(kept.members) <= set(terms.members)
        assert kept.group in {"", terms.group}
        assert all((getattr(kept, name) or 9) <= (getattr(terms, name) or 9) for name in LIMITS)
    assert (kept.cache_scope == "group") == bool(kept.group)


def frozen_reply(cast, held, replica="replica-1", **query):
    headers = {contract.REPLICA_HEADER: replica, "If-None-Match": held.etag}
    reply = cast.api("gateway").get("/api/v1/gateway/config/", {"unconfirmed_for": 600} | query, headers=headers)
    assert reply.status_code == 409
    return msgspec.json.decode(reply.content, type=contract.Frozen)


def test_a_made_up_version_stops_no_revocation_and_runs_no_config_out(cast, worker, key):
    held, made_up = cast.config().version, contract.Version(999, "f" * 64)
    journal.keep()
    assert not frozen_reply(cast, made_up, "liar").renews
    revoke(key)
    journal.keep()
    frozen = frozen_reply(cast, held)
    assert (frozen.renews, frozen.wants_held, [tenant.keys for tenant in frozen.ceiling.tenants]) == (True, False, [[]])
    assert frozen_reply(cast, held, narrowed_to=frozen.ceiling.version.etag).ceiling.tenants == []


def test_after_a_real_restore_revocations_reach_every_replica_and_no_config_is_renewed(cast, losing, key):
    older = cast.config().version
    with losing() as lost:
        keys.issue_key(key.tenant, actor=cast.owner, name="lost")
    revoke(key)
    for replica, held in (("replica-1", lost.config.version), ("behind", older)):
        frozen = frozen_reply(cast, held, replica)
        assert (frozen.renews, [tenant.keys for tenant in frozen.ceiling.tenants]) == (False, [[]])
