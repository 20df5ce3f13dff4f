"""Headless Chromium for the console's tests: the one on the PATH, or else Debian's, unpacked once into the cache."""

import os
import platform
import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright

from stream_nb.local.programs import fetched_once

NAMES = ("chromium", "chromium-browser", "google-chrome")


def _unpack_debian_packages(target):
    """Fetches Chromium and the libraries that the system lacks. Needs no root, and installs nothing."""
    apt = target / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (apt / folder).mkdir(parents=True)
    places = f"Dir::State::Lists={apt}/lists", f"Dir::Cache={apt}", f"Dir::Cache::Archives={apt}/archives"
    command = ["apt-get", "-qq", *(f"-o{option}" for option in (*places, "Debug::NoLocking=1"))]
    subprocess.run([*command, "update"], check=True)
    only_fetch = "--download-only", "--no-install-recommends", "--reinstall"
    subprocess.run([*command, "install", *only_fetch, "chromium", "fonts-dejavu-core"], check=True)
    for package in apt.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, target], check=True)
    shutil.rmtree(apt)
    fonts = f"<dir>{target}/usr/share/fonts</dir><cachedir>{target}/font-cache</cachedir>"
    (target / "fonts.conf").write_text(f"<fontconfig>{fonts}</fontconfig>")


def _program():
    """Returns the options that launch Chromium."""
    if installed := next(filter(None, map(shutil.which, NAMES)), None):
        return {"executable_path": installed}
    if not shutil.which("apt-get") or platform.freedesktop_os_release()["ID"] != "debian":
        pytest.skip("needs Chromium or Chrome on the PATH; only on Debian do the tests fetch it themselves")
    root = fetched_once("chromium", _unpack_debian_packages)
    libraries = os.pathsep.join(sorted({str(library.parent) for library in root.glob("**/lib*.so*")}))
    variables = {"LD_LIBRARY_PATH": libraries, "FONTCONFIG_FILE": str(root / "fonts.conf")}
    return {"executable_path": root / "usr/lib/chromium/chromium", "env": os.environ | variables}


@contextmanager
def chromium():
    # Playwright itself turns off the first run, syncing, updates and background requests.
    options = {"args": ["--disable-gpu", "--disable-quic"], **_program()}
    with sync_playwright() as playwright, closing(playwright.chromium.launch(**options)) as browser:
        yield browser
