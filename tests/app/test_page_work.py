"""How much a page does, counted and never timed."""

import re
import subprocess
import sys
import threading
from pathlib import Path
from unittest.mock import patch

import pytest
from streamlit.testing.v1 import AppTest

from heedmap.app.figures.blocks import STYLE
from heedmap.app.workbench import navigation
from heedmap.app.workbench.worker import Job
from heedmap.app.workspace import HOME_VARIABLE, Workspace

WORKSPACE_PAGE = str(navigation.HERE / "pages" / "workspace.py")


@pytest.fixture
def workspace_page(tmp_path, monkeypatch):
    def opened(runs, removed=0):
        workspace = Workspace(tmp_path / str(runs))
        for number in range(1, runs + 1):
            with workspace.adding("run", "qa", f"Run {number}") as draft:
                draft.details |= {"model": "odd" if number % 2 else "even", "summary": "", "stopped": False}
        for item in workspace.items()[:removed]:
            workspace.remove(item.id)
        monkeypatch.setenv(HOME_VARIABLE, str(workspace.folder))
        return AppTest.from_file(WORKSPACE_PAGE, default_timeout=60).run()

    monkeypatch.setattr("heedmap.app.workbench.keeping.is_shared", lambda: False)
    return opened


def names_in(page):
    assert not page.exception
    return [box.value for box in page.text_input if box.label == "Name"]


def test_the_workspace_page_draws_no_more_for_a_fuller_workspace_or_bin(workspace_page):
    few, many = workspace_page(24, removed=12), workspace_page(72, removed=36)

    assert names_in(many) == [f"Run {number}" for number in range(72, 62, -1)]
    assert len(list(many.main)) == len(list(few.main))


def test_a_search_finds_what_is_on_a_later_page(workspace_page):
    page = workspace_page(24)

    assert names_in(page.text_input(key="workspace.search").input("ODD question").run())[::9] == ["Run 23", "Run 5"]
    assert names_in(page.text_input(key="workspace.search").input("no such run").run()) == []


def test_a_page_is_patient_with_a_job_once_and_not_at_every_click():
    def page():
        import streamlit as st

        from heedmap.app.workbench.jobs import background

        background("slow", st.session_state["work"], "Working", patience=0.2)

    release, waits = threading.Event(), []

    class Watched(threading.Event):
        def wait(self, timeout=None):
            waits.append(timeout)
            return super().wait(timeout)

    app = AppTest.from_function(page, default_timeout=60)
    app.session_state["work"] = release.wait
    with patch("heedmap.app.workbench.worker.Job", wraps=lambda: Job(finished=Watched()), warm_up=None):
        app.run().run().run()
    release.set()

    assert not app.exception and len(waits) == 3
    assert max(waits[1:]) <= 0


def test_no_style_makes_the_whole_page_depend_on_each_of_its_elements():
    """With `body:has(...)`, a browser restyles everything for each label that a chart measures."""
    subjects = re.findall(r"([^\s,{}(]+):has\(", re.sub(r"(?s)/\*.*?\*/", "", STYLE + navigation.PAGE_STYLE))

    assert subjects and all(subject.startswith(".hm-") or subject == "label" for subject in subjects)


def test_pages_that_only_read_import_no_library_for_models_or_statistics():
    code = f"""
import sys
from streamlit.testing.v1 import AppTest
from tests.app.pages import run_until
run_until(AppTest.from_file({WORKSPACE_PAGE!r}), "Nothing is kept")
run_until(AppTest.from_file({str(navigation.HERE / "pages" / "dataset.py")!r}), "AUROC")
print(sorted({{"torch", "sklearn", "scipy.stats"}} & set(sys.modules)))
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2])

    assert ran.stdout.strip() == "[]", ran.stderr
