"""Tables that answer a click, and a menu of files to save."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import streamlit as st

# In pixels. Left to themselves, long texts push every later column out of sight.
TEXT_WIDTH, SHORT_TEXT_WIDTH = 260, 130
MIME_TYPES = {"html": "text/html", "csv": "text/csv"}


def clickable(data: Any, key: str, on_click: Callable[[int, str], None] | None = None, **settings: Any) -> int | None:
    """The row of the selected cell, however the user has sorted them. `on_click` gets a row and a column's name."""

    def tell() -> None:
        for row, column in st.session_state[key]["selection"]["cells"]:
            if on_click:
                on_click(row, column)

    picked = st.dataframe(
        data, hide_index=True, placeholder="", on_select=tell, selection_mode="single-cell", key=key, **settings
    )
    return next((row for row, _ in picked["selection"]["cells"]), None)


def text_widths(frame: pd.DataFrame) -> dict[str, Any]:
    """Column settings for those that hold long texts."""
    long = [name for name, column in frame.head(100).items() if column.astype("str").str.len().max() > 24]
    return {
        str(name): st.column_config.Column(width=TEXT_WIDTH if name == "Input" else SHORT_TEXT_WIDTH) for name in long
    }


def downloads(name: str, files: Mapping[str, tuple[str, Callable[[], bytes | str]]]) -> None:
    """`files` gives each button's label its file's suffix and content."""
    with st.popover("Export", icon=":material/download:"):
        for label, (suffix, content) in files.items():
            st.download_button(
                label, content, f"{name}.{suffix}", MIME_TYPES[suffix], on_click="ignore", width="stretch"
            )
