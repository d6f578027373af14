"""import-linter holds imports to the layers. These are the upward references that it cannot see."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONTRACT = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
APPS = CONTRACT["layers"][: CONTRACT["layers"].index("web") + 1]
#: Folders of templates, and URL namespaces, that are not named after their app.
PARTS = {"signin": "portal", "recovery": "portal", "imports": "tenants", "people": "tenants", "rollout": "tenants"}


def sources():
    for app in APPS:
        yield from ((app, path) for path in (ROOT / app).rglob("*.py") if "migrations" not in path.parts)
    for path in (ROOT / "templates").rglob("*.html"):
        folder = path.relative_to(ROOT / "templates").parts[0]
        yield "web" if folder == path.name else PARTS.get(folder, folder), path


SOURCES = [(app, path.relative_to(ROOT), path.read_text()) for app, path in sources()]
NAMESPACES = {app: app for app in APPS} | PARTS
LIBRARIES = {path.stem: app for app, path, _ in SOURCES if path.parent.name == "templatetags"}
#: Each action's lowest recorder, since APPS runs from the top down.
ACTIONS = {
    action: app
    for app, _, text in SOURCES
    for action in re.findall(r'\b(?:record\w*|Entry)\([^"]{0,120}"([a-z_]+\.[a-z_]+)"', text)
}
REFERENCES = {
    "URL name": (r"""["'](\w+):[a-z-]+["']""", NAMESPACES),
    "template or static file": (r"""["'](\w+)/[\w/]+\.(?:html|css|js)["']""", NAMESPACES),
    "tag library": (r"{% load ([\w ]+) %}", LIBRARIES),
    "action": (r"""["']([a-z_]+\.[a-z_]+)["']""", ACTIONS),
}


def upward(kind, app, text):
    pattern, owners = REFERENCES[kind]
    names = " ".join(re.findall(pattern, text)).split()
    return [name for name in names if APPS.index(owners.get(name, app)) < APPS.index(app)]


def test_no_import_is_exempt_from_the_layers():
    assert not [key for key in CONTRACT if "ignore" in key]


@pytest.mark.parametrize("kind", REFERENCES)
def test_no_app_names_what_belongs_to_a_higher_one(kind):
    """Use a `{% slot %}` for pages. For an action, let the lower app define the name and the higher one import it."""
    assert {str(path): names for app, path, text in SOURCES if (names := upward(kind, app, text))} == {}


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("URL name", 'reverse("recovery:restore")'),
        ("template or static file", '{% include "usage/_tenant_card.html" %}'),
        ("tag library", "{% load static figures %}"),
        ("action", 'filter(action="rotation.completed")'),
    ],
)
def test_each_kind_of_upward_reference_is_seen(kind, text):
    assert upward(kind, "tenants", text)
    assert not upward(kind, "portal", text)
