"""All browser tests share one JupyterLab, one page and one kernel."""

import pytest

from browser.lab import Lab, chromium, serve


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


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
