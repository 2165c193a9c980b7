"""A page never shows one thing under another's name."""

import json
import shutil

import numpy as np
from playwright.sync_api import expect

import heedmap
from tests.browser.driver import (
    STORED,
    button,
    choose,
    click_cell,
    go_to,
    pick_first,
    press,
    saved_by,
    settle,
    text_of,
    type_in,
    upload,
    upload_graph,
)
from tests.support import ASSETS

QUICK_PAGE = "seq2seq?seq2seq_view=What+if"  # a view with no checks and no charts


def box(page, label):
    return page.get_by_role("combobox", name=label, exact=True)


def test_a_model_trained_during_a_visit_home_is_the_one_explained_and_a_second_is_added(app, page, tmp_path):
    def train_and(wander):
        button(page, "Train").click()
        expect(page.get_by_test_id("stSidebar").get_by_text("trained on pairs.csv: training")).to_be_visible()
        wander()
        button(page, "Stop and keep the model").click()

    def visit_home():
        go_to(page, "Home", "See why a model gave its output")
        expect(button(page.get_by_test_id("stSidebar"), "Cancel")).to_be_visible()
        go_to(page, "Sequence generation")
        page.get_by_text("Train a model on my own pairs").click()

    page.goto(f"{app}/{QUICK_PAGE}")
    settle(page)
    page.get_by_text("Train a model on my own pairs").click()
    upload(page, "pairs.csv", "\n".join(f"{n};{str(n)[::-1]}" for n in range(1000, 1060)), "Pairs to learn from")
    page.get_by_role("spinbutton", name="Epochs").fill("5000")
    page.keyboard.press("Enter")
    settle(page)
    train_and(visit_home)
    expect(box(page, "Model")).to_have_value("trained on pairs.csv")
    settle(page)
    model = heedmap.load(saved_by(page, "Download checkpoint", tmp_path))
    source = text_of(page.get_by_role("textbox", name="Source"))
    assert source.isdigit()
    expect(page.locator(".hm-answer")).to_have_text(model.predict(source=source).output or "(empty)")

    train_and(lambda: None)
    expect(box(page, "Model")).to_have_value("trained on pairs.csv (2)")
    page.wait_for_url("**/*model_opened=*")
    settle(page)
    page.reload()
    expect(box(page, "Model")).to_have_value("trained on pairs.csv (2)")
    settle(page)
    box(page, "Model").click()
    expect(page.get_by_role("option", name="trained on")).to_have_count(2)


def test_picking_the_example_that_was_typed_over_explains_that_example(app, page):
    explained = page.locator(".hm-text").first
    page.goto(f"{app}/seq2seq")
    expect(explained).to_have_text("knight")
    type_in(page, "Source", "cough")
    expect(explained).to_have_text("cough")
    expect(box(page, "Example")).to_have_value("My own text")
    choose(page, "Example", "knight")
    expect(explained).to_have_text("knight")
    choose(page, "Example", "My own text")
    expect(explained).to_have_text("cough")
    upload(page, "words.txt", "knight\nlamb\n")
    expect(box(page, "Line")).to_have_value("1. knight")
    expect(explained).to_have_text("knight")


def test_a_contrast_past_a_lowered_limit_is_dropped_and_the_picker_stays(app, page):
    page.goto(f"{app}/seq2seq")
    press(page, "T")
    expect(page.get_by_text("Output, up to “T”")).to_be_visible()
    box(page, "Why this, and not…").fill("D")
    page.keyboard.press("Enter")
    expect(page.get_by_text("“T” against “D”").first).to_be_visible()
    page.get_by_text("Expert settings").click()
    page.get_by_role("spinbutton", name="Most tokens").fill("2")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Output, up to “N”")).to_be_visible()
    expect(box(page, "Why this, and not…")).to_have_value("")
    expect(page.locator(".hm-error")).to_have_count(0)


def test_a_runner_up_is_still_explained_after_a_look_at_another_example(app, page):
    first, second = list(json.loads((ASSETS / "examples" / "qa.json").read_bytes()))[:2]
    remark = page.get_by_text("not the model's own answer")
    page.goto(f"{app}/qa")
    settle(page)
    pick_first(page, box(page, "Explain another answer"))
    before = remark.inner_text()
    choose(page, "Example", second)
    expect(remark).to_have_count(0)
    settle(page)
    choose(page, "Example", first)
    expect(remark).to_have_text(before)


def test_a_row_opens_with_its_runs_method_and_back_returns_to_the_table(app, page):
    page.goto(f"{app}/{QUICK_PAGE}&seq2seq_method=Shapley+values&seq2seq_samples=2")
    expect(box(page, "Method")).to_have_value("Shapley values")
    go_to(page, "Data set")
    press(page, "Run an upload")
    choose(page, "Model", "pronouncer")
    choose(page, "Method", "Occlusion")
    upload(page, "words.csv", "source\nlamb\nphone")
    button(page, "Run").click()
    table = page.get_by_test_id("stDataFrame").last
    expect(table).to_be_visible()
    settle(page)
    click_cell(page, -1, 0)
    expect(page.locator("h1")).to_have_text("Sequence generation")
    expect(page.locator(".hm-answer")).to_have_text("L AE1 M")
    expect(box(page, "Method")).to_have_value("Occlusion")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Data set")
    settle(page)
    expect(box(page, "Model")).to_have_value("pronouncer")
    expect(table).to_be_visible()
    page.reload()
    expect(box(page, "Run")).to_have_value("words.csv on pronouncer, by occlusion")


def test_one_graphs_accuracy_and_checkpoint_are_not_shown_under_another(app, page):
    def nodes(shift):
        return "id,label,size\n" + "\n".join(f"{n},{'ab'[(n + shift) % 2]},{n % 2}.{n}" for n in range(40))

    page.goto(f"{app}/graph?graph_view=What+if")
    press(page, "My own")
    edges = "source,target,type\n" + "\n".join(f"{n},{(n + 2) % 40},undirected" for n in range(40))
    upload_graph(page, ("nodes.csv", nodes(0)), ("edges.csv", edges))
    page.get_by_role("spinbutton", name="Most epochs").fill("5")
    button(page, "Train").click()
    expect(page.get_by_text("Training finished")).to_be_visible()
    upload(page, "nodes.csv", nodes(1), "Node table")  # the same name and sizes, with other labels
    expect(page.get_by_text("Training finished")).to_have_count(0)
    settle(page)
    expect(button(page, "Train")).to_be_visible()
    expect(button(page, "Download checkpoint")).to_have_count(0)


def test_a_name_typed_after_a_checkpoint_was_uploaded_is_used(app, page, tmp_path):
    page.goto(f"{app}/{QUICK_PAGE}")
    settle(page)
    choose(page, "Model", "Another model…")
    archive = shutil.make_archive(tmp_path / "mine", "zip", STORED / "seq2seq")
    dialog = page.get_by_role("dialog")
    dialog.locator("input[type=file]").set_input_files(archive)
    expect(box(page, "Model")).to_have_value("mine.zip")
    settle(page)
    choose(page, "Model", "Another model…")
    type_in(page, "Hugging Face id or folder", str(tmp_path))
    expect(dialog.get_by_role("alert")).to_be_visible()  # the folder is empty
    type_in(page, "Hugging Face id or folder", "bit-patterns")
    expect(box(page, "Model")).to_have_value("bit-patterns")
    expect(page.get_by_role("textbox", name="Source")).to_have_value(first_example("bit-patterns"))


def first_example(model):
    return json.loads((ASSETS / "examples" / "seq2seq.json").read_bytes())[model][0]


def test_each_saved_result_opens_on_a_head_that_it_kept(app, page):
    stored = json.loads((STORED / "qa" / "result.json").read_bytes())
    maps = stored["attention"][0] | {"layers": ["Layer 1"], "head_count": 4}
    weights, overview = maps["heads"][0]["weights"], np.full((1, 4, 2, 2), 0.5).tolist()
    page.goto(f"{app}/saved?qa_view=Attention")
    for head in (1, 3):
        kept = maps | {"heads": [{"layer": 0, "head": head, "weights": weights}], "overview": overview}
        upload(page, f"head {head}.json", json.dumps(stored | {"attention": [kept]}))
        expect(page.get_by_role("heading", name=f"head {head + 1}")).to_be_visible()
        expect(page.locator(".js-plotly-plot .hm image")).to_be_visible()
