"""docs/settings.md names every variable that the source reads, and no other."""

import ast
import re
import tomllib
from pathlib import Path

from tenants.models import Role

ROOT = Path(__file__).parents[1]
NAME = r"[A-Z][A-Z_]*[A-Z]"


def names_in(text):
    return {name.removesuffix("_FILE") for name in re.findall(rf"SALTERN_({NAME})\b(?![*_])", text)}


def names_read_by(source):
    """Those written out, and those handed to `setting`, its siblings, or a module's own wrapper around them."""
    names = names_in(source)
    for call in ast.walk(ast.parse(source)) if "gateway.environment" in source else ():
        match call:
            case ast.Call(ast.Name(function), [ast.Constant(str(name)), *_]) if re.fullmatch(NAME, name):
                if function in {"setting", "number", "flag", "items"} or function.startswith("_"):
                    names.add(name)
    return names


def test_the_page_and_the_source_name_the_same_variables():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["mypy"]["packages"]
    read = names_in((ROOT / "docker-compose.yml").read_text())
    read |= {f"OIDC_{role.upper()}_GROUPS" for role in Role.values}  # Their names are put together.
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        read |= names_read_by(path.read_text())

    assert names_in((ROOT / "docs/settings.md").read_text()) == read
