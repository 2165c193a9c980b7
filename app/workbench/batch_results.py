"""A batch as the data set page holds it, and the tables whose rows open its inputs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
import streamlit as st

from heedmap.app.figures.blocks import Block, Note
from heedmap.app.views import dataset as view
from heedmap.app.workbench.models import model_of, shared_model
from heedmap.app.workbench.navigation import Opened, open_result
from heedmap.app.workbench.questions import errors_shown
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.widgets import (
    draw,
)
from heedmap.attribution.errors import InputError
from heedmap.models.batch.columns import Signature
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.summary import Summary
from heedmap.models.core.registry import task_named

if TYPE_CHECKING:
    from heedmap.models.core.model import Model

Result = TypeVar("Result")

TEXT_WIDTH, SHORT_TEXT_WIDTH = 260, 130  # pixels; left to themselves, long texts push later columns out of sight


@dataclass(frozen=True, eq=False)
class Results:
    """A batch that has been read, with the blocks that have been worked out from it."""

    batch: Batch
    summary: Summary
    _drawn: dict[Hashable, list[Block]] = field(default_factory=dict)

    def blocks(self, view: Callable[..., list[Block]], *choices: str) -> list[Block]:
        """`view(summary, *choices)`, worked out once."""
        if (view, choices) not in self._drawn:
            self._drawn[view, choices] = view(self.summary, *choices)
        return self._drawn[view, choices]

    def open(self, position: int) -> None:
        """Go to one input's explanation. It can be explored where its page would make the very same one."""
        row, manifest = self.summary.rows.loc[position], self.batch.manifest
        if isinstance(row["error"], str):
            draw(Note(row["error"], "error"))
            return
        if not isinstance(row["method"], str):
            draw(Note("This input has a prediction, and the run has not come to its explanation.", "remark"))
            return
        with errors_shown(stop=False):
            inputs = self.batch.arguments(position)
            plain = {text.name for text in task_named(manifest["task"]).texts}  # its page can be told nothing else
            model = model_of(manifest) if inputs and set(inputs) <= plain else None
            if model and manifest.get("defaults") != Signature.of(model.tasks[manifest["task"]]).defaults:
                model = None
            name, answer = f"input {row['id']}", view.right_answer(row)
            open_result(Opened(self.batch.explanation(position), model, inputs, name, answer))

    def with_model(self, work: "Callable[[Model[Any, Any]], Result]") -> Callable[[], Result]:
        """For a job. The model is one that the pickers offer, or on the user's own machine the one that was named."""
        name, source = self.batch.manifest["model"], None if is_shared() else self.batch.model_source
        offered = model_of(self.batch.manifest)

        def run() -> Result:
            if offered is None and source is None:
                raise InputError(f"The model {name} is not offered here. Start the app with it as --model.")
            return work(offered or shared_model(str(source), name))

        return run


def input_table(summary: Summary, rows: pd.DataFrame, key: str) -> int | None:
    """Returns the position in the batch of the one that was clicked."""
    chances, shown = [title for title in summary.scoring.probabilities.values() if title in rows], rows.copy()
    shown[chances] = rows[chances].round(3).clip(upper=0.999)  # the table cuts digits off, and no model is sure
    row = clickable(shown, key, column_config=text_widths(rows) | dict.fromkeys(chances, number_column(share=True)))
    with st.container(horizontal=True, vertical_alignment="center"):
        draw(Note("Click a row to open its explanation, or a column's title to sort."))
        table = partial(view.csv_of, rows)
        st.download_button(
            "These rows (CSV)", table, "heedmap-inputs.csv", "text/csv", key=f"{key}.csv", on_click="ignore"
        )
    return None if row is None else int(rows.index[row])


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
    long = [str(name) for name, column in frame.head(100).items() if column.astype("str").str.len().max() > 24]
    return {name: st.column_config.Column(width=TEXT_WIDTH if name == "Input" else SHORT_TEXT_WIDTH) for name in long}


def number_column(*, share: bool) -> Any:
    return st.column_config.NumberColumn(format="percent" if share else "%.3g", step=0.001)
