"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

NAMES = (os.environ.get("NESTLING_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
# Without these, Chromium calls its maker at every start.
QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium():
    """A headless browser: `with chromium() as browser: page = browser.new_page()`."""
    path = next(filter(None, map(shutil.which, NAMES)), None)
    if not path:
        pytest.skip("needs Chromium: put it on PATH, or name it in NESTLING_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def drafts_are_stored(page):
    """Waits until the console has all of a page's drafts, which is when leaving it needs no warning."""
    while not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))"):
        page.wait_for_timeout(50)
