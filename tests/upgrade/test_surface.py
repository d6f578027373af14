"""Everything that the release offered is still there. No service runs, and each test lists all that it misses."""

import re
from pathlib import Path

import pytest

from tests.upgrade.breaks import python_breaks, schema_breaks

ROOT = Path(__file__).parents[2]


def expect_none(breaks):
    if breaks := sorted(breaks):
        pytest.fail("\n".join([f"{len(breaks)} breaks since the release (see CONTRIBUTING.md):", *breaks]), False)


def test_every_public_python_name_takes_the_same_arguments(released, today):
    expect_none(python_breaks(released["python"], today["python"]))


def test_every_api_operation_takes_the_same_inputs_and_replies_with_the_same_fields(released, today):
    expect_none(schema_breaks(released["schema"], today["schema"]))


@pytest.mark.parametrize("kind", ["routes", "flags", "tasks", "migrations"])
def test_nothing_is_gone(released, today, kind):
    assert released[kind]
    expect_none(set(released[kind]) - set(today[kind]))


def test_every_setting_is_still_read(release):
    """The page will do, because another test holds it to the variables that the source reads."""
    released, today = (re.findall(r"SALTERN_\w+", (tree / "docs/settings.md").read_text()) for tree in (release, ROOT))
    assert released
    expect_none(set(released) - set(today))
