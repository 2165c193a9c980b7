import time

from streamlit.testing.v1 import AppTest

from heedmap import Study
from tests.app.pages import run_until


def page():
    import streamlit as st

    import heedmap
    from heedmap.app.workbench.sections import workbench
    from tests.cases.classify import TEXT, tiny_classifier

    if "model" not in st.session_state:
        st.session_state.model = heedmap.wrap(*tiny_classifier())
    workbench(st.session_state.model, {"text": st.session_state.get("text", TEXT)})


def test_a_page_checks_the_default_method_once_and_never_its_first_look(monkeypatch):
    explained, checked, explain, check = [], [], Study.explain, Study.check

    def explaining(study, method, **options):
        explained.append(method)
        return explain(study, method, **options)

    def checking(study, result, how):
        checked.append((result.method, how))
        return check(study, result, how)

    monkeypatch.setattr(Study, "explain", explaining)
    monkeypatch.setattr(Study, "check", checking)
    app, deadline = AppTest.from_function(page, default_timeout=60), time.monotonic() + 60

    while not app.run().exception and time.monotonic() < deadline:
        if any("How it was checked" in expander.label for expander in app.expander):
            break
        time.sleep(0.1)

    assert not app.exception
    assert (explained, checked) == (["gradient_attention", "auto"], [("auto", "quick")])


def test_a_short_search_is_made_thorough_on_request_for_that_input_alone(monkeypatch):
    budgets, explain = [], Study.explain

    def explaining(study, method, **options):
        budgets.extend([options.get("budget")] if method == "auto" else [])
        return explain(study, method, **options)

    def buttons(app):
        run_until(app, "How it was checked")
        return [button for button in app.button if button.label == "Measure more"]

    monkeypatch.setattr(Study, "explain", explaining)
    monkeypatch.setattr("heedmap.attribution.removal.cache.QUICK_WORK", 0)
    app = AppTest.from_function(page, default_timeout=60)

    buttons(app)[0].click()
    assert not buttons(app)
    app.session_state["text"] = "a slow film"
    assert buttons(app)
    assert budgets == [None, 800, None]
