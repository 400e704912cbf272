"""Debian's Chromium, without a window. The page's tests use it too."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.support.wait import WebDriverWait

DRIVER = shutil.which("chromedriver")


@contextmanager
def chromium() -> Iterator[Chrome]:
    """With the driver's path given, Selenium downloads nothing."""
    if not DRIVER:
        raise RuntimeError("Install chromium and chromium-driver.")
    options = ChromeOptions()
    for flag in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--window-size=1200,1000")
    with Chrome(options, ChromeService(DRIVER)) as browser:
        yield browser


def open_page(browser: Chrome, path: Path) -> None:
    browser.get(path.resolve().as_uri())
    WebDriverWait(browser, 60, 0.02).until(lambda _: browser.find_elements("css selector", "body[data-ready]"))
