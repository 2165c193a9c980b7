import pandas as pd
from playwright.sync_api import expect

import heedmap
from heedmap.app.figures.risk_timeline import percent
from tests.browser.driver import choose, download, open_offline, press, settle, upload
from tests.cases.risk import synthetic_events


def test_upload_choose_a_patient_edit_a_value_and_open_the_report(app, page, browser, tmp_path):
    page.goto(f"{app}/risk")
    expect(page.get_by_text("Raised the risk")).to_be_visible()
    expect(page.get_by_text("not a medical device")).to_have_count(1)

    events = synthetic_events(1)
    odd = pd.DataFrame([{"hours": 30, "code": "<s>shoe size", "value": 44}])
    both = pd.concat([synthetic_events().assign(patient="first"), pd.concat([events, odd]).assign(patient="second")])
    upload(page, "ward.csv", "Ward 7\n" + both.to_csv(index=False, sep=";", decimal=","))
    expect(page.get_by_text("This file holds 2 patients")).to_be_visible()
    choose(page, "Patient", "second")
    model = heedmap.load("icu-risk")
    expected = model.predict(events=events)
    headline = f"{percent(expected.risk_before)} → {percent(expected.risk)}"
    expect(page.locator(".hm-answer")).to_have_text(headline)
    expect(page.get_by_text("<s>shoe size (1)")).to_be_visible()
    settle(page)
    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.locator(".hm-answer")).to_have_text(headline)

    press(page, "What if")
    press(page, "Edit the input")
    page.get_by_test_id("stCheckbox").get_by_text("Remove").click()
    expect(page.get_by_role("heading", name="After")).to_be_visible()
    expect(page.locator(".js-plotly-plot")).to_have_count(2)

    press(page, "Evidence")
    page.get_by_role("button", name="Jump to the steepest rise").click()
    steepest = model.predict(events=events, at=model.steepest_rise(events=events))
    expect(page.locator(".hm-answer")).to_have_text(f"{percent(steepest.risk_before)} → {percent(steepest.risk)}")
