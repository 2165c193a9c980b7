import shutil
from pathlib import Path

import pytest

from tests.browser import driver
from tests.conftest import missing

SENSORS = Path(__file__).parents[2] / "examples" / "sensors.py"


@pytest.fixture(scope="session")
def browser():
    if driver.chromium_path() is None:
        missing("needs Chromium on PATH, or HEEDMAP_CHROMIUM")
    with driver.chromium() as running:
        yield running


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The shared server's workspace, which is emptied after each test."""
    return tmp_path_factory.mktemp("served") / "workspace"


@pytest.fixture(scope="session")
def app(browser, home):
    """The address of one server that the browser tests share."""
    with driver.serving(f"--model=sensors={SENSORS}:build", env={"HEEDMAP_HOME": str(home)}) as address:
        yield address


@pytest.fixture
def page(browser, home):
    """A new visitor, who must send nothing beyond this machine."""
    visitor = driver.new_page(browser)
    yield visitor
    for context in browser.contexts:
        context.close()
    shutil.rmtree(home, ignore_errors=True)
    assert visitor.outside == []
