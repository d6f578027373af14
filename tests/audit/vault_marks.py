import pytest


@pytest.fixture
def worker(vault_as, vault_server):
    """The worker's role in a Vault without marks. One left behind would look like a restore to the next test."""
    kv = vault_server.root.secrets.kv.v2
    vault_as("worker")
    yield
    pages = (vault_server.root.list("saltern/metadata/marks/journal") or {}).get("data", {}).get("keys", [])
    for path in ["head", *(f"journal/{page}" for page in pages)]:
        kv.delete_metadata_and_all_versions(f"marks/{path}", mount_point="saltern")
