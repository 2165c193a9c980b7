"""The view Inside, from a corrupted copy to the report."""

from playwright.sync_api import expect

from tests.browser.driver import download, open_offline, pick_first, press, settle, text_of


def test_a_corrupted_copy_is_patched_clicked_and_reported(app, page, browser, tmp_path):
    page.goto(f"{app}/seq2seq")
    settle(page)
    press(page, "Inside")
    copy = page.get_by_role("textbox", name="Corrupted source")
    word = text_of(copy)

    copy.fill(word + "s")
    copy.blur()
    expect(page.get_by_text("The tokens do not line up")).to_be_visible()
    copy.fill(word[::-1])
    copy.blur()
    expect(page.get_by_text("Click a head in the chart")).to_be_visible()
    settle(page)
    page.locator(".js-plotly-plot").scroll_into_view_if_needed()
    cell = page.locator(".scatterlayer .point").last.bounding_box()
    page.mouse.click(cell["x"] + cell["width"] / 2, cell["y"] + cell["height"] / 2)
    expect(page.get_by_role("heading", name="Cross-attention, Layer 2, head 4")).to_be_visible()
    settle(page)
    pick_first(page, page.get_by_role("combobox", name="Heads to patch together"), "head")
    page.keyboard.press("Escape")
    together = page.get_by_text("Patched together").text_content()
    press(page, "Lens")
    expect(page.get_by_text("Top outputs")).to_be_visible()
    settle(page)

    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    for text in (together, "Inside: patching", "Inside: lens", f"source “{word[::-1]}”"):
        expect(report.get_by_text(text)).to_be_visible()
