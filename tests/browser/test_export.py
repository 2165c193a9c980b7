"""A report holds what was on screen."""

import csv

from bs4 import BeautifulSoup
from playwright.sync_api import expect

from tests.browser.driver import add_to_report, choose, download, go_to, pick_first, press, saved_by, settle


def report_in(path):
    return BeautifulSoup(path.read_bytes(), "html.parser").section


def test_a_report_has_the_experiments_the_painting_and_a_verdict_though_evidence_was_never_open(app, page, tmp_path):
    page.goto(f"{app}/seq2seq?seq2seq_method=Occlusion&seq2seq_view=What+if&seq2seq_steps=4")
    pick_first(page, page.get_by_test_id("stMultiSelect").get_by_role("combobox"), "(no. ")
    page.keyboard.press("Escape")
    expect(page.get_by_text("The model now gives")).to_be_visible()
    settle(page)
    on_screen = page.locator(".hm-answer").all_inner_texts()
    report = report_in(download(page, "Report (HTML)", tmp_path))
    assert [answer.text for answer in report.select(".hm-answer")] == on_screen
    assert "Deleted: " in report.text and "How it was checked" in report.text

    press(page, "Compare methods")
    press(page, "Baselines")
    expect(page.get_by_role("columnheader", name="What it is")).to_be_visible()
    press(page, "Attention")
    choose(page, "Head", "2")
    head = page.get_by_role("heading", name="head 2").inner_text().partition(": ")[2]
    press(page, "Evidence")
    settle(page)
    with download(page, "Values (CSV)", tmp_path).open(encoding="utf-8-sig") as file:
        named = {(row["model"], row["method"], row["prediction"]) for row in csv.DictReader(file)}
    assert named == {("pronouncer", "occlusion", on_screen[0])}
    add_to_report(page, 1)
    go_to(page, "Report")
    settle(page)
    report = report_in(saved_by(page, "Download report", tmp_path))
    assert report.h2.text == "knight"
    for shown in ("Deleted: ", "Integrated gradients from each baseline", head, "How it was checked"):
        assert shown in report.text


def test_a_report_paints_by_tokens_and_draws_a_graphs_chosen_head(app, page, tmp_path):
    page.goto(f"{app}/qa")
    press(page, "Tokens")
    expect(page.locator(".hm-divided").first).to_be_visible()
    settle(page)
    assert report_in(download(page, "Report (HTML)", tmp_path)).select(".hm-divided")

    go_to(page, "Graph attention")
    press(page, "Attention")
    choose(page, "Head", "2")
    settle(page)
    headings = [heading.text for heading in report_in(download(page, "Report (HTML)", tmp_path)).select("h3")]
    assert [heading for heading in headings if ", head " in heading] == ["Layer 1, head 2"]
