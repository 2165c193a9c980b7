"""The Chat page on a model behind a server, which only the person who starts the app can name."""

import json

import pytest
from streamlit.testing.v1 import AppTest

from heedmap.app import serving
from heedmap.app.workbench import models, navigation
from heedmap.models.core.sources import source_named
from tests.app.pages import run_until
from tests.cases.chat import saved_chat, tiny_chat
from tests.cases.server import StandIn


@pytest.fixture
def server():
    with StandIn(*tiny_chat(max_position_embeddings=4096)) as server:
        yield server


def test_the_page_says_where_text_goes_and_which_model_measured(server, tmp_path, monkeypatch):
    source = source_named(f"{server.url},tokenizer={saved_chat(tmp_path)}", "ours")
    for name, value in serving.environment({"ours": serving.Listed(source, "chat")}, shared=True).items():
        monkeypatch.setenv(name, value)
    drawn, draw = [], models.draw
    monkeypatch.setattr(models, "draw", lambda note: (drawn.append(json.dumps(server.requests)), draw(note)))
    app = AppTest.from_file(navigation.HERE / "pages" / "chat.py")
    app.session_state["page"] = "chat"

    shown = run_until(app, "measured by big on its server")

    assert f"is sent to {server.url}" in shown
    assert "Context:" not in drawn[0] and len(json.loads(drawn[0])) == 3  # only the list of models, and the trial
    assert f"ours (sends text to 127.0.0.1:{server.server_port})" in [
        one for box in app.selectbox for one in box.options
    ]
    assert models.model_of({"model": "ours", "task": "chat"}) is None  # so opening a batch's row sends nothing


def test_a_visitor_cannot_name_a_server(server, monkeypatch):
    def page():
        from heedmap.app.workbench.models import model_box

        model_box()

    monkeypatch.setattr(models, "is_shared", lambda: False)
    app = AppTest.from_function(page).run(timeout=60)
    app.text_input[0].set_value(server.url)
    run_until(app, "That is a web address")
    assert not server.requests
