"""Headless Chromium, for the console's tests."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    # Playwright itself turns off the first run, syncing, updates and background requests.
    flags = ["--disable-gpu", "--disable-quic"]
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM, args=flags)) as browser,
    ):
        yield browser
