from playwright.sync_api import expect

import heedmap
from tests.browser.driver import choose, download, open_offline, pick_first, press, settle, text_of, type_in, upload
from tests.cases.seq2seq import gpt2


def test_upload_pick_a_token_contrast_it_and_open_the_report(app, page, browser, tmp_path):
    page.goto(f"{app}/seq2seq")
    expect(page.locator(".hm-answer")).to_contain_text("N AY")

    upload(page, "words.txt", "phone\r\n\r\nlamb\r\n")
    choose(page, "Line", "2. lamb")
    expect(page.locator(".hm-answer")).to_have_text(heedmap.load("pronouncer").predict(source="lamb").output)
    press(page, "M")
    expect(page.get_by_text("Output, up to “M”")).to_be_visible()
    expect(page.locator(".hm-text").first).to_have_text("lamb")

    page.get_by_role("combobox", name="Why this, and not").fill("B")
    page.keyboard.press("Enter")
    expect(page.get_by_text("the log-odds of “M” against “B”")).to_be_visible()
    press(page, "Attention")
    expect(page.get_by_role("heading", name="Cross-attention")).to_be_visible()
    settle(page)
    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.get_by_text("the log-odds of “M” against “B”")).to_be_visible()

    press(page, "Evidence")
    type_in(page, "Rather than", "L AE1 M B")
    expect(page.get_by_text("the log-odds of “L AE1 M” against “L AE1 M B”")).to_be_visible()
    expect(page.get_by_role("heading", name="The two outputs")).to_be_visible()

    type_in(page, "Source", "lamb€")
    expect(page.get_by_role("alert")).to_contain_text("€")


def test_train_on_pairs_stop_and_download_the_checkpoint(app, page, tmp_path):
    page.goto(f"{app}/seq2seq")
    page.get_by_text("Train a model on my own pairs").click()
    settle(page)
    upload(page, "pairs.csv", "\n".join(f"{n};{str(n)[::-1]}" for n in range(1000, 1400)), "Pairs to learn from")
    expect(page.get_by_text("400 pairs.")).to_be_visible()
    page.get_by_role("spinbutton", name="Epochs").fill("5000")
    page.keyboard.press("Enter")
    settle(page)
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_test_id("stExpander").first.locator(".scatterlayer .trace").first).to_be_attached()
    page.get_by_role("button", name="Stop and keep the model").click()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download checkpoint").click()
    saved.value.save_as(tmp_path / "model.zip")
    source = text_of(page.get_by_role("textbox", name="Source"))
    expect(page.locator(".hm-answer")).to_have_text(heedmap.load(tmp_path / "model.zip").predict(source=source).output)


def test_an_added_space_is_shown_and_a_long_contrast_is_asked_about(app, page, tmp_path):
    model = gpt2()
    for part in (model.network, model.tokenizer):
        part.save_pretrained(tmp_path / "gpt2")
    page.goto(app)
    type_in(page, "Open any model", str(tmp_path / "gpt2"))
    expect(page.locator(".hm-answer")).to_be_visible()
    type_in(page, "Source", "The old")
    expect(page.locator(".hm-text").first).to_have_text("The old")
    settle(page)
    type_in(page, "Explain another output", "bridge")
    expect(page.get_by_text("is scored with a space before it")).to_be_visible()

    page.get_by_text("It carries on the last word").click()
    expect(page.get_by_text("Output, up to “b”")).to_be_visible()
    settle(page)
    page.get_by_role("combobox", name="Why this, and not").fill("Zug")
    page.keyboard.press("Enter")
    expect(page.get_by_text("“Zug” is 3 tokens")).to_be_visible()
    pick_first(page, page.get_by_role("combobox", name="Your answer"))
    expect(page.get_by_text("the log-odds of “b” against “Z”")).to_be_visible()
