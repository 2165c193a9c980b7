from playwright.sync_api import expect

from tests.browser.driver import choose, download, open_offline, press, settle, type_in, upload_graph

NAMES = [f"<s>town {at}" for at in range(60)]
NODES = "id;label;size\n" + "\n".join(
    f"{name};{['farm', 'port'][at % 2] if at < 50 else ''};{at % 2 * 3},{at}" for at, name in enumerate(NAMES)
)
EDGES = "source,target\n" + "\n".join(f"{NAMES[at]},{NAMES[(at + 2) % 60]}" for at in range(60))


def test_upload_train_explain_move_by_a_click_and_open_the_report(app, page, browser, tmp_path):
    page.goto(f"{app}/graph")
    expect(page.get_by_text("matches its label")).to_be_visible()

    press(page, "My own")
    upload_graph(page, ("nodes.csv", NODES), ("edges.csv", EDGES))
    expect(page.get_by_text("edges.csv does not say whether its edges run one way or both")).to_be_visible()
    settle(page)
    choose(page, "Your answer", "Undirected: both ways")
    expect(page.get_by_text("60 nodes (50 labelled)")).to_be_visible()
    expect(page.locator(".hm-warning").first).to_contain_text("features")  # gat-motifs does not fit it
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_role("button", name="Download checkpoint")).to_be_visible()
    type_in(page, "Node", NAMES[55])
    expect(page.locator(".hm-detail")).to_contain_text(f"no label · node {NAMES[55]}")
    expect(page.locator(".hm-answer")).to_have_text("port")
    settle(page)

    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.locator(".hm-chart").first.get_by_text(NAMES[53])).to_be_visible()

    picture = page.locator(".js-plotly-plot").filter(has_text=NAMES[53]).first
    picture.scroll_into_view_if_needed()
    label = picture.get_by_text(NAMES[53]).first
    page.mouse.click(*label.evaluate(MARKER_OF), delay=100)
    expect(page.get_by_role("textbox", name="Node")).to_have_value(NAMES[53])


MARKER_OF = """label => {
    const at = [...label.closest('.trace').querySelectorAll('.textpoint')].indexOf(label.closest('.textpoint'));
    const box = label.closest('.trace').querySelectorAll('.point')[at].getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
}"""


PAYERS = "account,kind,size\n" + "\n".join(f"a{at},{['farm', 'port'][at % 2]},{at % 2 * 3}.{at}" for at in range(40))
PAYMENTS = "payee,payer\n" + "\n".join(f"a{at},a{(at + 2) % 40}" for at in range(40))


def test_doubts_are_asked_and_a_trained_model_remembers_the_answers(app, page):
    page.goto(f"{app}/graph")
    press(page, "My own")
    upload_graph(page, ("accounts.csv", PAYERS), ("payments.csv", PAYMENTS))
    expect(page.get_by_text("payments.csv does not say whether")).to_be_visible()
    settle(page)
    choose(page, "Your answer", "Undirected: both ways")
    expect(page.get_by_text("40 nodes (0 labelled), 80 one-way edges")).to_be_visible()
    settle(page)
    choose(page, "Edges", "Directed")
    expect(page.get_by_text("either of 'payee', 'payer' could be their source")).to_be_visible()
    settle(page)
    choose(page, "Source column", "payer")
    expect(page.get_by_text("40 nodes (0 labelled), 40 one-way edges")).to_be_visible()
    settle(page)
    choose(page, "Label column", "kind")
    expect(page.get_by_text("40 nodes (40 labelled)")).to_be_visible()
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_role("button", name="Download checkpoint")).to_be_visible()
    settle(page)

    page.get_by_role("button", name="Undo my choices").click()

    expect(page.get_by_role("button", name="Undo my choices")).to_be_hidden()
    settle(page)
    expect(page.get_by_text("40 nodes (40 labelled), 40 one-way edges")).to_be_visible()
