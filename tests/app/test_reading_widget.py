import io
import time

import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

from heedmap.app.report.document import blocks_markup
from heedmap.app.views.result import reading_section
from heedmap.models.data.files.reading import Reading
from heedmap.models.data.files.source import Upload
from tests.models.graph.test_readers import sheets


@pytest.fixture(autouse=True)
def nothing_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("HEEDMAP_HOME", str(tmp_path))


def page():
    from types import SimpleNamespace

    import streamlit as st

    from heedmap.app.workbench.reading import read_with_pickers
    from heedmap.models.data.files.roles import Role, holds_words, match_roles, usual_names
    from heedmap.models.data.files.tables import read_table

    roles = (Role("value", required=True), Role("unit", fits=holds_words), Role("time", several=True))
    file = st.session_state["file"]

    def read(options):
        table = read_table(file, expect=usual_names(roles), options=options)
        columns = match_roles(table, roles, options)
        return SimpleNamespace(reading=columns.settle(), values=table.numbers(columns.require("value")).tolist())

    st.session_state["read"] = read_with_pickers(file, roles, read, "test")


def opened(name, content):
    app = AppTest.from_function(page, default_timeout=60)
    app.session_state["file"] = Upload(name, content)
    return settled(app)


def settled(app):
    while app.run().get("progress"):
        time.sleep(0.05)
    assert not app.exception
    return app


def choose(app, label, value):
    next(box for box in (*app.selectbox, *app.multiselect) if label in box.label).set_value(value)
    return settled(app).session_state["read"]


def test_the_page_asks_for_the_sheet_and_then_for_each_doubtful_column():
    book = io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"key": ["a"], "meaning": ["b"]}).to_excel(writer, sheet_name="Legend", index=False)
        pd.DataFrame({"Wert": [5], "Ward": ["ICU"], "Day": [3]}).to_excel(writer, sheet_name="Labs", index=False)
    app = opened("labs.xlsx", book.getvalue())
    assert app.session_state["read"] is None
    assert choose(app, "Sheet", "Labs") is None
    assert choose(app, "Value column", "Wert") is None
    assert choose(app, "Unit column", "").values == [5]
    assert choose(app, "Time column", ["Day"]).reading.unused == ["Ward"]


def test_an_answer_holds_for_a_later_visit_with_the_same_headers_until_it_is_undone():
    first = opened("may.csv", b"value,Ward\n5,ICU")
    assert first.session_state["read"] is None
    assert choose(first, "Your answer", "'Ward' does not matter").values == [5]

    assert opened("other.csv", b"value,Bay\n6,ICU").session_state["read"] is None
    later = opened("june.csv", b"value,Ward\n7,HDU")
    assert later.session_state["read"].values == [7]

    next(button for button in later.button if button.label == "Undo my choices").click()
    assert settled(later).session_state["read"] is None
    assert opened("july.csv", b"value,Ward\n8,HDU").session_state["read"] is None


def test_a_wrong_choice_that_the_reader_refuses_can_be_mended():
    app = opened("labs.csv", b"value,unit,other\nhigh,g,7")
    assert app.session_state["read"] is None
    assert choose(app, "Value column", "other").values == [7]


def test_the_encoding_can_be_chosen():
    for unit, encoding in (("моль", "cp1251"), ("単位、", "cp932")):
        app = opened("labs.csv", f"value,unit\n5,{unit}".encode(encoding))
        assert choose(app, "Encoding", encoding).reading.parsed["unit"] == [unit]


def test_a_report_prints_the_reading_as_text():
    reading = Reading(file="a.xlsx", sheet="Labs", roles={"value": ["<b>"]}, unused=["Bed"], parsed={"value": ["5.25"]})
    markup = blocks_markup(reading_section(reading.to_dict()))
    assert all(text in markup for text in ("How a.xlsx was read", "Sheet: Labs", "&lt;b&gt;", "Bed", "5.25"))


def test_the_graph_page_takes_a_node_sheet_and_an_edge_sheet():
    def graph_page():
        from unittest.mock import patch

        import streamlit as st

        from heedmap.app.workbench.pages import graph

        with patch.object(graph, "upload", side_effect=[st.session_state["file"], None]):
            st.session_state["read"] = graph.uploaded_graph({})

    app = AppTest.from_function(graph_page, default_timeout=60)
    app.session_state["file"] = sheets(
        Staff="id,age\na,30\nb,41\n", Pupils="id,age\nc,9\nd,8\ne,7\n", May="from,to\na,b\n", June="from,to\nc,e\n"
    )
    assert choose(settled(app), "Sheets", ["Pupils"]) is None
    assert app.multiselect[0].value == ["Pupils"]
    assert choose(app, "Sheets", ["Pupils", "June"]) is None
    question = next(box for box in app.selectbox if box.label == "Your answer")
    graph = choose(app, "Your answer", next(option for option in question.options if "both" in option))
    assert (list(graph.ids), sorted(graph.edges.T.tolist())) == (["c", "d", "e"], [[0, 2], [2, 0]])
