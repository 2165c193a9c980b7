"""Work outlasts a change of page, a reload and a restart, and only its user ends it."""

import io
import zipfile

from playwright.sync_api import expect

from heedmap.app.workspace import Workspace
from tests.browser.driver import (
    add_to_report,
    button,
    choose,
    go_to,
    new_page,
    open_offline,
    open_stored,
    press,
    saved_by,
    serving,
    settle,
    type_in,
    upload,
    wait_until,
)
from tests.browser.proxy import forwarding

WORDS = "source\n" + "\n".join(f"{first}{last}at" for first in "bcdfghlmpst" for last in "aeilory" * 4)


def test_a_run_goes_on_unwatched_and_can_be_stopped_cancelled_renamed_and_deleted(app, page, home, tmp_path):
    sidebar = page.get_by_test_id("stSidebar")
    page.goto(f"{app}/dataset?dataset_model=pronouncer")
    press(page, "Run an upload")
    choose(page, "Method", "Shapley values")
    upload(page, "words.csv", WORDS)
    button(page, "Run").dblclick()
    expect(sidebar.get_by_text("words.csv on pronouncer, by shapley values")).to_have_count(1)
    go_to(page, "Workspace")
    wait_until(page, lambda: any(home.glob("drafts/*/results/part-*")))
    go_to(page, "Data set")
    button(page, "Stop and keep what is done").click()
    expect(page.get_by_text("This run was stopped after")).to_be_visible()

    button(page, "Finish the run").click()
    expect(button(sidebar, "Cancel")).to_be_visible()
    page.goto(f"{app}/workspace")  # a new visit
    button(sidebar, "Cancel").click()
    expect(sidebar.get_by_test_id("stProgress")).to_have_count(0)
    wait_until(page, lambda: not any(home.glob("drafts/*")))

    type_in(page, "Name", "<s>first</s> try")
    wait_until(page, lambda: b"<s>first</s> try" in (home / "workspace.sqlite").read_bytes())
    settle(page)
    with zipfile.ZipFile(io.BytesIO(saved_by(page, "Download", tmp_path).read_bytes())) as files:
        assert "batch.json" in files.namelist()
    button(page, "Delete").click()
    button(page, "Undo").click()
    button(page, "Open").click()
    expect(page.get_by_role("combobox", name="Run")).to_have_value("<s>first</s> try")
    expect(page.get_by_text("This run was stopped after")).to_be_visible()


def test_the_report_takes_double_clicks_and_opens_on_another_server(app, page, home, browser, tmp_path):
    page.goto(f"{app}/saved")
    for number, task in enumerate(("qa", "seq2seq", "graph"), start=1):
        open_stored(page, task)
        add_to_report(page, number, clicks=2)
    go_to(page, "Report")
    names = page.get_by_role("textbox", name="Name")
    expect(names).to_have_count(3)
    page.get_by_role("textbox", name="Your note").first.fill("Look at the year.")
    type_in(page, "Title", "Bridges")
    settle(page)
    button(page, "Remove").first.scroll_into_view_if_needed()
    place = button(page, "Remove").first.bounding_box()
    for _ in range(2):  # a slow double click: the page is redrawn in between
        page.mouse.click(place["x"] + 9, place["y"] + 9)
        expect(page.get_by_text("Removed “When?”.")).to_be_visible()
        settle(page)
    expect(names).to_have_count(2)
    button(page, "Undo").click()
    expect(names).to_have_count(3)

    with serving(env={"HEEDMAP_HOME": str(home)}) as restarted:
        page.goto(f"{restarted}/collection")
        expect(page.get_by_text(f"Kept on this machine, in {home}")).to_be_visible()
        settle(page)
        report = open_offline(browser, saved_by(page, "Download report", tmp_path))
    expect(report.locator("h1")).to_have_text("Bridges")
    expect(report.locator("h2")).to_have_text(["1. When?", "2. knight", "3. Node 3 (member) of motifs"])
    expect(report.locator(".hm-remark").first).to_contain_text("Look at the year.")


def test_with_a_damaged_workspace_a_page_says_so_and_a_slow_step_can_still_be_cancelled(app, page, home):
    home.mkdir()
    (home / "workspace.sqlite").write_text("scribbled on" * 99)
    page.goto(f"{app}/seq2seq?seq2seq_method=Shapley+values&seq2seq_samples=1000&seq2seq_view=What+if")
    expect(page.get_by_test_id("stSidebar")).to_contain_text("is damaged")
    settle(page)
    # A short word has so few subsets that a fast machine is done with them before a bar is drawn.
    type_in(page, "Source", "antidisestablishment")
    expect(page.get_by_text("Explaining:")).to_be_visible()
    button(page, "Cancel").click()
    expect(page.get_by_text("Explaining was cancelled.")).to_be_visible()
    settle(page)
    button(page, "Start again").click()
    expect(button(page, "Cancel")).to_be_visible()
    go_to(page, "Report")
    expect(page.get_by_test_id("stMain").get_by_role("alert")).to_contain_text("is damaged")


def test_a_shared_server_warns_first_and_keeps_nothing_past_the_visit(page, home, browser, tmp_path):
    with serving("--shared", env={"HEEDMAP_HOME": str(home), "TMPDIR": str(tmp_path)}) as address:
        page.goto(f"{address}/saved")
        open_stored(page, "qa")
        add_to_report(page, 1)
        go_to(page, "Report")
        expect(page.get_by_text("keeps nothing past your visit")).to_be_visible()
        expect(page.get_by_role("textbox", name="Name")).to_have_value("When?")
        other = new_page(browser)
        other.goto(f"{address}/workspace")
        expect(other.get_by_text("Nothing is kept yet")).to_be_visible()
        assert len(list(tmp_path.glob("heedmap-*"))) == 1
        page.close()
        wait_until(other, lambda: not any(tmp_path.glob("heedmap-*")))
    assert not home.exists()


def test_a_visitor_through_a_proxy_cannot_reach_the_operators_workspace(app, page, browser):
    page.goto(f"{app}/saved")
    open_stored(page, "qa")
    add_to_report(page, 1)
    with forwarding(app) as proxy:
        visitor = new_page(browser)
        visitor.goto(f"{proxy}/workspace")
        expect(visitor.get_by_text("Nothing is kept yet")).to_be_visible()
        visitor.close()
    go_to(page, "Report")
    expect(page.get_by_role("textbox", name="Name")).to_have_value("When?")


def test_a_full_workspace_is_paged_and_searched_and_keeps_its_place(app, page, home):
    for number in range(1, 26):
        with Workspace(home).adding("run", "qa", f"Run {number}") as draft:
            draft.details |= {"summary": "", "stopped": False}
    names = page.get_by_role("textbox", name="Name", exact=True)
    page.goto(f"{app}/workspace")
    expect(names).to_have_count(10)

    page.get_by_test_id("stPagination").get_by_text("3", exact=True).click()
    expect(names).to_have_count(5)
    settle(page)
    button(page, "Delete").first.click()
    expect(page.get_by_text("Removed “Run 5”.")).to_be_visible()
    go_to(page, "Report")
    page.go_back()
    expect(names.first).to_have_value("Run 4")

    type_in(page, "Search", "question")
    expect(names.first).to_have_value("Run 25")
    type_in(page, "Search", "no such run")
    expect(page.get_by_text("Nothing that is kept matches.")).to_be_visible()
