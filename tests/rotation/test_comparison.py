import pytest

from notices.models import Notice
from rotation import actions, attention, comparison
from rotation.actions import findings
from rotation.models import Comparison, Finding
from rotation.queries.findings import open_findings
from tenants.models import Salt, Server
from tenants.rollout.actions import raise_divergence

pytestmark = pytest.mark.slow

MOUNT = {"mount_point": "saltern"}


@pytest.fixture(autouse=True)
def emptied_vault(rig):
    for folder in ("salts", "servers"):
        for name in comparison.vault().names(folder):
            rig.kv.delete_metadata_and_all_versions(f"{folder}/{name}", **MOUNT)


def write(rig, path):
    rig.kv.create_or_update_secret(path, {"salt": "put here by a test"}, **MOUNT)


def found():
    comparison.compare()
    return {finding.path: finding.kind for finding in open_findings()}


def test_rotations_at_any_stage_and_probe_salts_are_no_findings(rig):
    alpha = rig.tenant()
    write(rig, "salts/probes/of-a-check")
    actions.rotate(alpha, **rig.signed)
    assert found() == {}
    actions.rotate(alpha, emergency=True, **rig.signed)
    assert found() == {}
    rig.settle()
    assert found() == {}


def test_missing_overwritten_and_left_over_salts_are_reported_once_and_remedied(rig):
    paths = [rig.tenant(slug).salt.path for slug in ("alpha", "bravo", "charlie", "delta")]
    rig.kv.delete_metadata_and_all_versions(paths[0], **MOUNT)
    rig.kv.delete_latest_version_of_secret(paths[1], **MOUNT)
    write(rig, paths[2])
    write(rig, "salts/stray")
    expected = {paths[0]: "missing", paths[1]: "missing", paths[2]: "overwritten", "salts/stray": "left_over"}
    assert found() == found() == expected
    assert Notice.objects.filter(topic="rotation.vault").count() == 1
    assert [item.kind for item in attention.waiting_for(rig.cast.security)] == ["Vault"]

    findings.remedy(Finding.objects.all(), **rig.signed)
    rig.settle()
    assert found() == {}
    rig.assert_at_rest()
    assert not comparison.vault().holds("salts/stray")
    assert paths[3] in rig.readable()


def test_a_salt_that_was_deleted_and_written_again_counts_as_overwritten(rig):
    rig.clock.skip(hours=-1)
    path = rig.tenant().salt.path
    rig.kv.delete_metadata_and_all_versions(path, **MOUNT)
    write(rig, path)
    assert found() == {path: "overwritten"}


def test_a_write_that_lands_after_its_rotation_was_given_up_is_destroyed_unasked(rig):
    alpha = rig.tenant()
    late = actions.rotate(alpha, **rig.signed)
    actions.rotate(alpha, emergency=True, **rig.signed)
    rig.settle()
    write(rig, late.path)
    assert found() == {}
    assert Finding.objects.get().resolution == "Destroyed in Vault."
    rig.assert_at_rest()


def test_a_salt_replaced_during_the_comparison_is_not_called_missing(rig):
    old = rig.tenant().salt.path
    Salt.objects.update(path="salts/newer")
    findings.report({old: Finding.Kind.MISSING}, actor=comparison.ACTOR)
    assert not Finding.objects.exists()


def test_an_unnamed_api_key_goes_only_after_an_hour_and_with_every_gateway_current(rig):
    rig.tenant()
    for name in ("current", "previous", "late", "unused"):
        write(rig, f"servers/{name}")
    Server.objects.update(api_key_path="servers/current")
    rig.cast.add_server("other")
    Server.objects.filter(name="other").update(previous_api_key_path="servers/previous")
    rig.confirm()
    assert set(found()) == {"servers/late", "servers/unused"}

    Server.objects.filter(name="other").update(api_key_path="servers/late")
    rig.clock.skip(minutes=61)
    rig.cast.report("one")
    assert set(found()) == {"servers/unused"}
    rig.confirm()
    assert found() == {}
    held = [name for name in comparison.vault().names("servers") if comparison.vault().holds(f"servers/{name}")]
    assert held == ["current", "late", "previous"]


def test_a_sealed_vault_or_a_restore_fails_the_comparison_and_accuses_no_salt(rig):
    rig.tenant()
    write(rig, "salts/made-after-the-backup")
    rig.server.seal()
    comparison.compare_if_due()
    assert "sealed" in Comparison.latest().error
    rig.server.unseal()
    raise_divergence(10_000, "f" * 64, actor=comparison.ACTOR)
    findings.request_comparison(actor=rig.cast.operator)
    comparison.compare_if_due()
    assert "restored" in Comparison.latest().error
    assert not Finding.objects.exists()
