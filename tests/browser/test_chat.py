"""From uploaded documents to a clicked citation, a deletion and a report that opens offline."""

from playwright.sync_api import expect

import heedmap
from tests.browser.driver import choose, download, open_offline, pick_first, press, settle, type_in
from tests.cases.chat import DOCUMENTS, QUESTION, saved_chat

LONG = "\n\n\n\n".join(["Bees hum."] * 5)  # so that the documents scroll


def test_a_click_on_a_sentence_shows_its_source(app, page, browser, tmp_path):
    folder, documents = saved_chat(tmp_path / "tiny"), [LONG, "<b>x</b> barks.", DOCUMENTS[0]]
    answer = "Hi. Ada."  # for this random model, only the second sentence has a source
    expected = heedmap.load(folder).explain(question=QUESTION, passage=documents, output=answer)

    page.goto(f"{app}/qa?chat_tokens=2")
    type_in(page, "Question", "Who asked first?")
    expect(page.get_by_role("combobox", name="Example")).to_have_value("My own text")
    choose(page, "Model", "Another model…")
    type_in(page, "Hugging Face id or folder", str(folder))
    expect(page.get_by_text("Or read the documents from files")).to_be_visible()
    expect(page.get_by_role("textbox", name="Question")).to_have_value("Who asked first?")
    settle(page)
    files = [
        {"name": f"{at}.txt", "mimeType": "text/plain", "buffer": text.encode()} for at, text in enumerate(documents)
    ]
    page.get_by_test_id("stFileUploader").locator("input[multiple]").set_input_files(files)
    expect(page.get_by_text("in this order: 0.txt, 1.txt, 2.txt")).to_be_visible()
    type_in(page, "Question", QUESTION)
    expect(page.locator(".hm-documents .hm-text").last).to_contain_text("Ada built it.")
    type_in(page, "Answer to explain", answer)
    expect(page.locator(".hm-claim")).to_have_count(2)
    expect(page.locator(".hm-unsourced")).to_have_count(1)
    expect(page.get_by_text("Not from the documents:")).to_be_visible()
    settle(page)

    page.locator(".hm-claim").last.click()
    source = page.locator(f'.hm-documents[data-shows="1"] [data-unit="{heedmap.citations(expected, 1)[0]}"]')
    expect(source).to_be_in_viewport()
    expect(source).to_have_attribute("title", f"{expected.values[heedmap.citations(expected, 1)[0], 1]:+.3g}")
    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.locator(".hm-documents .hm-text").nth(1)).to_contain_text("<b>x</b>")
    expect(report.get_by_role("heading", name="Citations")).to_be_visible()

    press(page, "Attention")
    expect(page.get_by_text("The mean attention of all heads")).to_be_visible()
    press(page, "What if")
    pick_first(page, page.get_by_test_id("stMultiSelect").locator("input"), "no. ")
    expect(page.get_by_text("The model now gives")).to_be_visible()
    expect(page.get_by_text("what it gives by itself without this change")).to_be_visible()
    expect(page.locator(".hm-mark.hm-struck")).to_have_count(1)
