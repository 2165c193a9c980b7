from streamlit.testing.v1 import AppTest

from heedmap.app.workbench import navigation
from heedmap.models.data.files.source import Upload
from tests.app.pages import run_until


def test_it_opens_on_a_models_table_and_trains_with_the_chosen_settings(monkeypatch):
    monkeypatch.setattr("heedmap.app.workbench.server.is_shared", lambda: False)
    page = AppTest.from_file(navigation.HERE / "pages" / "embeddings.py", default_timeout=120)
    run_until(page, "Through the layers")

    page.session_state["embeddings.source"] = "Train on my text"
    page.session_state["embeddings.text.files"] = [Upload("book.txt", b"the king crossed a wide river\n" * 50)]
    settings = {box.label: box for box in page.run().number_input}
    assert list(settings) == ["Width", "Window", "Epochs", "Fewest occurrences"]
    settings["Width"].set_value(7)
    next(button for button in page.run().button if button.label == "Train").click()
    run_until(page, "6 entries of 7 numbers")
