"""A newcomer's journey in Chromium, with its clicks counted. A click into a text field counts as one.

Set SALTERN_TEST_SCREENSHOTS to a folder to get pictures of the pages on the way.
"""

import os
import subprocess
import sys
import uuid
from pathlib import Path

from playwright.sync_api import expect

from simulator.answers import SENTENCE
from tenants.snippets import KEY_VARIABLE
from tests.polling import TIMEOUT, wait_for


class Visitor:
    def __init__(self, page):
        self.page, self.clicks = page, 0

    def click(self, role, name, **options):
        self.clicks += 1
        self.page.get_by_role(role, name=name, **options).first.click()

    def type(self, label, text):
        self.clicks += 1
        self.page.get_by_label(label).fill(text)

    def look(self, name):
        if folder := os.environ.get("SALTERN_TEST_SCREENSHOTS"):
            for width, theme in ((390, "dark"), (1280, "light")):
                self.page.set_viewport_size({"width": width, "height": 800})
                self.page.emulate_media(color_scheme=theme)
                self.page.screenshot(path=Path(folder, f"{name}-{theme}.png"), full_page=True)


def output_of(command, key=""):
    settings = {"PATH": os.environ["PATH"], KEY_VARIABLE: key}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=TIMEOUT)
    return done.stdout + done.stderr


def newcomer_to_first_answer(stack, signed_in):
    """Gives the newcomer, on the page that shows their key."""
    tag = uuid.uuid4().hex[:6]
    email, name = f"newcomer-{tag}@saltern.test", f"Field notes {tag}"
    stack.api("security").post("people/", email=email, reason="Joined")
    newcomer, security = Visitor(signed_in(email)), Visitor(signed_in("security"))
    newcomer.look("newcomer")
    newcomer.click("link", "Browse the catalogue")
    newcomer.look("catalogue")
    newcomer.click("link", "Request sim-chat")
    newcomer.type("Team or project", name)
    newcomer.type("What it is for", "Summaries of interviews")
    newcomer.look("request")
    newcomer.click("button", "Request and approve")
    expect(newcomer.page.get_by_text("Isolation confirmation: waiting")).to_be_visible()
    newcomer.look("waiting")

    security.click("link", "Approvals")
    security.click("link", name)
    security.type("Reason", "Internal data, and a salt of its own")
    security.look("approval")
    security.click("button", "Confirm isolation")

    expect(newcomer.page.locator(".title .badge")).to_have_text("Live")
    newcomer.look("live")
    newcomer.click("link", "Issue your first key")
    newcomer.type("Name", "laptop")
    newcomer.click("button", "Issue key")
    newcomer.look("key")
    newcomer.click("button", "Copy the example")
    command = newcomer.page.locator("#example").inner_text()
    wait_for(lambda: SENTENCE[:10] in output_of(["sh", "-c", command]), "an answer to the example")
    return newcomer


def test_a_newcomer_goes_from_sign_in_to_an_answer_with_each_snippet(stack, signed_in):
    newcomer = newcomer_to_first_answer(stack, signed_in)
    print(f"\nFrom sign-in to a first answer: {newcomer.clicks} clicks")
    key = newcomer.page.locator("#secret").inner_text()
    newcomer.click("link", "I have stored it")
    newcomer.click("link", "Connect", exact=True)
    newcomer.look("connect")
    curl, *programs = newcomer.page.locator(".snippets pre").all_inner_texts()[:3]
    for command in (["sh", "-c", curl], *([sys.executable, "-c", program] for program in programs)):
        assert SENTENCE[:10] in output_of(command, key)
