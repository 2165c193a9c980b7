import pytest

from tests.browser import driver
from tests.conftest import missing


@pytest.fixture(scope="session")
def browser():
    if driver.chromium_path() is None:
        missing("needs Chromium on PATH, or HEEDMAP_CHROMIUM")
    with driver.chromium() as running:
        yield running


@pytest.fixture(scope="session")
def app(browser):
    """The address of one server that the browser tests share."""
    with driver.serving() as address:
        yield address


@pytest.fixture
def page(browser):
    """A new visitor, who must send nothing beyond this machine."""
    visitor = driver.new_page(browser)
    yield visitor
    for context in browser.contexts:
        context.close()
    assert visitor.outside == []
