import os
from functools import cache
from pathlib import Path

import pytest

import heedmap

os.environ["HEEDMAP_SUPPORT_MODEL"] = "none"  # subprocesses too; a test of the entailment check names its model


def missing(reason):
    """Skip, except in CI, where everything but a GPU must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def temporary_workspace(tmp_path_factory):
    """No test reads or writes the workspace of the person who runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEEDMAP_HOME", str(tmp_path_factory.mktemp("workspace")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data."""
    folder = os.environ.get("HEEDMAP_DATA")
    if not folder or not Path(folder).is_dir():
        missing("needs real data: set HEEDMAP_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def hub_model():
    """hub_model(id) loads a Hugging Face model once, on the CPU."""

    @cache
    def load(name):
        try:
            return heedmap.load(name, device="cpu")
        except heedmap.InputError as error:
            if "huggingface.co" not in str(error):
                raise
            return missing(f"needs a download: {error}")

    return load
