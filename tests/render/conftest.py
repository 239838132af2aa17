"""One Chromium and one Firefox for the whole session. Tests skip the one that is not installed."""

import os
import shutil

import pytest

from tests.render.browser import Page

_CHROMIUM_FLAGS = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
    *("disable-background-networking", "disable-component-update"),
)


def _programs(*names):
    """Each name may have others that stand for it, after a bar."""
    found = [next(filter(None, map(shutil.which, name.split("|"))), None) for name in names]
    if not all(found):
        pytest.skip(f"needs {' and '.join(names)} on PATH")
    return pytest.importorskip("selenium.webdriver"), *found


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    webdriver, program, driver = _programs("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (*_CHROMIUM_FLAGS, f"user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        session.set_window_size(1400, 900)
        yield Page(session, tmp_path_factory.mktemp("chromium"))


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    webdriver, program, driver = _programs("firefox-esr|firefox", "geckodriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as session:
        session.set_window_size(1400, 900)
        yield Page(session, tmp_path_factory.mktemp("firefox"))


@pytest.fixture(params=["chromium", "firefox"])
def page(request):
    return request.getfixturevalue(request.param)
