"""All browser tests share one JupyterLab, one page and one kernel."""

import os

import pytest
from playwright.sync_api import sync_playwright

from browser.lab import Lab, find_chromium, serve


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        path = find_chromium(playwright)
        if path is None:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up("No Chromium: run `apt-get install chromium` or `playwright install chromium`.")
        launched = playwright.chromium.launch(executable_path=path)
        yield launched
        launched.close()


@pytest.fixture(scope="package")
def shared_lab(browser, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as address:
        yield Lab(browser, address)


@pytest.fixture
def lab(shared_lab):
    """An empty notebook. The test fails if the widget's JavaScript throws."""
    shared_lab.clear()
    shared_lab.errors.clear()
    yield shared_lab
    assert not [error for error in shared_lab.errors if "blob:" in error]
