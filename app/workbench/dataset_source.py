"""Where the data set page's results come from: the bundled example, an upload that is run here, or a folder."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.figures.blocks import Block, Note
from heedmap.app.workbench.blocks import draw, errors_shown
from heedmap.app.workbench.inputs import KEPT, identity, pick, upload
from heedmap.app.workbench.jobs import background, session_jobs
from heedmap.app.workbench.models import model_picker, shared_model
from heedmap.app.workbench.server import is_shared
from heedmap.attribution.batch.folder import Batch
from heedmap.attribution.batch.summary import Summary
from heedmap.attribution.catalogue import CATALOGUE, title_of
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.files.source import Upload
from heedmap.models.families import BUNDLED, FAMILIES

if TYPE_CHECKING:
    from heedmap.models.task import Task

EXAMPLE, UPLOAD, FOLDER = "Example", "Run an upload", "Open a batch folder"
MOST_UPLOADED = 300
STORY = (
    "A risk model with a flaw planted in it: in its training data, patients about to die were moved to beds with high "
    "numbers. Here it meets a ward where the bed means nothing. All the patients are synthetic."
)
FORMATS = (
    "JSON Lines or a table of the model's inputs, with `label` for the right answer; a SQuAD file; or patients' "
    f"records. The first {MOST_UPLOADED} inputs are run here. For more, use the command `heedmap batch`."
)
PLAIN_INPUTS = {"question", "passage", "text", "source", "output"}  # a task's page cannot be told any other setting


@dataclass(frozen=True, eq=False)
class Results:
    batch: Batch
    summary: Summary
    model: "Task[Any] | None" = None
    scratch: TemporaryDirectory[str] | None = None  # an upload's folder, which is deleted along with this
    _drawn: dict[Hashable, list[Block]] = field(default_factory=dict)

    def blocks(self, view: Callable[..., list[Block]], *choices: str) -> list[Block]:
        """`view(summary, *choices)`, worked out once."""
        if (view, choices) not in self._drawn:
            self._drawn[view, choices] = view(self.summary, *choices)
        return self._drawn[view, choices]

    def live(self, position: int) -> "tuple[Task[Any], dict[str, Any]] | tuple[None, None]":
        """The model and the inputs, where its page would make the very same explanation from them."""
        manifest, inputs = self.batch.manifest, self.batch.arguments(position)
        if inputs and set(inputs) <= PLAIN_INPUTS and (self.model or manifest["model"] in BUNDLED):
            model = self.model or shared_model(manifest["model"])
            if model.origin.versions["weights_sha256"] == manifest["weights_sha256"]:
                return model, inputs
        return None, None


def chosen_results() -> Results | None:
    """None while there is nothing to show; the widgets say why."""
    source = pick("Results", [EXAMPLE, UPLOAD, *[FOLDER] * (not is_shared())], "dataset.source")
    if source == UPLOAD:
        return _uploaded()
    if source == FOLDER and not is_shared():
        typed = st.text_input("A folder that `heedmap batch` wrote", key="dataset.folder", **KEPT)
        return _opened(Path(os.path.expanduser(typed.strip().strip('"')))) if (typed or "").strip() else None  # noqa: PTH111
    draw(Note(STORY))
    return _opened(ASSETS / "examples" / "dataset")


def _opened(folder: Path) -> Results | None:
    with errors_shown():
        batch = Batch.open(folder)
    # A run that is still going adds parts, and each new part makes a new key.
    key = identity(("dataset", folder, batch.manifest, [file.stat().st_mtime_ns for file in batch.files()]))
    if (before := st.session_state.get("dataset.opened", key)) != key:
        session_jobs().forget(before)  # summaries are large
    st.session_state["dataset.opened"] = key
    return background(key, lambda: Results(batch, Summary.of(batch)), "Reading the results")


def _uploaded() -> Results | None:
    left, right = st.columns([3, 2])
    with right:
        model = model_picker(list(FAMILIES), "dataset_model")
        method = st.selectbox("Method", list(CATALOGUE), format_func=title_of, key="dataset.method", **KEPT)
        check = st.toggle("Test each explanation on the model (slow)", key="dataset.check", **KEPT)
    with left:
        file = upload("Inputs", "dataset.inputs")
        labels = upload("Outcomes (optional)", "dataset.labels") if model and model.task == "risk" else None
        st.caption(FORMATS)
    if not (model and file):
        return None
    key = ("dataset", model, file, labels, method, check)
    return background(key, lambda: _run(model, file, labels, method, check), "Running the data set")


def _run(model: "Task[Any]", file: Upload, labels: Upload | None, method: str, check: bool) -> Results:
    from heedmap.models.batch.run import run_batch  # imports torch, which reading a folder does not need

    scratch = TemporaryDirectory(prefix="heedmap-")
    try:
        batch = run_batch(model, file, scratch.name, method=method, check=check, labels=labels, limit=MOST_UPLOADED)
        return Results(batch, Summary.of(batch), model, scratch)
    except BaseException:
        scratch.cleanup()
        raise
