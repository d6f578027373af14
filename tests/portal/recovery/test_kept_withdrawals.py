"""Whatever was taken away after the backup is still gone once the restore is reconciled."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from audit.actions import audited_transaction, record
from audit.models import ChangeRecord
from gateway import contract
from gateway.contract import ROUTES
from notices.actions import remove_webhook
from notices.models import Notice, Webhook
from portal.recovery import journal
from portal.recovery.actions import reconcile
from portal.recovery.queries import closed_by_restore, current_plan
from portal.recovery.tasks import watch_history
from tenants.actions import keys, lifecycle, people, policy, servers, tokens
from tenants.actions.requests import change_tenant
from tenants.models import ApiToken, Person, Salt, Server, Tenant
from tenants.queries.approvals import open_request
from tenants.rollout.actions import issue_gateway_credential, revoke_gateway_credential
from tenants.rollout.publishing import publish, publish_probes
from tests.audit.tampering import write
from tests.cast import SETUP

pytestmark = pytest.mark.slow

BY_SETUP = {"actor": SETUP, "reason": "After the backup"}


def reconciled(cast, **options):
    reconcile(actor=cast.security, reason="Last night's backup", **options)
    return {tenant.slug: tenant for tenant in cast.config().tenants}


def issue(tenant, name="key"):
    return keys.issue_key(tenant, actor=tenant.owner, name=name)[0]


@audited_transaction
def switch_salt(tenant):
    Salt.objects.filter(pk=tenant.salt_id).update(path="salts/later")
    publish(record(SETUP, "rotation.published", tenant), tenants=[tenant])


@audited_transaction
def put_probe(subject, slug, entry):
    publish_probes(record(SETUP, "check.probes_issued", subject), {slug: entry})


def test_revoked_keys_stay_revoked_and_replaced_ones_keep_their_deadline(cast, losing_to_one):
    tenant = cast.tenant()
    kept, revoked, replaced = (issue(tenant, name) for name in ("kept", "revoked", "replaced"))
    with losing_to_one():
        keys.revoke_key(revoked, **BY_SETUP)
        keys.replace_key(replaced, grace=timedelta(hours=1), **BY_SETUP)
    assert "stop working: 1." in current_plan().losses[0].remedy
    alpha = reconciled(cast)["alpha"]
    assert {key.id: key.expires_at for key in alpha.keys} == {
        str(kept.pk): None,
        str(replaced.pk): replaced.expires_at.timestamp(),
    }
    assert alpha.salt.path == f"salts/{tenant.salt_id}"
    assert "revoked of alpha: Revoke" in Notice.objects.get(topic="restore.tenant_affected").body


def test_suspended_and_offboarded_tenants_stay_so(cast, losing_to_one):
    suspended, offboarded, resumed = (cast.tenant(slug) for slug in ("alpha", "bravo", "charlie"))
    issue(offboarded)
    with losing_to_one():
        lifecycle.suspend_tenant(suspended, **BY_SETUP)
        lifecycle.offboard_tenant(offboarded, **BY_SETUP)
        lifecycle.suspend_tenant(resumed, **BY_SETUP)
        lifecycle.resume_tenant(resumed, **BY_SETUP)
    assert {slug: tenant.state for slug, tenant in reconciled(cast).items()} == {
        "alpha": "suspended",
        "charlie": "serving",
    }
    assert Tenant.objects.get(slug="bravo").status == "offboarded"


def test_narrowings_are_kept_and_widenings_are_left_to_be_asked_for_again(cast, losing_to_one):
    tenant = cast.tenant(models=["chat", "large"], rpm=100, tpm=100)
    with losing_to_one():
        change_tenant(tenant, models=["chat"], rpm=10, tpm=1000, budget=5, cache_scope="key", **BY_SETUP)
        cast.sign(tenant)
    assert [loss.remedy for loss in current_plan().losses] == [
        "Changed after the backup, and must be requested again: tpm."
    ]
    alpha = reconciled(cast)["alpha"]
    assert (list(alpha.models), alpha.scope) == (["chat"], "key")
    assert (alpha.limits.rpm, alpha.limits.tpm, alpha.limits.budget) == (10, 100, 5)


def test_a_tenant_that_left_its_group_stays_out_and_every_side_gets_a_new_salt(cast, losing_to_one):
    policy.create_group(actor=SETUP, name="lab")
    *_, leaver = [cast.tenant(slug, group="lab") for slug in ("alpha", "bravo", "charlie")]
    with losing_to_one():
        change_tenant(leaver, cache_scope="tenant", **BY_SETUP)
    config = reconciled(cast)
    assert [(tenant.scope, tenant.salt.path) for tenant in config.values()] == [("group", None)] * 2 + [
        ("tenant", None)
    ]
    alpha, bravo, charlie = Tenant.objects.values_list("salt", flat=True)
    assert alpha == bravo != charlie


def test_a_replaced_salt_is_never_sent_out_again(cast, losing_to_one):
    rotated, untouched = cast.tenant("alpha"), cast.tenant("bravo")
    with losing_to_one():
        switch_salt(rotated)
    config = reconciled(cast)
    assert (config["alpha"].salt.path, config["alpha"].salt.fallback_path) == (None, None)
    assert config["bravo"].salt.path == f"salts/{untouched.salt_id}"
    assert Salt.objects.get(pk=rotated.salt_id).retired_at


def test_closed_routes_and_retired_servers_stay_so(cast, losing_to_one):
    spare, model = cast.add_server("spare"), cast.server.served_models.get(name="chat")
    # A gateway's config shows only the withdrawal of routes that were open, which the audio routes are not.
    servers.change_server(cast.server, routes=list(ROUTES), media_hosts=["images.saltern.test"], **BY_SETUP)
    with losing_to_one() as lost:
        servers.clear_routes(model, routes=["chat", "rerank"], **BY_SETUP)
        servers.change_server(cast.server, routes=["chat", "completions"], media_hosts=[], **BY_SETUP)
        servers.retire_server(spare, **BY_SETUP)
    reconciled(cast)
    assert cast.config().servers == lost.config.servers
    assert Server.objects.get(name="pool").routes == ["chat", "completions"]
    assert "completions" in closed_by_restore(model)


def test_tenants_and_servers_that_the_backup_lacks_are_listed_and_not_made_up(cast, losing_to_one):
    pending = cast.request("alpha")
    with losing_to_one():
        cast.sign(pending)
        cast.tenant("bravo")
        servers.change_server(cast.add_server("later"), routes=["chat"], **BY_SETUP)
    remedies = {loss.subject: loss.remedy for loss in current_plan().losses}
    assert "signed again" in remedies["alpha"]
    assert "Request it again" in remedies["bravo"]
    assert "register it again" in remedies["later"]
    assert reconciled(cast) == {}


def test_a_former_owner_does_not_get_the_tenant_back_and_a_raised_sensitivity_is_reviewed(cast, losing):
    tenant = cast.tenant(members=[cast.member.email])
    with losing(["vault"]):
        change_tenant(tenant, owner=cast.outsider.email, members=[], sensitivity="confidential", **BY_SETUP)
        cast.sign(tenant)
    reconciled(cast)
    tenant.refresh_from_db()
    assert (tenant.owner, tenant.sensitivity, tenant.memberships.count()) == (cast.outsider, "confidential", 0)
    waiting = open_request(tenant)
    assert waiting.review
    assert (waiting.approver, waiting.terms.owner, waiting.terms.members) == (cast.outsider, cast.outsider.email, ())


@pytest.mark.parametrize("loss", ["transfer", "deactivation"])
def test_a_key_that_a_former_owner_issues_in_the_restored_portal_is_revoked(cast, losing, monkeypatch, loss):
    tenant, other = cast.tenant(), cast.tenant("bravo", owner=cast.outsider.email)
    earlier = issue(tenant)
    monkeypatch.setattr("tests.portal.recovery.conftest.watch_history", lambda: None)  # The worker is slow to start.
    with losing(["vault"]):
        if loss == "transfer":
            change_tenant(tenant, owner=cast.outsider.email, **BY_SETUP)
            cast.sign(tenant)
        else:
            people.deactivate(cast.owner, **BY_SETUP)
    issue(Tenant.objects.get(slug="alpha"))
    rightful = issue(other)
    assert {key.id for each in reconciled(cast).values() for key in each.keys} == {str(earlier.pk), str(rightful.pk)}


def test_tokens_people_and_webhooks_are_withdrawn_again_before_anyone_reconciles(cast, losing):
    leaked, leaver, kept = cast.api(cast.owner), cast.api(cast.operator), cast.api(cast.auditor)
    credential, _ = issue_gateway_credential(actor=SETUP, name="old")
    webhook, session = Webhook.objects.create(name="old channel"), cast.browser(cast.member)
    with losing(["vault"]):
        tokens.revoke_token(ApiToken.objects.get(owner=cast.owner), **BY_SETUP)
        people.deactivate(cast.operator, **BY_SETUP)
        people.grant_roles(cast.auditor, roles=[], **BY_SETUP)
        revoke_gateway_credential(credential, **BY_SETUP)
        remove_webhook(webhook, **BY_SETUP)
    assert [client.get("/api/v1/restore/").status_code for client in (leaked, leaver, kept)] == [401, 401, 403]
    for row in (credential, webhook):
        row.refresh_from_db()
    assert credential.revoked_at
    assert webhook.removed_at
    assert session.get("/").status_code == 302
    assert not Person.objects.get(pk=cast.operator.pk).is_active


def test_without_vaults_journal_every_token_from_the_backup_is_revoked(cast, losing):
    key, token = issue(cast.tenant()), cast.api(cast.owner)
    idle, _ = issue_gateway_credential(actor=SETUP, name="idle")
    with losing(["gateway"]):
        keys.revoke_key(key, **BY_SETUP)
    assert "every API token" in current_plan().warnings[0]
    reconciled(cast)
    idle.refresh_from_db()
    assert token.get("/api/v1/tenants/").status_code == 401
    assert idle.revoked_at
    assert cast.api("gateway").get("/api/v1/gateway/config/").status_code == 200


@pytest.mark.parametrize("page_is_missing", [False, True])
def test_a_long_loss_is_read_page_by_page_and_a_gap_costs_every_key(
    cast, losing, monkeypatch, vault_server, page_is_missing
):
    monkeypatch.setattr(journal, "PAGE", 5)
    tenant = cast.tenant()
    kept, revoked = issue(tenant), issue(tenant)
    with losing(["vault"]):
        keys.revoke_key(revoked, **BY_SETUP)
        last = write(17).number
        journal.keep()
        if page_is_missing:
            path = f"marks/journal/{last // 5 * 5 - 5}"
            vault_server.root.secrets.kv.v2.delete_metadata_and_all_versions(path, mount_point="saltern")
    alpha = reconciled(cast)["alpha"]
    assert [key.id for key in alpha.keys] == ([] if page_is_missing else [str(kept.pk)])
    assert (alpha.salt.path is None) == page_is_missing


def test_restoring_the_same_backup_again_revives_nothing_either(cast, losing):
    key = issue(cast.tenant())
    with losing(["vault"]):
        with losing(["vault"]):
            keys.revoke_key(key, **BY_SETUP)
        reconciled(cast)
    assert reconciled(cast)["alpha"].keys == []


def test_a_later_backup_restored_after_an_earlier_one_revives_no_token(cast, losing):
    cast.tenant()
    tomorrow, earlier_backup = timezone.now() + timedelta(days=1), ChangeRecord.objects.first().number
    with transaction.atomic():
        with losing(["vault"]):
            token, _ = tokens.issue_token(cast.owner, actor=cast.owner, name="leaked", expires_at=tomorrow)
            since = ChangeRecord.objects.filter(number__gt=earlier_backup).order_by("number")
            later_backup = [*since, ApiToken.objects.get(pk=token.pk)]
            tokens.revoke_token(token, **BY_SETUP)
        reconciled(cast)
        journal.keep()
        transaction.set_rollback(True)
    for row in later_backup:
        row.save(force_insert=True)
    watch_history()
    reconciled(cast)
    assert ApiToken.objects.get(pk=token.pk).revoked_at


def test_a_check_that_the_backup_holds_is_withdrawn_and_no_owner_hears_of_it(cast, losing_to_one):
    tenant, slug = cast.tenant(), f"{contract.PROBE_PREFIX}a"
    probe, _ = keys.issue_key(tenant, actor=SETUP, name="isolation check", probe=True)
    put_probe(tenant, slug, replace(cast.config().tenants[0], slug=slug, keys=[]))
    with losing_to_one():
        keys.revoke_key(probe, **BY_SETUP)
        put_probe(tenant, slug, None)
    assert [step for step in current_plan().steps if step.tenant] == []
    assert {slug: entry.keys for slug, entry in reconciled(cast).items()} == {"alpha": []}
    assert not Notice.objects.filter(topic="restore.tenant_affected").exists()


def test_a_security_owner_can_choose_to_trust_nothing_from_the_backup(cast, losing):
    tenant, token = cast.tenant(), cast.api(cast.owner)
    issue(tenant)
    with losing():
        change_tenant(tenant, rpm=1, **BY_SETUP)
    since = keys.issue_key(tenant, actor=cast.owner, name="new", expires_at=timezone.now() + timedelta(days=1))[0]
    alpha = reconciled(cast, every_key=True, every_token=True)["alpha"]
    assert ([key.id for key in alpha.keys], alpha.salt.path) == ([str(since.pk)], None)
    assert token.get("/api/v1/tenants/").status_code == 401
