"""How long a user waits, in headless Chromium on `qanet`: `python -m benchmarks.browser`."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.planted_shortcut import explained, trained
from heedmap.app.workspace import HOME_VARIABLE, Workspace
from tests.browser.driver import chromium, go_to, new_page, press, serving, settle

STARTS = 3
READING = 5  # seconds spent on the first example, in which the server warms up the other pages
RESULTS = 10_000
KEPT = (30, 300)  # items in a workspace
VISITS = 3
ROWS = "document.querySelector('.st-key-input_rows [aria-rowcount]')?.getAttribute('aria-rowcount')"
QUESTIONS = ["Who built the bridge?", "When was the tunnel added?", "How many locomotives were parked on it?"]
HEATMAP = "document.querySelector('.js-plotly-plot .hm image')?.getAttribute('href')"
CARDS = "document.querySelector('[data-test-script-state=notRunning] [class*=st-key-item-] input')?.value"
PAINTED = "document.querySelector('.hm-text')?.textContent"


def seconds_until_changed(page: Any, watched: str, act: Callable[[], object]) -> float:
    """From the click or key press that `act` makes to the first frame in which `watched` differs."""
    page.evaluate(
        f"""() => {{
            const before = {watched};
            let began;
            const begin = () => began = performance.now();
            for (const kind of ['pointerdown', 'keydown']) addEventListener(kind, begin, true);
            window.waited = new Promise(done => {{
                const look = () => {{
                    const now = {watched};
                    now && now !== before ? done(performance.now() - began) : requestAnimationFrame(look);
                }};
                look();
            }});
        }}"""
    )
    act()
    seconds = page.evaluate("window.waited") / 1000
    settle(page)
    return seconds


def seconds_to_open(page: Any, watched: str, title: str) -> float:
    link = page.get_by_test_id("stSidebarNav").get_by_text(title, exact=True)
    return seconds_until_changed(page, watched, link.click)


def one_visit(browser: Any, waits: dict[str, list[float]]) -> None:
    began = time.perf_counter()
    with serving() as address:
        page = new_page(browser)
        page.goto(address)
        page.locator(".hm-mark").first.wait_for()
        waits["Start to the first explained example"].append(time.perf_counter() - began)
        settle(page)
        time.sleep(READING)

        go = partial(seconds_to_open, page, "document.querySelector('.hm-detail')?.textContent")
        tour = ["Sequence generation", "Clinical risk", "Graph attention", "Question answering"]
        waits["Changing page, first visit"] += map(go, tour)
        waits["Changing page, coming back"] += map(go, tour)
        for question in QUESTIONS:
            page.get_by_role("textbox", name="Question").fill(question)
            waits["A new question"].append(seconds_until_changed(page, PAINTED, lambda: page.keyboard.press("Enter")))
        press(page, "Attention")
        settle(page)
        for head in "234":
            page.get_by_role("combobox", name="Head").click()
            option = page.get_by_role("option", name=head, exact=True)
            waits["Changing head"].append(seconds_until_changed(page, HEATMAP, option.click))
        page.context.close()


def large_data_set(browser: Any, waits: dict[str, list[float]]) -> None:
    with TemporaryDirectory() as folder:
        explained(trained(flawed=True), folder, RESULTS, method="gradient_x_input")
        with serving() as address:
            page = new_page(browser)
            page.goto(f"{address}/dataset")
            press(page, "Open a batch folder")
            page.get_by_role("textbox", name="A folder").fill(folder)
            settle(page)
            opening = seconds_until_changed(page, ROWS, partial(page.keyboard.press, "Enter"))
            waits[f"Opening {RESULTS:,} results"].append(opening)
            for name in ("Wrong", "Confident and wrong", "All"):
                button = page.get_by_test_id("stButtonGroup").get_by_text(re.compile(rf"^{name} \("))
                waits["Filtering them"].append(seconds_until_changed(page, ROWS, button.click))
            page.context.close()


def full_workspace(browser: Any, waits: dict[str, list[float]], items: int) -> None:
    """The page lists only the index, so the items need no files."""
    with TemporaryDirectory() as folder:
        for number in range(items):
            with Workspace(Path(folder)).adding("run", "qa", f"Run {number + 1}") as draft:
                draft.details |= {"model": "qanet", "method": "auto", "summary": "300 inputs", "stopped": False}
        with serving(env={HOME_VARIABLE: folder}) as address:
            page = new_page(browser)
            page.goto(f"{address}/saved")
            for _ in range(VISITS):
                settle(page)
                waits[f"The Workspace page, with {items} items"].append(seconds_to_open(page, CARDS, "Workspace"))
                go_to(page, "Open a result")
            page.context.close()


def main() -> None:
    waits: dict[str, list[float]] = defaultdict(list)
    with chromium() as browser:
        large_data_set(browser, waits)
        for _ in range(STARTS):
            one_visit(browser, waits)
        for items in KEPT:
            full_workspace(browser, waits, items)
    print("| Wait | Median | Range | Times measured |\n|---|---|---|---|")
    for name, found in waits.items():
        print(f"| {name} | {statistics.median(found):.2f} s | {min(found):.2f}–{max(found):.2f} | {len(found)} |")


if __name__ == "__main__":
    main()
