"""Saltern as a user installs it: built from a copy of the tree, into an environment without the tests' packages."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests.e2e.stack import ROOT
from tests.polling import TIMEOUT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def needed_by(requirements, extras=("",), seen=None):
    """The names of these distributions and of all that they need in turn."""
    seen = {} if seen is None else seen
    for requirement in map(Requirement, requirements or ()):
        wanted = not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
        if wanted and str(requirement) not in seen:
            seen[str(requirement)] = requirement.name
            needed_by(metadata.requires(requirement.name), ("", *requirement.extras), seen)
    return set(seen.values())


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """What .dockerignore lets into an image's build, so that a wheel built from it proves that list too."""
    copy = tmp_path_factory.mktemp("source")
    for name in (line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.fixture(scope="session")
def build_wheel(tmp_path_factory):
    """From anything that `pip install` takes."""

    def build(origin):
        folder = tmp_path_factory.mktemp("wheel")
        run(
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "-w",
            folder,
            origin,
        )
        (wheel,) = folder.iterdir()
        return wheel

    return build


@pytest.fixture(scope="session")
def wheel(source, build_wheel):
    return build_wheel(source)


@pytest.fixture(scope="session")
def installed(source, wheel, tmp_path_factory):
    """The `saltern` program. Its declared dependencies, and no others, are linked in rather than downloaded again."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in needed_by(tomllib.loads((source / "pyproject.toml").read_text())["project"]["dependencies"]):
        distribution = metadata.distribution(name)
        for entry in {file.parts[0] for file in distribution.files} - {"..", "__pycache__", *os.listdir(packages)}:
            (packages / entry).symlink_to(distribution.locate_file(entry))
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-index", wheel)
    return folder / "bin/saltern"
