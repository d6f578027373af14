"""Finds a Chromium for the page tests. Run as a module, it has Playwright download one if there is none."""

import os
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
MISSING = (
    "The page tests need Chromium and will fail without it. Install it (on Debian: apt-get install chromium), "
    "or set SALTERN_TEST_CHROMIUM to the program."
)


def on_path():
    chosen = os.environ.get("SALTERN_TEST_CHROMIUM")
    return next(filter(None, map(shutil.which, [chosen] if chosen else NAMES)), None)


def find(playwright):
    return on_path() or shutil.which(playwright.chromium.executable_path)


def install_if_missing():
    if on_path():
        return
    with sync_playwright() as playwright:
        if find(playwright):
            return
    print("Chromium is not on PATH, so Playwright fetches its own build.", file=sys.stderr)
    if subprocess.run([sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]).returncode:
        print(MISSING, file=sys.stderr)


if __name__ == "__main__":
    install_if_missing()
