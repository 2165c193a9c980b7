"""Downloading a result, or collecting it for a report of several."""

from dataclasses import replace

import streamlit as st

from heedmap.app.report.files import Entry, contents
from heedmap.app.workbench.attention import chosen_heads
from heedmap.app.workbench.blocks import IMAGE_FORMAT
from heedmap.app.workbench.inputs import pick
from heedmap.attribution.explanation import Explanation

MOST_COLLECTED = 30
FORMATS = {".html": ("Report (HTML)", "text/html"), ".json": ("Result (JSON)", "application/json")}
FORMATS[".csv"] = ("Values (CSV)", "text/csv")


def collection() -> list[Entry]:
    entries: list[Entry] = st.session_state.setdefault("collection", [])
    return entries


def export_menu(result: Explanation, target: int) -> None:
    # The live list, since picking a head reruns only the explorer and not this menu.
    entry = Entry(result, target, chosen_heads(result))
    with st.popover("Export", icon=":material/download:"):
        for suffix, (label, mime) in FORMATS.items():
            st.download_button(
                label,
                lambda suffix=suffix: contents([entry], suffix),  # type: ignore[misc]
                f"heedmap-{result.task if result.task.isalnum() else 'result'}{suffix}",
                mime,
                on_click="ignore",
                width="stretch",
            )
        full = len(collection()) >= MOST_COLLECTED
        label = f"A report holds {MOST_COLLECTED} results" if full else "Add to report"
        if st.button(label, icon=":material/add:", disabled=full, width="stretch"):
            collection().append(replace(entry, heads=tuple(entry.heads)))
            st.toast(f"Added. The Report page now holds {len(collection())}.")
        pick("A chart's camera button saves", ["PNG", "SVG"], IMAGE_FORMAT)
