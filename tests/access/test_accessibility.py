"""Every page in Chromium: wide and light, then on a phone and dark.

Set SALTERN_TEST_SCREENSHOTS to a folder to get a picture of each.
"""

import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.contrib.staticfiles import finders

from tests.access.world import RULES

PAGES = {rule.route: rule for rule in RULES if rule.method == "GET" and not rule.route.startswith("api:")}
PICTURES = os.environ.get("SALTERN_TEST_SCREENSHOTS")

SERIOUS = """async (options) => (await axe.run({resultTypes: ["violations"], ...options})).violations
    .filter((found) => ["serious", "critical"].includes(found.impact))
    .map((found) => `${found.id}: ${found.nodes[0].html.slice(0, 120)}`)"""
#: What a theme or a width can change.
RULES_OF_LOOKS = {"runOnly": ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]}


def serve(page, pages):
    def answer(route):
        path = urlsplit(route.request.url).path
        if path.startswith("/static/"):
            route.fulfill(path=finders.find(path.removeprefix("/static/")))
        elif path in pages:
            route.fulfill(body=pages[path], content_type="text/html; charset=utf-8")
        else:
            route.fulfill(status=204)

    page.route("**/*", answer)


def faults(page, name, width, theme, options):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=theme)
    found = page.evaluate(SERIOUS, options)
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        found.append("the page scrolls sideways")
    if PICTURES:
        page.screenshot(path=Path(PICTURES, f"{name.replace(':', '-')}-{theme}.png"))
    return [f"{name}, {theme}: {fault}" for fault in found]


@pytest.mark.django_db
def test_no_page_has_a_serious_fault_or_overflows_a_phone(world, undone, page):
    pages = {}
    for name, rule in PAGES.items():
        with undone():
            rule.prepare(world, world.alpha)
            role = next((role for role in ("security", "operator", "owner") if role in rule.who), max(rule.who))
            content = world.call(rule, role, world.alpha).content
        if content.lstrip().startswith(b"<!doctype html>"):
            pages[f"/{name}"] = content
    assert len(pages) > 50

    serve(page, pages)
    page.add_init_script(AXE_SCRIPT)
    found = []
    for path in pages:
        page.goto(f"http://127.0.0.1{path}")
        found += faults(page, path[1:], 1280, "light", {}) + faults(page, path[1:], 390, "dark", RULES_OF_LOOKS)
    assert not found, "\n".join(found)
