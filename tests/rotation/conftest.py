import pytest

from portal.stack.state import State
from tests.rotation.rig import Clock, Rig
from tests.services import SlowVault, running


@pytest.fixture(scope="package")
def rotation_vault(binaries, tmp_path_factory):
    """Apart from the session's, where other tests' secrets would look left over."""
    with running(SlowVault(State(tmp_path_factory.mktemp("vault")), binaries)) as server:
        yield server


@pytest.fixture
def rig(cast, settings, rotation_vault, monkeypatch):
    settings.VAULT = rotation_vault.access("worker")
    settings.ROTATION_GRACE_SECONDS = settings.ROTATION_STAGGER_SECONDS = 0
    yield Rig(cast, rotation_vault, Clock(monkeypatch))
    rotation_vault.unseal()
