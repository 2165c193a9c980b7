"""Where the data set page's results come from: the bundled example, an upload that is run here, or a folder."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.widgets.blocks import draw, errors_shown
from heedmap.app.widgets.inputs import KEPT, identity, pick, upload
from heedmap.app.widgets.jobs import background
from heedmap.app.widgets.models import model_picker
from heedmap.app.widgets.server import is_shared
from heedmap.attribution.batch.folder import Batch
from heedmap.attribution.batch.summary import Summary
from heedmap.attribution.catalogue import CATALOGUE, title_of
from heedmap.models.families import FAMILIES
from heedmap.models.files.places import ASSETS
from heedmap.models.files.source import Upload

if TYPE_CHECKING:
    from heedmap.models.task import Task

EXAMPLE, UPLOAD, FOLDER = "Example", "Run an upload", "Open a batch folder"
MOST_UPLOADED = 300
STORY = (
    "Synthetic patients, and a risk model with a flaw planted in it: in its training data, the sickest patients were "
    "moved to beds with high numbers. The patients below come from a ward where the bed means nothing."
)
FORMATS = "JSON Lines, a table with a column for each input, a SQuAD file, or patients' records. Add `label` to score it."


@dataclass(frozen=True, eq=False)
class Results:
    batch: Batch
    summary: Summary
    scratch: TemporaryDirectory[str] | None = None  # an upload's folder, which is deleted along with this


def chosen_results() -> Results | None:
    """None while there is nothing to show; the widgets say why."""
    source = pick("Results", [EXAMPLE, UPLOAD, *[FOLDER] * (not is_shared())], "dataset.source")
    if source == UPLOAD:
        return _uploaded()
    if source == FOLDER and not is_shared():
        typed = st.text_input("A folder that `heedmap batch` wrote", key="dataset.folder", **KEPT)
        return _opened(Path(typed.strip().strip('"'))) if typed and typed.strip() else None
    draw(Note(STORY))
    return _opened(ASSETS / "examples" / "dataset")


def _opened(folder: Path) -> Results | None:
    with errors_shown():
        batch = Batch.open(folder)
    # A run that is still going adds parts, and each new part makes a new key.
    version = (folder, identity(batch.manifest), [file.stat().st_mtime_ns for file in batch.files()])
    return background(("dataset", identity(version)), lambda: Results(batch, Summary.of(batch)), "Reading the results")


def _uploaded() -> Results | None:
    left, right = st.columns([3, 2])
    with right:
        model = model_picker(list(FAMILIES), "dataset_model")
        method = st.selectbox("Method", list(CATALOGUE), format_func=title_of, key="dataset.method", **KEPT)
        check = st.toggle("Test each explanation on the model (slow)", key="dataset.check", **KEPT)
    with left:
        file = upload("Inputs", "dataset.inputs", help=FORMATS)
        labels = upload("Outcomes (optional)", "dataset.labels") if model and model.task == "risk" else None
        draw(Note(f"Up to {MOST_UPLOADED} inputs are run here. For more, use the command heedmap batch."))
    if not (model and file):
        return None
    key = ("dataset", model, file, labels, method, check)
    return background(key, lambda: _run(model, file, labels, method, check), "Running the data set")


def _run(model: "Task[Any]", file: Upload, labels: Upload | None, method: str, check: bool) -> Results:
    from heedmap.models.batch.run import run_batch  # imports torch, which reading a folder does not need

    scratch = TemporaryDirectory(prefix="heedmap-")
    try:
        settings: dict[str, Any] = {"method": method, "check": check, "labels": labels, "limit": MOST_UPLOADED}
        batch = run_batch(model, file, scratch.name, heads="all", **settings)
        return Results(batch, Summary.of(batch), scratch)
    except BaseException:
        scratch.cleanup()
        raise
