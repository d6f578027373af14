import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.upgrade.public_names import public_names

RELEASE = "64a738dee91e07369f11a1f5640b1dcd2bc4ff15"
ROOT = Path(__file__).parents[2]
SCRIPT = Path(__file__).with_name("surface.py")


def git(*arguments):
    # In CI the checkout may belong to another user. Its code is running already, so git may trust it too.
    return subprocess.run(["git", "-c", f"safe.directory={ROOT}", "-C", ROOT, *arguments], capture_output=True)


@pytest.fixture(scope="session")
def release():
    """The released commit's files. They are kept in the checkout, so that Python compiles them only once."""
    folder = ROOT / ".pytest_cache" / f"release-{RELEASE[:12]}"
    if folder.exists():
        return folder
    if not (ROOT / ".git").exists():
        pytest.skip("This copy has no git history to take the release from.")
    found = git("rev-parse", "--quiet", "--verify", f"{RELEASE}^{{commit}}")
    if found.returncode == 1:
        pytest.skip(f"This clone's history lacks the release, {RELEASE[:7]}. Run `git fetch --unshallow`.")
    archive = git("archive", RELEASE)
    assert archive.returncode == 0, archive.stderr.decode()
    folder.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
    try:
        draft.rename(folder)
    except OSError:
        assert folder.exists()  # The other test process was first.
    return folder


def surface_of(tree, names):
    environment = os.environ | {"PYTHONPATH": str(tree), "DJANGO_SETTINGS_MODULE": "tests.settings"}
    command = [sys.executable, "-P", SCRIPT]
    done = subprocess.run(command, input=json.dumps(names), cwd=tree, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="session")
def names(release):
    return public_names(release)


@pytest.fixture(scope="session")
def released(release, names):
    """Kept beside the release's files, until this script, the names or the libraries change."""
    inputs = SCRIPT.read_bytes() + (ROOT / "constraints.txt").read_bytes() + " ".join(names).encode()
    kept = release / f"surface-{hashlib.sha256(inputs).hexdigest()[:12]}.json"
    if not kept.exists():
        draft = kept.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(surface_of(release, names)))
        draft.replace(kept)
    surface = json.loads(kept.read_text())
    assert [name for name in names if name not in surface["python"]] == [], "The release's names must all import."
    return surface


@pytest.fixture(scope="session")
def today(names):
    return surface_of(ROOT, names)
