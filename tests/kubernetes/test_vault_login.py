import os
import subprocess
from dataclasses import replace

import pytest

from gateway.vault import Vault, VaultAccess, VaultError
from portal.doctor import vault as doctor
from rotation.vault_policies import ROLES
from tests.kubernetes.release import MODELS, NAME, NAMESPACE


@pytest.fixture
def access(cluster, release, tmp_path):
    def access(role, account=None, namespace=NAMESPACE, audience="vault"):
        (file := tmp_path / "token").write_text(cluster.token(namespace, f"{NAME}-{account or role}", audience))
        return VaultAccess(release.vault.url, "", "", timeout=60, kubernetes_role=f"saltern-{role}", jwt_file=str(file))

    return access


@pytest.mark.parametrize("role", ROLES)
def test_each_service_account_logs_in_with_its_own_rights_and_no_others(access, role):
    assert [finding for finding in doctor.examine(role, access(role), []) if finding.verdict != "ok"] == []


@pytest.mark.parametrize("wrong", [{"account": "web"}, {"audience": None}, {"namespace": MODELS}], ids=str)
def test_only_the_gateways_account_with_a_token_for_vault_gets_the_gateways_role(cluster, access, wrong):
    if "namespace" in wrong:
        cluster.create("serviceaccounts", f"{NAME}-gateway", MODELS)
    with pytest.raises(VaultError, match="refused the service account's login"):
        Vault(access("gateway", **wrong)).call(lambda client: None)


def test_a_token_that_the_kubelet_has_replaced_is_used_for_the_next_login(access, tmp_path):
    session = Vault(replace(access("worker"), jwt_file=str(later := tmp_path / "later")))
    with pytest.raises(VaultError, match="SALTERN_VAULT_JWT_FILE"):
        session.names("salts")
    (tmp_path / "token").rename(later)
    session.call(lambda client: client.auth.token.revoke_self())
    later.write_text("expired")
    with pytest.raises(VaultError, match="refused the service account's login"):
        session.names("salts")


def test_the_printed_script_makes_the_same_roles(release, binaries):
    def roles():
        return [release.vault.root.auth.kubernetes.read_role(f"saltern-{role}") for role in ROLES]

    applied = roles()
    for role in ROLES:
        release.vault.root.auth.kubernetes.delete_role(f"saltern-{role}")
    path = os.pathsep.join([*map(str, binaries.folders), os.environ["PATH"]])
    environment = {"PATH": path, "VAULT_ADDR": release.vault.url, "VAULT_TOKEN": release.vault.root.token}
    script = release.vault_policies("--kubernetes", f"{NAMESPACE}/{NAME}").stdout
    subprocess.run(["sh"], input=script, text=True, env=environment, check=True, capture_output=True)
    assert roles() == applied
    assert "approle/" not in release.vault.root.sys.list_auth_methods()["data"]


def test_applying_says_so_if_vault_has_no_kubernetes_login(release):
    refused = release.vault_policies("--apply", "--kubernetes", "a/b", SALTERN_VAULT_KUBERNETES_MOUNT="other")
    assert "no Kubernetes auth method at other/" in refused.output
    assert "namespace and the name" in release.vault_policies("--kubernetes", "*/saltern").output
