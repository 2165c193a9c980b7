"""From an uploaded passage to a report that opens offline."""

import json

from playwright.sync_api import expect

from tests.browser.driver import choose, download, open_offline, press, settle, upload

PASSAGE = "The lighthouse <b>x</b> stands on Skerry Island. It was built in 1874 by Maria Okafor, and is still in use."


def test_upload_ask_look_at_a_head_and_open_the_report_offline(app, page, browser, tmp_path):
    page.goto(f"{app}/qa")
    expect(page.locator(".hm-answer")).to_have_text("1932")

    upload(page, "lighthouse.txt", PASSAGE)
    expect(page.get_by_text("Type a question about the passage")).to_be_visible()
    page.get_by_role("textbox", name="Question").fill("When was the lighthouse built?")
    page.keyboard.press("Enter")
    expect(page.locator(".hm-answer")).to_have_text("1874")
    expect(page.locator(".hm-text").last).to_have_text(PASSAGE)

    page.get_by_role("combobox", name="Explain another answer").fill("Maria Okafor")
    page.keyboard.press("Enter")
    expect(page.get_by_text("This explains “Maria Okafor”")).to_be_visible()

    press(page, "Attention")
    expect(page.locator(".js-plotly-plot .hm image")).to_be_visible()
    settle(page)
    before = page.locator(".js-plotly-plot .hm image").get_attribute("href")
    choose(page, "Head", "2")
    expect(page.locator(".js-plotly-plot .hm image")).not_to_have_attribute("href", before)

    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.locator(".hm-answer")).to_have_text("1874")
    expect(report.locator(".hm-text").last).to_have_text(PASSAGE)
    for heading in ("Context to question", "Question to context"):
        expect(report.get_by_role("heading", name=heading)).to_be_visible()


def test_a_squad_file_lists_its_questions_and_a_bad_file_gets_a_message(app, page):
    answer = {"text": "1874", "answer_start": PASSAGE.index("1874")}
    questions = [{"question": "Who built it?"}, {"question": "When was it built?", "answers": [answer]}]
    page.goto(f"{app}/qa")
    settle(page)

    upload(page, "dev.json", json.dumps({"data": [{"paragraphs": [{"context": PASSAGE, "qas": questions}]}]}))
    choose(page, "Question in the file", "2. When was it built?")
    expect(page.get_by_text("The file's answer: “1874”.")).to_be_visible()
    expect(page.locator(".hm-answer")).to_have_text("1874")

    upload(page, "scan.pdf", "not a PDF")
    expect(page.get_by_role("alert")).to_contain_text("scan.pdf is damaged")


def test_what_a_document_lost_is_in_the_page_and_its_report(app, page, browser, tmp_path):
    lost = "The hidden text of mill.html is left out."
    page.goto(f"{app}/qa")
    settle(page)

    upload(page, "mill.html", "<p>The mill opened in 1851.</p><p hidden>Or in 1900.</p>")
    expect(page.get_by_text("Type a question about the passage")).to_be_visible()
    page.get_by_role("textbox", name="Question").fill("When did the mill open?")
    page.keyboard.press("Enter")
    expect(page.locator(".hm-answer")).to_have_text("1851")
    expect(page.get_by_text(lost)).to_be_visible()
    settle(page)

    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.get_by_text(lost)).to_be_visible()
