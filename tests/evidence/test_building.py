import hashlib
import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from audit import chain, signing
from audit.models import ChangeRecord
from evidence import builder, offline, storage, tasks
from evidence.actions.packs import remove_pack
from evidence.actions.statements import sign_statement
from evidence.models import Pack, Part
from evidence.pack import archive, state
from notices.actions import add_webhook
from tenants.actions.keys import issue_key, revoke_key
from tenants.models import ApiToken
from tenants.rollout.models import ConfigEntry
from tenants.rollout.tasks import compact_config
from tenants.terms import TERMS
from tests.audit.tampering import write
from tests.evidence.packs import Opened, ask, build, passed

pytestmark = pytest.mark.usefixtures("worker")


def attempt(pack):
    Pack.objects.update(due_at=timezone.now())
    tasks.build_packs()
    pack.refresh_from_db()
    return pack.status


def test_a_pack_asked_for_over_rest_comes_in_parts_and_verifies_with_vaults_key(cast, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "PART_BYTES", 4000)
    passed(cast.server, cast.tenant())
    sign_statement(actor=cast.security, kind="licence", note="Read them.")
    api, today = cast.api(cast.auditor), timezone.localdate()
    asked = api.post("/api/v1/evidence-packs/", {"since": "2020-01-01", "until": today}).json()
    url = f"/api/v1/evidence-packs/{asked['id']}/"
    assert api.get(f"{url}download/").status_code == 409

    tasks.build_packs()
    shown, pack = api.get(url).json(), Opened(b"".join(api.get(f"{url}download/")))
    assert Part.objects.count() > 1
    assert shown["sha256"] == hashlib.sha256(pack.content).hexdigest()
    (tmp_path / "pack.zip").write_bytes(pack.content)
    (tmp_path / "key.pem").write_text(signing.public_keys()[0].pem)
    outcome = offline.verify(tmp_path / "pack.zip", [offline.read_key(tmp_path / "key.pem")])
    assert (outcome.problems, outcome.key_fingerprint) == ([], shown["key_fingerprint"])

    assert [row["models"] for row in pack.rows("register")] == ['["chat@pool"]']
    assert pack.rows("isolation_decisions")[0]["confirmed_by"] == "security@saltern.test"
    assert [row["capacity"] for row in pack.rows("approvals")] == ["owner", "security"]
    assert pack.rows("statements")[0]["note"] == "Read them."
    assert {row["vllm_version"] for row in pack.rows("check_results")} == {"0.32.0"}
    assert "not a certification" in pack.report
    assert shown["gaps"] == len(pack.rows("gaps"))
    digest = chain.ORIGIN
    for row in pack.rows("changes"):
        assert (row["previous_digest"], row["digest"]) == (digest, digest := chain.link(digest, row["text"]))
    assert digest == ChangeRecord.objects.get(action="pack.requested").digest


@pytest.mark.slow
def test_a_pack_holds_no_key_digest_or_webhook_address(cast, vault_as):
    tenant = cast.tenant()
    key, secret = issue_key(tenant, actor=cast.owner, name="batch")
    cast.api(cast.owner)
    vault_as("web")
    _, hook_secret = add_webhook(actor=cast.operator, name="chat", address="http://127.0.0.1:9/private-path")
    vault_as("worker")
    secrets = [secret, key.digest, cast.gateway[0].digest, ApiToken.objects.get().digest, hook_secret, "private-path"]
    for pack in (build(cast.auditor), build(cast.owner, tenant)):
        assert str(key.pk) in pack.rows("config_entries")[-1]["settings"]
        assert [secret for secret in secrets if secret in pack.text] == []


def test_typed_text_stays_text_in_spreadsheets_and_in_the_report(cast):
    cast.tenant(name="=1+1", isolation_reason="<script>alert(1)</script>")
    pack = build(cast.auditor)
    assert pack.rows("register")[0]["name"] == "'=1+1"
    assert "&lt;script&gt;" in pack.report
    assert not [tag for tag in ("<script", "<link", "<img", "url(") if tag in pack.report]


def test_the_period_runs_from_midnight_to_midnight_in_the_portals_zone(cast, settings, monkeypatch):
    settings.TIME_ZONE = "Pacific/Auckland"
    midnight = timezone.localtime().replace(year=2024, month=7, day=1, hour=0, minute=0, second=0, microsecond=0)
    for seconds in (-1, 0, 86_399, 86_400):
        with monkeypatch.context() as patch:
            patch.setattr(timezone, "now", lambda seconds=seconds: midnight + timedelta(seconds=seconds))
            write(reason=f"at {seconds}")
    rows = build(cast.auditor, since=midnight.date(), until=midnight.date()).rows("changes")
    assert [row["reason"] for row in rows] == ["at 0", "at 86399"]
    assert rows[0]["previous_digest"] == ChangeRecord.objects.get(reason="at -1").digest


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_a_change_committed_during_the_build_is_in_no_file(cast, monkeypatch):
    cast.request("early")
    write_file = archive.write_file

    def commit():
        cast.request("latecomer")
        connection.close()

    def interrupted(zipped, name, pieces):
        if name == "data/gaps.csv":
            writer = threading.Thread(target=commit)
            writer.start()
            writer.join()
        return write_file(zipped, name, pieces)

    monkeypatch.setattr(archive, "write_file", interrupted)
    pack = build(cast.auditor)
    assert ChangeRecord.objects.filter(tenant="latecomer").exists()
    assert ("early" in pack.text, "latecomer" in pack.text) == (True, False)


def test_a_sealed_vault_is_shown_as_the_cause_and_never_makes_a_pack_fail(cast, sealable_vault):
    pack = ask(cast.auditor)
    sealable_vault.seal()
    assert {attempt(pack) for _ in range(builder.BACKOFF.max_attempts + 1)} == {"queued"}
    assert "Vault is sealed" in cast.browser(cast.auditor).get(pack.get_absolute_url()).text
    sealable_vault.unseal()
    assert (attempt(pack), pack.error) == ("ready", "")


def test_a_pack_left_by_a_dead_worker_is_built_again_but_not_for_ever(cast):
    pack = ask(cast.auditor)
    Pack.objects.update(status="building", attempts=1)
    Part.objects.create(pack=pack, number=0, content=b"half")
    assert attempt(pack) == "ready"
    assert Opened(b"".join(storage.download(pack))).manifest["id"] == str(pack.pk)
    Pack.objects.update(status="building", attempts=builder.BACKOFF.max_attempts)
    assert attempt(pack) == "failed"


def test_a_pack_cancelled_while_it_is_built_does_not_come_back(cast, monkeypatch):
    pack, store = ask(cast.auditor), storage.store
    monkeypatch.setattr(storage, "store", lambda *a: remove_pack(pack, actor=cast.auditor, reason="No") or store(*a))
    assert attempt(pack) == "removed"
    tasks.remind_and_expire()
    assert not Part.objects.exists()


def test_a_pack_is_gone_after_its_retention(cast):
    build(cast.auditor)
    tasks.remind_and_expire()
    assert Part.objects.exists()
    Pack.objects.update(kept_until=timezone.now())
    assert cast.api(cast.auditor).get(f"/api/v1/evidence-packs/{Pack.objects.get().pk}/download/").status_code == 409
    tasks.remind_and_expire()
    assert (Pack.objects.get().status, Part.objects.count()) == ("removed", 0)


def test_bad_requests_are_refused_by_name(cast):
    cast.request("alpha")
    cast.request("theirs", owner=cast.outsider.email)
    api, today = cast.api(cast.owner), timezone.localdate()

    def answer(**fields):
        reply = api.post("/api/v1/evidence-packs/", {"since": today, "until": today, "tenant": "alpha"} | fields)
        return reply.status_code, reply.json()

    assert "future" in answer(until="9999-12-31")[1]["until"][0]
    assert list(answer(since="0001-01-01")[1]) == list(answer(until="2020-01-01")[1]) == ["since"]
    assert answer(tenant="theirs") == answer(tenant="nonesuch")
    assert answer(tenant=None)[0] == 403
    assert [answer()[0] for _ in range(4)] == [202, 202, 202, 409]


def test_a_pack_is_closed_to_someone_who_has_lost_the_role_or_the_tenant(cast):
    tenant = cast.request()
    packs = {cast.auditor: ask(cast.auditor), cast.owner: ask(cast.owner, tenant)}
    cast.auditor.granted_roles, tenant.owner = [], cast.outsider
    cast.auditor.save()
    tenant.save()
    for person, pack in packs.items():
        assert cast.api(person).get(f"/api/v1/evidence-packs/{pack.pk}/download/").status_code == 404


@pytest.mark.slow
def test_compaction_keeps_to_its_retention_and_changes_no_pack(cast, settings, monkeypatch):
    alpha, bravo = cast.tenant(), cast.tenant("bravo", owner=cast.outsider.email)
    for tenant in (alpha, bravo):
        revoke_key(issue_key(tenant, actor=tenant.owner, name="key")[0], actor=tenant.owner, reason="Done")

    def config_in_packs():
        return [build(*asked).rows("config_entries") for asked in ([cast.auditor], [cast.owner, alpha])]

    before, superseded = config_in_packs(), ConfigEntry.objects.exclude(until=None)
    compact_config()
    assert superseded.count() > 4
    settings.CONFIG_RETENTION_DAYS = 0
    monkeypatch.setattr("tenants.rollout.archive.BLOCK", 3)
    compact_config()
    assert not superseded.exists()
    assert config_in_packs() == before
    assert {row["tenant"] or row["name"] for row in before[1]} == {"alpha"}


def test_no_term_is_left_out_of_the_pack():
    in_other_columns = {"members", "isolation_reason"}
    assert TERMS.keys() - {*state.register.columns, *state.isolation_decisions.columns} == in_other_columns
