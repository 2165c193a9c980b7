"""Finding a data set's failures, and comparing two runs."""

import csv
import io

import pytest
from playwright.sync_api import expect

import heedmap
from tests.browser.driver import choose, click_cell, go_to, pick_first, press, settle, type_in, upload
from tests.cases.chat import AGENT_TEMPLATE, tiny_chat


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two methods over six questions, of which two about rivers have labels that the model cannot match."""
    inputs = [
        {
            "id": f"q{at}",
            "question": "When did it open?",
            "passage": f"The mill opened in {1851 + at} at last.",
            "label": "never" if at > 3 else str(1851 + at),
            "topic": "rivers" if at > 2 else "mills",
        }
        for at in range(6)
    ]
    model, folder = heedmap.load("qanet"), tmp_path_factory.mktemp("runs")
    return [heedmap.batch(model, inputs, folder / method, method=method).folder for method in ("occlusion", "gradient")]


def listed(page, button="These rows (CSV)"):
    with page.expect_download() as saved:
        page.get_by_role("button", name=button).first.click()
    return list(csv.DictReader(io.StringIO(saved.value.path().read_text(encoding="utf-8-sig"))))


def open_run(app, page, folder):
    page.goto(f"{app}/dataset")
    press(page, "Open a batch folder")
    type_in(page, "A folder that `heedmap batch` wrote", str(folder))
    expect(page.get_by_text("explained by occlusion")).to_be_visible()
    settle(page)


def test_a_click_on_the_worst_slice_lists_its_inputs(app, page, runs):
    open_run(app, page, runs[0])

    click_cell(page, 0, 0)
    expect(page.get_by_text("Only the inputs where topic is “rivers”")).to_be_visible()
    press(page, "Wrong (2)")
    settle(page)
    assert [(row["Id"], row["topic"]) for row in listed(page)] == [("q4", "rivers"), ("q5", "rivers")]

    click_cell(page, 1, 1)
    expect(page.locator(".hm-answer")).to_have_text(["1856"])
    go_to(page, "Data set")
    page.get_by_role("button", name="Show all inputs").click()
    expect(page.get_by_text("All (6)")).to_be_visible()


def test_a_click_on_the_confusion_matrix_lists_that_cell(app, page):
    page.goto(f"{app}/dataset")
    expect(page.get_by_text("Confusion matrix")).to_be_visible()
    settle(page)
    missed = [row["Id"] for row in listed(page) if (row["Label"], row["Prediction"]) == ("0", "1")]

    click_cell(page, 1, 0, x=page.get_by_test_id("stDataFrame").nth(1).bounding_box()["width"] - 30)

    expect(page.get_by_text("the label is “0” and the prediction is “1”")).to_be_visible()
    assert missed and [row["Id"] for row in listed(page)] == missed


def test_the_page_opens_on_a_finding_whose_rows_open_with_their_right_answer(app, page):
    page.goto(f"{app}/dataset")
    finding = page.get_by_text("“Bed number” differs from the baseline in 190 rows. Without it,")
    expect(finding).to_be_in_viewport()

    page.get_by_role("button", name="Show rows").first.click()
    expect(page.get_by_role("button", name="Hide rows")).to_be_visible()
    settle(page)
    first = listed(page)[0]
    assert first["Without it"] == first["Label"] != first["Prediction"]

    click_cell(page, 0, 0)
    expect(page.get_by_text(f"Its right answer is “{first['Label']}”, so this prediction is wrong")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("button", name="Hide rows")).to_be_visible()


def test_an_edit_shows_the_answers_that_it_changes(app, page, runs):
    open_run(app, page, runs[0])

    page.get_by_label("Words", exact=True).fill("1853")
    page.get_by_label("Become").fill("1999")
    page.get_by_role("button", name="Try it").click()

    expect(page.get_by_text("The edit applies to 1 row, and changes 1 prediction")).to_be_visible(timeout=60_000)
    settle(page)
    (row,) = listed(page, "Every edited row (CSV)")
    assert (row["id"], row["before"], row["after"]) == ("q2", "1853", "1999")


def test_a_batch_with_no_findings_is_tested_at_a_click(app, page, tmp_path):
    inputs = [{"question": "When did it open?", "passage": "The mill opened in 1851."}]
    open_run(app, page, heedmap.batch("qanet", inputs, tmp_path, method="occlusion", findings=False).folder)

    page.get_by_role("button", name="Test patterns on the model").click()

    expect(page.get_by_text("It takes 16 different inputs")).to_be_visible(timeout=60_000)


def test_an_upload_shows_its_accuracy_and_wrong_rows_while_it_is_explained(app, page):
    passage = "The mill by the river opened in {}. " + "It stood on a hill, and many people came to see it. " * 12
    rows = [f'q{at},When did it open?,"{passage.format(1800 + at)}",{1800 + at - (at == 7)}' for at in range(100)]
    page.goto(f"{app}/dataset")
    press(page, "Run an upload")
    choose(page, "Model", "qanet")
    upload(page, "mills.csv", "\n".join(["id,question,passage,label", *rows]))
    page.get_by_role("button", name="Run", exact=True).click()

    expect(page.get_by_text("The wrong inputs are explained first")).to_be_visible(timeout=60_000)
    expect(page.get_by_role("cell", name="q7", exact=True)).to_be_visible()
    expect(
        page.get_by_role("cell", name="Verdict").or_(page.get_by_role("columnheader", name="Verdict"))
    ).to_be_visible(timeout=60_000)
    page.get_by_role("button", name="Stop and keep what is done").click()

    expect(page.get_by_text("This run was stopped after")).to_be_visible(timeout=60_000)
    expect(page.get_by_text("All (100)")).to_be_visible()


def test_a_compared_row_opens_both_explanations(app, page, runs):
    open_run(app, page, runs[0])
    press(page, "Compare with another run")
    press(page, "A batch folder")
    type_in(page, "Run B's folder", str(runs[1]))
    expect(page.get_by_text("Flipped (0)")).to_be_visible()
    settle(page)

    click_cell(page, 0, 0)

    answer = heedmap.compare(*runs).rows["prediction_a"][0]
    expect(page.locator(".hm-headline .hm-answer")).to_have_text([answer, answer])
    expect(page.locator(".hm-painted")).to_have_count(2)
    for method in ("Occlusion for", "Gradient for"):
        expect(page.get_by_text(method)).to_be_visible()


def test_a_doubt_about_the_labels_is_a_control_and_the_answer_marks_the_run(app, page):
    page.goto(f"{app}/dataset")
    press(page, "Run an upload")
    choose(page, "Model", "gat-motifs")
    upload(page, "nodes.csv", "node,label\n0,1\n1,4")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_text("The labels (1 to 4) do not show").first).to_be_visible(timeout=60_000)

    pick_first(page, page.get_by_label("Your answer"), "from 1")
    page.get_by_role("button", name="Run", exact=True).click()

    expect(page.get_by_text("2 inputs have a label")).to_be_visible(timeout=60_000)


def test_a_patients_units_are_asked_for_and_warnings_are_shown(app, page):
    page.goto(f"{app}/dataset")
    press(page, "Run an upload")
    choose(page, "Model", "icu-risk")
    upload(page, "ward.csv", "patient,hours,code,value\nA,1,HR,80\nA,2,Bilirubin,17\nB,1,HR,130\nB,2,Zinc,9", "Inputs")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_label("Your answer")).to_be_visible(timeout=60_000)

    pick_first(page, page.get_by_label("Your answer"), "SI")
    page.get_by_role("button", name="Run", exact=True).click()

    expect(page.get_by_text("With warnings (2)")).to_be_visible(timeout=60_000)
    settle(page)
    assert "Zinc" in listed(page)[1]["Warnings"]


def test_an_agents_turns_are_filtered_by_what_was_found_in_them(app, page, tmp_path):
    calls = [{"role": "assistant", "function_call": {"name": "find", "arguments": {"id": one}}} for one in ("A7", "B2")]
    log = [{"role": "user", "content": "Find A7."}, calls[0], {"role": "tool", "content": "None."}, calls[1]]
    model = heedmap.wrap(*tiny_chat(template=AGENT_TEMPLATE))
    open_run(app, page, heedmap.batch(model, [log], tmp_path, method="occlusion", check=False, turn="all").folder)

    press(page, "Argument in no source (1)")
    settle(page)

    assert [row["Id"] for row in listed(page)] == ["0/turn-2"]
