"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
from contextlib import asynccontextmanager

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
MISSING = "needs chromium on PATH, or its path in CHROMIUM"


def find_chromium():
    return os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")


@asynccontextmanager
async def chromium():
    from playwright.async_api import async_playwright

    assert find_chromium(), MISSING
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=find_chromium(), args=[*_OFFLINE, "--disable-gpu"])
