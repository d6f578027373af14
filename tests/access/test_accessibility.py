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
#: A finding has the impact of its rule, so these could find nothing that counts.
SKIP_LESSER_RULES = """axe.configure({rules: axe._audit.rules
    .filter((rule) => ["minor", "moderate"].includes(rule.impact))
    .map((rule) => ({id: rule.id, enabled: false}))})"""
#: What a theme or a width can change.
RULES_OF_LOOKS = {"runOnly": ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]}
#: The control, which shows that the last page in the window can still fail.
FAULTY = '<input><p style="color: #777; background: #888; width: 600px">Faint and wide</p>'


def answer(route):
    path = urlsplit(route.request.url).path
    if path == "/":
        route.fulfill(body="", content_type="text/html")
    elif not path.startswith("/static/"):
        route.fulfill(status=204)
    elif (file := Path(finders.find(path.removeprefix("/static/")))).match("web/*.js"):
        # In a block, so that each page in the window can declare the script's constants again.
        route.fulfill(body=f"{{{file.read_text()}}}", content_type="text/javascript; charset=utf-8")
    else:
        route.fulfill(path=file)


def faults(page, name, width, theme, options):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=theme)
    found = page.evaluate(SERIOUS, options)
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        found.append("the page scrolls sideways")
    if PICTURES:
        page.screenshot(path=Path(PICTURES, f"{name.replace(':', '-')}-{theme}.png"), full_page=True)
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
            pages[name] = content.decode()
    assert len(pages) > 50

    def check(name, html):
        page.set_content(html)
        return faults(page, name, 1280, "light", {}) + faults(page, name, 390, "dark", RULES_OF_LOOKS)

    # All pages are written into one window, so that axe is loaded and compiled only once.
    page.route("**/*", answer)
    page.goto("http://127.0.0.1/")
    page.evaluate(AXE_SCRIPT)
    page.evaluate(SKIP_LESSER_RULES)
    found = []
    page.on("pageerror", lambda error: found.append(f"A script failed: {error}"))
    for name, html in pages.items():
        found += check(name, html)
    assert not found, "\n".join(found)

    spoiled = str(check("spoiled", html.replace("</main>", f"{FAULTY}</main>")))
    assert all(fault in spoiled for fault in ("light: label", "dark: color-contrast", "dark: the page scrolls")), (
        spoiled
    )
