import base64
import io
import textwrap

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from django.core.management import call_command

from audit import chain, verification
from audit.checkpoints import sign_if_due
from audit.models import ChangeRecord, Checkpoint
from audit.signing import sign
from audit.tasks import sign_and_verify_chain
from gateway.vault import VaultRefusedError
from portal.recovery import journal
from tests.audit.tampering import alter, remove, rewrite_from, write


@pytest.fixture
def auditor(cast, worker, settings):
    """Record 1 is the auditor's token. Checkpoints stand at records 4 and 8, and Vault's mark at record 10."""
    settings.CHECKPOINT_SECONDS = 0
    client = cast.api(cast.auditor)
    for count in (3, 4):
        write(count)
        sign_if_due()
    write(2)
    journal.keep()
    return client


def verdict(client):
    return client.get("/api/v1/changes/verify/").json()


def test_a_checkpoint_verifies_with_the_public_key_alone(auditor, vault_as):
    vault_as("web")
    line = auditor.get("/api/v1/checkpoints/").json()["results"][0]["line"]
    pem = auditor.get("/api/v1/changes/public-key/").json()["pem"]
    statement, _, signature = line.rpartition(" ")
    load_pem_public_key(pem.encode()).verify(base64.b64decode(signature), statement.encode())
    assert statement.split()[1:3] == ["8", ChangeRecord.objects.get(number=8).digest]
    assert call_command("public_key", stdout=io.StringIO()).startswith(pem)
    found = verdict(auditor)
    assert (found["ok"], found["records"], found["warning"]) == (True, 10, "")


def test_the_web_process_cannot_sign(vault_as):
    vault_as("web")
    with pytest.raises(VaultRefusedError):
        sign(b"anything")


def test_a_checkpoint_is_signed_only_when_the_head_has_moved_and_the_pause_is_over(auditor, settings):
    sign_if_due()
    sign_if_due()
    settings.CHECKPOINT_SECONDS = 3600
    write()
    sign_if_due()
    assert [checkpoint.number for checkpoint in Checkpoint.objects.all()] == [10, 8, 4]


@pytest.mark.parametrize("checkpoints_too", [False, True])
def test_a_cut_off_tail_is_named(auditor, checkpoints_too):
    remove(ChangeRecord.objects.filter(number__gt=6))
    if checkpoints_too:
        remove(Checkpoint.objects.all())
    found = verdict(auditor)
    assert (found["ok"], found["first_bad"]) == (False, 7)
    assert found["problem"] == "Record 7 is missing: the mark in Vault shows that there were 10."


@pytest.mark.parametrize(
    ("forged", "checkpoints_too", "first_bad"), [(1, False, 1), (6, False, 5), (9, False, 9), (6, True, 1)]
)
def test_a_rewritten_chain_is_named_from_the_last_anchor_that_holds(auditor, forged, checkpoints_too, first_bad):
    rewrite_from(forged)
    if checkpoints_too:
        remove(Checkpoint.objects.all())
    assert chain.verify_chain().ok
    assert verdict(auditor)["first_bad"] == first_bad


def test_a_rewritten_chain_gets_neither_a_signature_nor_a_new_mark(auditor):
    rewrite_from(9)
    sign_if_due()
    journal.keep()
    assert Checkpoint.objects.first().number == 8
    assert verdict(auditor)["first_bad"] == 9


def test_a_forged_checkpoint_does_not_vouch_for_a_rewritten_chain(auditor):
    genuine = Checkpoint.objects.first()
    rewrite_from(2)
    remove(Checkpoint.objects.all())
    digest = ChangeRecord.objects.get(number=8).digest
    Checkpoint.objects.create(number=8, digest=digest, at=genuine.at, line=genuine.line.replace(genuine.digest, digest))
    found = verdict(auditor)
    assert found["first_bad"] == 1
    assert "did not sign" in found["warning"]


def test_a_kept_checkpoint_shows_a_rewrite_even_when_vaults_mark_was_replaced(auditor, cast, vault_server):
    mail = "Dear auditor,\n" + textwrap.fill(Checkpoint.objects.first().line, 100)

    def hand_in(text):
        return auditor.post("/api/v1/changes/verify/", {"checkpoint": text})

    assert hand_in(mail).json()["ok"]
    rewrite_from(2)
    remove(Checkpoint.objects.all())
    vault_server.root.secrets.kv.v2.delete_metadata_and_all_versions("marks/head", mount_point="saltern")
    journal.keep()
    assert verdict(auditor)["ok"]
    assert "does not match your checkpoint" in hand_in(mail).json()["problem"]
    assert "The chain is broken" in cast.browser(cast.auditor).post("/changes/verify/", {"checkpoint": mail}).text
    assert "did not sign" in hand_in(mail.replace(" 8 ", " 9 ")).json()["checkpoint"][0]


def test_verification_says_what_it_could_not_check_while_vault_is_sealed(auditor, sealable_vault):
    sealable_vault.seal()
    assert "could not be ruled out. Vault is sealed" in verdict(auditor)["warning"]


def test_the_changes_page_reads_only_the_records_since_the_last_full_check(auditor, cast, monkeypatch):
    sign_and_verify_chain()
    write(2)
    read = []
    monkeypatch.setattr(chain, "_problem", lambda change, *_: read.append(change.number))
    assert "The chain is intact.</strong> 12 records" in cast.browser(cast.auditor).get("/changes/state/").text
    assert read == [11, 12]


def test_the_chains_state_shows_a_cut_at_once_and_an_old_alteration_after_the_next_full_check(auditor, settings):
    sign_and_verify_chain()
    remove(ChangeRecord.objects.filter(number=10))
    assert verification.state().verdict.first_bad == 10
    alter(2, reason="forged")
    settings.CHAIN_CHECK_SECONDS = 0
    sign_and_verify_chain()
    assert verification.state().verdict.first_bad == 2


def test_a_long_unread_stretch_is_left_to_the_worker(auditor, monkeypatch):
    monkeypatch.setattr(verification, "MAX_UNREAD", 5)
    assert "not been checked yet" in verification.state().verdict.warning
    sign_and_verify_chain()
    assert verification.state().verdict.records == 10
