from playwright.sync_api import expect

import heedmap
from tests.browser.driver import choose, download, go_to, open_offline, press, settle, type_in, upload
from tests.models.graph.test_graph_sets import ASPIRIN, TABLE


def test_type_edit_and_train_on_molecules_and_then_explain_a_link(app, page, browser, tmp_path):
    page.goto(f"{app}/whole_graph")
    expect(page.get_by_role("img", name="The structure of CC(C)Cc1")).to_be_visible()
    type_in(page, "SMILES", "C1CC")
    expect(page.get_by_role("alert")).to_contain_text("not a valid SMILES string")
    type_in(page, "SMILES", "CCCCO")
    expect(page.locator(".hm-detail")).to_have_text("CCCCO")
    settle(page)
    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    assert report.locator(".hm-molecule img").first.evaluate("picture => picture.naturalWidth") > 100

    press(page, "What if")
    press(page, "Edit the input")
    type_in(page, "Edited SMILES", "CCCCCCCCO")
    expect(page.locator(".hm-molecule")).to_have_count(2)
    _, butanol, octanol = map(float, page.locator(".hm-answer").all_inner_texts())
    assert octanol < butanol - 1

    press(page, "Evidence")
    press(page, "A file")
    upload(page, "halogens.csv", TABLE.partition("\n")[2])  # with no header
    expect(page.get_by_text("halogens.csv holds 60 molecules")).to_be_visible()
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_text("test molecules (scaffold split)")).to_be_visible()
    expect(page.locator(".hm-answer")).to_have_text("no")
    settle(page)
    choose(page, "Molecule", "ClCC1CC1, labelled yes")
    expect(page.locator(".hm-answer")).to_have_text("yes")

    go_to(page, "Links")
    expect(page.get_by_text("Its own edge is hidden from the model")).to_be_visible()
    type_in(page, "Second node", "Napoleon")
    expect(page.locator(".hm-detail")).to_contain_text("Napoleon · not linked in the graph")


def test_a_molecules_figure_stays_a_drawing(browser, tmp_path):
    result = heedmap.load("gat-solubility").explain(smiles=ASPIRIN, method="gradient")
    svg = heedmap.export(result, tmp_path / "why.svg").read_text(encoding="utf-8")
    assert svg.count("<circle") == 13 and "bond-12" in svg and "<image" not in svg
