"""Starting the real app and driving it in headless Chromium. Tests and benchmarks both use this."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlparse

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

STORED = Path(__file__).parents[1] / "formats" / "1"
PATIENCE = 120_000  # milliseconds
MOMENT = 6_000
TABLE_ROW = 33  # pixels, as is the header
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Refused by the browser itself, since to intercept requests would send each through Python and switch the cache off.
THIS_MACHINE_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
# With no GPU, painting spinners and fades costs more than running the app.
NO_ANIMATION = """
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("*, ::before, ::after { animation: none !important; transition: none !important }");
    document.adoptedStyleSheets = [sheet];
"""

expect.set_options(timeout=PATIENCE)


def chromium_path():
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("HEEDMAP_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextmanager
def serving(*arguments, command=None, env=None, cwd=None):
    """Run `heedmap app` on a free port of 127.0.0.1, and yield its address.

    Its workspace is empty and temporary, unless `env` names one in HEEDMAP_HOME.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*(command or [sys.executable, "-m", "heedmap.app.cli"]), "app", "--headless", f"--port={port}"]
    address = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as workspace:
        environment = {**os.environ, "HEEDMAP_HOME": workspace, **(env or {})}
        server = subprocess.Popen([*command, *arguments], stdout=log, stderr=log, env=environment, cwd=cwd)
        try:
            while not _answers(address):
                assert server.poll() is None, "the server stopped"
                time.sleep(0.05)
            yield address
        finally:
            server.kill()
            server.wait()
            log.seek(0)
            print(log.read()[-6000:])


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=[*QUIET, *THIS_MACHINE_ONLY])
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, width=1366, height=900, **settings):
    """A new visitor. Requests beyond this machine are refused, and listed in `page.outside`."""
    context = browser.new_context(viewport={"width": width, "height": height}, **settings)
    context.set_default_timeout(PATIENCE)
    context.add_init_script(NO_ANIMATION)
    page = context.new_page()
    page.outside = []

    def note_if_outside(request):
        address = urlparse(request.url)
        if address.scheme in ("http", "https") and address.hostname != "127.0.0.1":
            page.outside.append(request.url)

    context.on("request", note_if_outside)
    return page


def settle(page):
    """Wait until the page has run and no progress bar is left outside the sidebar, and fail if it crashed."""
    page.wait_for_function(
        """() => {
            const idle = document.querySelector('[data-test-script-state="notRunning"] h1')
                && !document.querySelector('[data-testid="stSkeleton"]')
                && !document.querySelector(':is([data-testid="stMain"], [role="dialog"]) [data-testid="stProgress"]');
            window.idleSince = idle ? window.idleSince || performance.now() : 0;
            return idle && performance.now() - window.idleSince > 400 && !(window.idleSince = 0);
        }""",
        polling=50,
    )
    assert page.get_by_test_id("stException").count() == 0, "the page crashed; see the server's log"


def choose(page, label, option):
    """Pick an option in the select box with this label."""
    box = page.get_by_test_id("stSelectbox").filter(has=page.get_by_text(label, exact=True)).first
    _pick(box.get_by_role("combobox"), page.get_by_role("option", name=option, exact=True), typed=option)


def pick_first(page, field, text=""):
    """The first option that holds `text`, in a select box or a multiselect."""
    _pick(field, page.get_by_role("option").filter(has_text=text).first)


def _pick(field, wanted, typed=None):
    """A rerun can close the list, so it is opened again."""
    for attempt in range(PATIENCE // MOMENT):
        field.click()
        if attempt and typed and field.is_editable():  # a long list draws only the options in view
            field.fill(typed)
        with suppress(PlaywrightTimeoutError):
            wanted.click(timeout=MOMENT)
            return
    raise AssertionError(f"the list does not offer {wanted}")


def press(page, name):
    """Press one of a row of buttons, such as the view "Attention"."""
    page.get_by_test_id("stButtonGroup").get_by_text(name, exact=True).first.click()


def type_in(page, label, text):
    page.get_by_role("textbox", name=label, exact=True).fill(text)
    page.keyboard.press("Enter")


def text_of(field):
    """The text that a field was given. Streamlit draws the field first, empty, and fills it a moment later."""
    expect(field).not_to_have_value("")
    return field.input_value()


def upload(page, name, text, label=""):
    """To the first uploader whose label holds `label`."""
    uploader = page.get_by_test_id("stFileUploader").filter(has_text=label).first
    uploader.locator("input").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})


def upload_graph(page, nodes, edges):
    """Each is a name and a text. The browser can drop a file that is given within milliseconds of another."""
    upload(page, *nodes, "Node table")
    expect(page.get_by_text("Add the edge table too.")).to_be_visible()
    upload(page, *edges, "Edge table")


def click_cell(page, table, row, x=30):
    """`table` counts the page's tables. They are drawn on a canvas, so a cell is found by its place."""
    grid = page.get_by_test_id("stDataFrame").nth(table)
    place = {"x": x, "y": TABLE_ROW * (row + 1.5)}
    grid.hover(position=place)
    settle(page)  # a table takes no click while it scrolls, or before it is first drawn
    grid.click(position=place, delay=50)


def go_to(page, title, heading=None):
    """Streamlit merges pending reruns into the later one's page, so a job's poll can undo a click. It is made again."""
    for _ in range(PATIENCE // MOMENT):
        page.get_by_test_id("stSidebarNav").get_by_text(title, exact=True).click()
        with suppress(PlaywrightTimeoutError):
            page.locator("h1", has_text=heading or title).wait_for(timeout=MOMENT)
            break
    expect(page.locator("h1")).to_have_text(heading or title)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def wait_until(page, condition):
    """For what the page does not show, such as the files in a folder."""
    deadline = time.monotonic() + PATIENCE / 1000
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        page.wait_for_timeout(100)


def saved_by(page, label, folder):
    """Press a download button, and return the file's path."""
    with page.expect_download() as saved:
        page.get_by_role("button", name=label).click()
    path = folder / saved.value.suggested_filename
    saved.value.save_as(path)
    return path


def download(page, label, folder):
    """Save "Report (HTML)", "Result (JSON)" or "Values (CSV)" from the Export menu, and return its path."""
    _open_export_menu(page)
    path = saved_by(page, label, folder)
    page.keyboard.press("Escape")
    return path


def add_to_report(page, holds, clicks=1):
    """`holds` is how many results the report must then have."""
    _open_export_menu(page)
    page.get_by_role("button", name="Add to report").click(click_count=clicks, delay=60)
    expect(page.get_by_text(f"The Report page now holds {holds}.")).to_be_visible()
    page.keyboard.press("Escape")


def open_stored(page, task):
    """On the page "Open a result". It needs no model, so it is the quickest way to a result."""
    text = (STORED / task / "result.json").read_text(encoding="utf-8")
    upload(page, f"{task}.json", text)
    expect(page.get_by_text(f"Made with {json.loads(text)['model']}.")).to_be_visible()
    settle(page)


def open_offline(browser, path):
    """A report in a browser with no network, once its charts are drawn. It must make no request and no error."""
    page = new_page(browser, offline=True)
    faults = []
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
    )
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.goto(path.resolve().as_uri())
    page.wait_for_function("[...document.querySelectorAll('.hm-chart')].every(one => one.querySelector('.main-svg'))")
    assert faults == []
    return page


def screenshot(page, path):
    """The whole page, which Streamlit scrolls inside a box of its own."""
    size = page.viewport_size
    height = page.evaluate("(document.querySelector('[data-testid=stMain]') || document.body).scrollHeight")
    page.set_viewport_size({**size, "height": min(max(height, size["height"]), 6000)})
    page.wait_for_timeout(400)
    page.screenshot(path=path)
    page.set_viewport_size(size)


def _open_export_menu(page):
    page.get_by_test_id("stPopoverButton").filter(has_text="Export").first.click()


def _answers(address):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/_stcore/health", timeout=5):
            return True
    except OSError:
        return False
