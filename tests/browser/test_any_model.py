"""A model that the app was started with in code, and one of any kind that is named on the home page."""

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.browser.driver import choose, download, go_to, open_offline, pick_first, press, settle, type_in, upload
from tests.cases.heads import noise, tiny_bert, tiny_vit


def test_a_module_opens_on_its_example_and_takes_an_uploaded_table(app, page):
    page.goto(app)
    page.get_by_role("button", name="Open sensors").click()
    expect(page.locator(".hm-answer")).to_have_text("worn bearing")

    rows = [f"{step},0,0,0,{2 if 5 <= step <= 7 else 0}" for step in range(24)]
    upload(page, "machine.csv", "\n".join(["time,Current,Pressure,Vibration,Temperature", *rows]))
    expect(page.locator(".hm-answer")).to_have_text("overheating")
    choose(page, "Values for", "Cells")
    expect(page.locator(".js-plotly-plot").first).to_contain_text("temperature")

    press(page, "Attention")
    expect(page.get_by_text("encoder.layers.1.self_attn").first).to_be_visible()
    settle(page)


def test_a_module_asks_about_rows_that_may_be_listed_newest_first(app, page):
    page.goto(app)
    page.get_by_role("button", name="Open sensors").click()
    expect(page.locator(".hm-answer")).to_have_text("worn bearing")

    rows = [f"{cycle},0,0,0,{2 if 5 <= cycle <= 7 else 0}" for cycle in reversed(range(24))]
    upload(page, "machine.csv", "\n".join(["Zyklus,Current,Pressure,Vibration,Temperature", *rows]))
    expect(page.get_by_text("its column 'Zyklus' counts down")).to_be_visible()
    choose(page, "Your answer", "The first row is the newest")
    expect(page.locator(".hm-answer")).to_have_text("overheating")
    choose(page, "Values for", "Features")
    expect(page.get_by_text("“temperature”").first).to_be_visible()
    expect(page.get_by_text("Your choices: The first row is the newest.")).to_be_visible()


def test_a_module_remembers_how_dates_are_written_under_the_same_headers(app, page):
    page.goto(app)
    page.get_by_role("button", name="Open sensors").click()
    expect(page.locator(".hm-answer")).to_have_text("worn bearing")

    header = "date,Current,Pressure,Vibration,Temperature"
    upload(page, "first.csv", f"{header}\n01/02/2024,0,0,0,2\n02/01/2024,0,0,0,2")
    choose(page, "Your answer", "Day, month, year")
    expect(page.get_by_text("Your choices: Day, month, year.")).to_be_visible()
    settle(page)
    page.reload()
    settle(page)
    upload(page, "second.csv", f"{header}\n03/04/2024,0,0,2,0\n04/03/2024,0,0,2,0")
    expect(page.get_by_text("earlier file with these headers: Day, month, year.")).to_be_visible()
    expect(page.locator(".hm-answer")).to_be_visible()


def test_a_visitor_cannot_name_code(app, page, tmp_path):
    (tmp_path / "mine.py").write_text("import pathlib\npathlib.Path(__file__).with_name('was_run').touch()")
    page.goto(app)
    type_in(page, "Open any model", f"{tmp_path / 'mine.py'}:build")
    expect(page.get_by_role("alert")).to_contain_text("mine.py")
    assert not (tmp_path / "was_run").exists()


def test_a_named_image_model_gets_its_form_and_paints_the_upright_photo(app, page, browser, tmp_path):
    for part in tiny_vit():
        part.save_pretrained(tmp_path / "vit")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise(300, 200).save(tmp_path / "photo.jpg", exif=exif)

    page.goto(app)
    type_in(page, "Open any model", str(tmp_path / "vit"))
    expect(page.get_by_text("Upload a file as “Image”.")).to_be_visible()
    page.get_by_test_id("stFileUploader").locator("input").set_input_files(tmp_path / "photo.jpg")

    patches = page.locator(".hm-image span[title]")
    expect(patches).to_have_count(9)
    box = patches.first.bounding_box()
    assert box["height"] / box["width"] == pytest.approx(1.5, abs=0.05)
    press(page, "Attention")
    expect(page.get_by_text("The attention that the class token gives")).to_be_visible()
    settle(page)
    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.locator(".hm-image span[title]").first).to_be_visible()
    go_to(page, "Workspace")
    go_to(page, "More models")
    expect(page.get_by_text("photo.jpg").first).to_be_visible()


def test_a_scan_whose_range_is_unknown_is_asked_and_then_painted(app, page, tmp_path):
    for part in tiny_vit():
        part.save_pretrained(tmp_path / "vit")
    noise(300, 200).convert("L").convert("I").point(lambda level: 8 * level - 1000).save(tmp_path / "ct.tif")

    page.goto(app)
    type_in(page, "Open any model", str(tmp_path / "vit"))
    expect(page.get_by_text("Upload a file as “Image”.")).to_be_visible()
    page.get_by_test_id("stFileUploader").locator("input").set_input_files(tmp_path / "ct.tif")
    expect(page.get_by_text("it does not say which are black and white")).to_be_visible()
    choose(page, "Your answer", "Its darkest pixel is black, and its brightest white")

    expect(page.locator(".hm-image span[title]")).to_have_count(9)
    type_in(page, "Black and white levels", "-160,240")
    expect(page.get_by_text("-160 as black and 240 as white")).to_be_visible()
    expect(page.get_by_text("Your choices")).to_have_count(0)


def test_a_tagger_asks_which_of_two_words_is_meant(app, page, tmp_path):
    for part in tiny_bert("BertForTokenClassification"):
        part.save_pretrained(tmp_path / "tagger")
    page.goto(app)
    type_in(page, "Open any model", str(tmp_path / "tagger"))
    type_in(page, "Word to explain", "the")

    expect(page.get_by_text("The text has “the” 2 times")).to_be_visible()
    pick_first(page, page.get_by_role("combobox", name="Your answer"))
    expect(page.get_by_text("Tag of “the”")).to_be_visible()
