"""What a model gets wrong over a data set, what an edit does to it, and how two runs differ.

The results are the bundled example's, an upload's, a kept run's or a folder's. Slices and the confusion matrix filter
the table of inputs beneath them.
"""

import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures import theme
from heedmap.app.figures.blocks import Heading, Note
from heedmap.app.views import comparison as comparison_view
from heedmap.app.views import dataset as view
from heedmap.app.views.inside import inner_blocks
from heedmap.app.views.result import summary as result_summary
from heedmap.app.workbench import keeping
from heedmap.app.workbench.batch_results import Results, clickable, input_table, number_column, text_widths
from heedmap.app.workbench.exports import download_button
from heedmap.app.workbench.findings import edit_section, findings_section
from heedmap.app.workbench.jobs import background, session_jobs
from heedmap.app.workbench.models import model_picker, setup_of
from heedmap.app.workbench.questions import answers_about, ask_or_refuse, errors_shown, show_answers
from heedmap.app.workbench.reading import file_answers, read_options, read_with_pickers
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.widgets import (
    KEPT,
    choose,
    draw,
    identity,
    pick,
    short_key,
    side_by_side,
    table_height,
    upload,
)
from heedmap.app.workbench.worker import Cancelled, WorkspaceJob
from heedmap.app.workspace import Draft, Item
from heedmap.attribution import progress
from heedmap.attribution.catalogue import DEFAULT_CHECK, METHODS, title_of
from heedmap.attribution.errors import Question
from heedmap.models.batch.columns import Signature
from heedmap.models.batch.compare import Comparison, compare
from heedmap.models.batch.folder import BULKY, FINDINGS, MANIFEST, MODEL_SOURCE, Batch, is_waiting
from heedmap.models.batch.found import NOT_A_SAMPLE, counted
from heedmap.models.batch.labels import LABEL_NUMBERS
from heedmap.models.batch.logs import EVERY_TURN, MESSAGES, TURN
from heedmap.models.batch.resume import fingerprint
from heedmap.models.batch.summary import OUTCOME, Summary, is_share
from heedmap.models.core.registry import TASKS, task_named
from heedmap.models.data.files.reading import READ_ARGUMENTS, ReadOptions
from heedmap.models.data.files.source import ASSETS, Upload

if TYPE_CHECKING:
    from heedmap.models.batch.inputs import DataSet
    from heedmap.models.core.model import Model

EXAMPLE, UPLOAD, KEPT_RUN, FOLDER = "Example", "Run an upload", "Kept runs", "Open a batch folder"
MOST_UPLOADED = 300
STORY = (
    "A risk model with a flaw planted in it: in its training data, patients about to die were moved to beds with high "
    "numbers. Here it meets a ward where the bed means nothing. All the patients are synthetic."
)
FORMATS = (
    "JSON Lines or a table of the model's inputs, with `label` for the right answer; a chat model's logs; a SQuAD "
    f"or MRQA file; or patients' records. Of more than {MOST_UPLOADED} inputs, a random {MOST_UPLOADED} are run. "
    "For all, use `heedmap batch`."
)
TO_FINISH = "Run the same inputs again with the same settings, and it goes on where it stopped."
SOURCE, RUN, SECOND = "dataset.source", "dataset.run", "compare.run"  # keys of pickers
RANKINGS = {"overall": "Over all inputs", "where_present": "Where it is present"}
RANKING_HELP = "The second finds what is rare, but decisive when it occurs."
TURNS = {0: "How each log ends", -1: "The assistant's last turn", EVERY_TURN: "Every turn of the assistant's"}
TURNS_HELP = "Where a log ends on a user's or a tool's message, the first has the model write the next turn."
LOOK_SECONDS = 3  # between looks at a run that is under way
STRONGEST_TINT = 0.6


def main() -> None:
    with st.container(border=True):
        results = _chosen_results()
    if results:
        views = {"This run": _one_run, "Compare with another run": _two_runs}
        views[pick("View", list(views), "dataset.view", label_visibility="collapsed")](results)


def show_run(item: Item) -> None:
    """Have the data set page open on this run."""
    st.session_state[SOURCE] = KEPT_RUN
    choose(RUN, item.id)


def _chosen_results() -> Results | None:
    """None while there is nothing to show; the widgets say why."""
    sources = [EXAMPLE, UPLOAD, KEPT_RUN] if is_shared() else [EXAMPLE, UPLOAD, KEPT_RUN, FOLDER]
    if SOURCE not in st.session_state and keeping.kept("run"):
        st.session_state[SOURCE] = KEPT_RUN  # after a reload, the user's own latest run is not hidden by the example
    source = pick("Results", sources, SOURCE)
    if source == UPLOAD:
        return _uploaded()
    if source == KEPT_RUN:
        return _run_picker("Run", RUN)
    if source == FOLDER and not is_shared():
        return _folder_picker("A folder that `heedmap batch` wrote", "dataset.folder", RUN)
    draw(Note(STORY))
    return _open_folder(ASSETS / "examples" / "dataset")


def _uploaded() -> Results | None:
    """A form that runs a model over the visitor's file, and then that run's results."""
    left, right = st.columns([3, 2])
    with right:
        model = model_picker(list(TASKS), "dataset_model", linked=False)
        method = st.selectbox("Method", list(METHODS), format_func=title_of, key="dataset.method", **KEPT)
        check = st.toggle("Test each explanation on the model", True, key="dataset.check", **KEPT) and DEFAULT_CHECK
    with left:
        file = upload("Inputs", "dataset.inputs")
        labels = upload("Outcomes (optional)", "dataset.labels") if model and model.task == "risk" else None
        st.caption(FORMATS)
    if not (model and file):
        return None
    if len(model.tasks) > 1 and (model := _task_for(model, file)) is None:
        return None
    key = f"dataset.inputs.{model.task}"  # each task has roles of its own, and so choices of its own
    answers = file_answers(file, key)
    told = {name: value for name, value in answers.arguments.items() if name not in READ_ARGUMENTS}
    if (data := _read(model, file, labels, told, key)) is None:
        return None
    if data.reading and MESSAGES in data.reading.roles and TURN not in data.reading.roles:
        turn = pick("Explain", list(TURNS), "dataset.turn", TURNS.__getitem__, help=TURNS_HELP)
        told |= {TURN: turn} if turn else {}
    if (setup := background(("setup", model.token), lambda: setup_of(model), "Reading the model")) is None:
        return None
    # How labels are numbered is not remembered, since the same headers say nothing about it.
    numbering = answers_about(LABEL_NUMBERS, model.token, file)
    show_answers(numbering)
    settings = {"method": method, "check": check, "labels": labels, **told, **numbering.arguments}
    settings |= read_options(answers).arguments()
    name = f"{file.name} on {model.name}, by {title_of(method).lower()}"
    made_from = fingerprint([model.origin, setup, Signature.of(model).defaults, file, settings])
    errors = (job.error for job in keeping.workspace_jobs().failed(made_from))
    if isinstance(question := next(errors, None), Question) and question.argument in (*model.arguments, LABEL_NUMBERS):
        ask_or_refuse(question, numbering if question.argument == LABEL_NUMBERS else answers)
        return None
    job = WorkspaceJob("run", model.task, name, made_from, can_stop=True)
    begun = keeping.latest("run", made_from)  # the button is offered beside it only if it was stopped
    item = keeping.run_button("Finish the run" if begun else "Run", job, partial(_run, model, file, settings, begun))
    return _open_folder(item.folder) if item else None


def _task_for(model: "Model[Any, Any]", file: Upload) -> "Model[Any, Any] | None":
    """Of a model with several tasks, the one that the file's columns suit."""
    from heedmap.models.batch.inputs import signature_for  # which reading a folder does not need

    work = partial(signature_for, Signature.all_of(model), file, ReadOptions(), {})
    signature = background(("task for", model.token, file), work, "Reading the file")
    if signature is None:
        return None
    *_, other = model.tasks  # whose columns may have names that nothing gives away
    if signature.task != other and st.toggle(f"Read it for “{task_named(other).title}”", key="dataset.other", **KEPT):
        return model.tasks[other]
    return model.tasks[signature.task]


def _read(
    model: "Model[Any, Any]", file: Upload, labels: Upload | None, told: Mapping[str, Any], key: str
) -> "DataSet | None":
    """Shows how the inputs are read. None while a question about that is open."""
    from heedmap.models.batch.inputs import read_inputs, roles_for  # which reading a folder does not need

    signature = Signature.of(model)
    read = partial(read_inputs, signature, file, labels=labels, shared=dict(told))
    return read_with_pickers(file, roles_for(signature), read, key, (model, labels, identity(told)))


def _run(
    model: "Model[Any, Any]",
    file: Upload,
    settings: Mapping[str, Any],
    begun: Item | None,
    draft: Draft,
    job: WorkspaceJob,
) -> None:
    """It goes on from a copy of the run that was `begun`, so that a cancellation or a crash loses nothing of that."""
    from heedmap.models.batch.run import run_batch  # imports torch, which reading a folder does not need

    if begun and (begun.folder / MANIFEST).is_file():
        shutil.copytree(begun.folder, draft.folder, dirs_exist_ok=True)
        Batch.open(draft.folder).updated(finished=False, notes=[])
        draft.succeeds = begun.id
    looked_at = 0.0

    def look(batch: Batch) -> None:
        nonlocal looked_at
        job.so_far, looked_at = view.under_way(Summary.of(batch)), time.monotonic()

    def heed(*_: object) -> None:
        if job.stopped:
            raise _Stopped
        if job.so_far and time.monotonic() - looked_at > LOOK_SECONDS:
            look(Batch.open(draft.folder))

    workers = 1 if is_shared() else None  # one visitor does not get every core
    try:
        with progress.listening(heed):
            batch = run_batch(
                model, file, draft.folder, sample=MOST_UPLOADED, workers=workers, on_predictions=look, **settings
            )
    except _Stopped:
        if not (draft.folder / "results").exists():
            raise  # there is nothing to keep
        batch = Batch.open(draft.folder)
        if not batch.manifest["finished"]:
            explained = batch.count() - batch.table(without=BULKY)["method"].null_count
            batch = batch.updated(finished=True, notes=[f"This run was stopped after {explained:,} inputs."])
    if is_shared():  # a visitor can download the run, and should not learn the server's paths
        batch.updated(**{MODEL_SOURCE: None})
    draft.details |= {"model": model.name, "method": settings["method"]}
    job.summary = counted(batch.count() - batch.waiting(), "input")


class _Stopped(Cancelled):
    """The parts that are already written are worth keeping."""


def _open_folder(folder: Path, place: str = RUN) -> Results | None:
    """Summaries are large, so each `place` in the page remembers only its latest."""
    with errors_shown():
        batch = Batch.open(folder)
    # A run that is still going adds parts, and each new part makes a new key.
    files = [*batch.files(), *folder.glob(FINDINGS)]
    key = identity((place, folder, batch.manifest, [file.stat().st_mtime_ns for file in files]))
    if (before := st.session_state.get(f"{place}.opened", key)) != key:
        session_jobs().forget(before)
    st.session_state[f"{place}.opened"] = key
    return background(key, lambda: Results(batch, Summary.of(batch)), "Reading the results")


def _run_picker(label: str, key: str, index: int = 0) -> Results | None:
    """One of the workspace's runs, newest first."""
    if item := keeping.item_picker(label, "run", key, index):
        return _open_folder(item.folder, key)
    draw(Note(f"No run is kept yet. Choose “{UPLOAD}” to make one.", "remark"))
    return None


def _folder_picker(label: str, key: str, place: str) -> Results | None:
    typed = (st.text_input(label, key=key, **KEPT) or "").strip()
    return _open_folder(Path(os.path.expanduser(typed.strip('"'))), place) if typed else None  # noqa: PTH111


def _one_run(results: Results) -> None:
    summary = results.summary
    figures, menu = _top_row()
    with figures:
        draw(*results.blocks(view.overview))
    with menu:
        download_button("Summary report (HTML)", "heedmap-data-set", ".html", partial(view.summary_report, summary))
        download_button("Table (CSV)", "heedmap-data-set", ".csv", partial(view.listing_csv, summary))
    if support := results.blocks(view.support):
        draw(Heading(view.SUPPORT_TITLE), *support, key="dataset.support")
    key = f"dataset.{short_key((results.batch.folder, results.batch.manifest))}"
    if is_waiting(summary.rows).any():
        draw(Note(f"Findings and edits wait until every input is explained. {NOT_A_SAMPLE} {TO_FINISH}", "remark"))
    elif summary.sample and summary.scoring.predicts_alone:
        findings_section(results, key)
        if texts := summary.scoring.editable(summary.sample):
            edit_section(results, texts, f"{key}.edit")
    _failures(results, key)
    if not summary.explained.empty:
        _attribution(results)
    if not summary.head_values.empty:
        draw(Heading("Attention heads"), *results.blocks(view.head_importance), key="dataset.heads")
    if summary.patching:
        draw(Heading("Patching"), *inner_blocks(summary.patching), key="dataset.patching")


@st.fragment
def _attribution(results: Results) -> None:
    summary = results.summary
    left, right = st.columns(2, gap="large")
    with left:
        draw(Heading(view.ATTRIBUTION_TITLE))
        ranking = pick("Rank", list(RANKINGS), "dataset.ranking", RANKINGS.__getitem__, help=RANKING_HELP)
        draw(*results.blocks(view.leading_features, ranking), key="dataset.features")
    with right:
        draw(Heading("In each slice"))
        if names := list(summary.slices):
            name = st.selectbox("Group by", names, key=f"dataset.slice.{short_key(names)}", **KEPT)
            draw(*results.blocks(view.sliced_features, name or names[0], ranking), key="dataset.slices")
        else:
            draw(Note("There is nothing to group by. Give the inputs a further column."))
    draw(*results.blocks(view.verdicts))


@st.fragment
def _failures(results: Results, key: str) -> None:
    st.session_state.setdefault(key, _Failures(key)).show(results)


@dataclass
class _Failures:
    """The slices and the confusion matrix, and under them the inputs that a click in either has chosen.

    It is kept in the session, since Streamlit drops the tables' own selections with the page.
    """

    key: str
    slice: tuple[str, str] | None = None  # name, value
    cell: tuple[str, str] | None = None  # label, prediction
    resets: int = 0  # in the tables' keys, since only a new key clears a selection

    def show(self, results: Results) -> None:
        whole = results.summary
        in_slice = whole.in_slice(*self.slice) if self.slice else whole
        names, has_matrix = [name for name in whole.slices if name != OUTCOME], not whole.confusion().empty
        left, right = st.columns(2, gap="large") if names and has_matrix else [st.container()] * 2
        if names:
            with left:
                self._slices(whole, names)
        if has_matrix:
            with right:
                self._confusion(in_slice)
        self._conditions()
        key = f"{self.key}.table.{short_key(self)}"
        _inputs(results, in_slice.in_cell(*self.cell) if self.cell else in_slice, key)

    def _slices(self, summary: Summary, names: list[str]) -> None:
        draw(Heading("By slice"))
        name = st.selectbox("Slice by", names, key=f"{self.key}.slice", width=320, **KEPT)
        table = view.slice_listing(summary, name)

        def select(row: int, column: str) -> None:
            self.slice, self.cell = (name, table.index[row]), None

        formats = {
            title: number_column(share=is_share(summary.scoring, title)) for title in table.select_dtypes("float")
        }
        clickable(table.round(3), f"{self.key}.slices.{short_key(name)}.{self.resets}", select, column_config=formats)
        draw(Note(f"{view.slice_caption(summary, table)} Click a row to list its inputs."))

    def _confusion(self, summary: Summary) -> None:
        draw(Heading("Confusion matrix"))
        counts, caption = view.confusion(summary)
        if counts.empty:
            draw(Note("No input of this slice has a label."))
            return
        wrong = summary.filtered("Wrong").confusion().reindex_like(counts) > 0
        tints = [
            ["", *(_tint(count / (row.sum() or 1), is_wrong) for count, is_wrong in zip(row, wrongs, strict=True))]
            for row, wrongs in zip(counts.to_numpy(), wrong.to_numpy(), strict=True)
        ]
        # Places stand for the classes, whose own names may be anything.
        table = pd.DataFrame({"label": counts.index} | {str(at): counts[name].array for at, name in enumerate(counts)})
        titles = {"label": st.column_config.Column("Label ↓  Prediction →", pinned=True)}
        titles |= {str(at): st.column_config.Column(name) for at, name in enumerate(counts)}

        def select(row: int, column: str) -> None:
            self.cell = None if column == "label" else (counts.index[row], counts.columns[int(column)])

        styled = table.style.apply(lambda _: np.array(tints), axis=None)
        clickable(styled, f"{self.key}.confusion.{short_key(self.slice)}.{self.resets}", select, column_config=titles)
        within = " Only the inputs where {} is “{}” are counted.".format(*self.slice) if self.slice else ""
        draw(Note(f"{caption} Mistakes are orange.{within} Click a cell to list its inputs."))

    def _conditions(self) -> None:
        draw(Heading("Inputs"))
        conditions = ["{} is “{}”".format(*self.slice)] if self.slice else []
        conditions += ["the label is “{}” and the prediction is “{}”".format(*self.cell)] if self.cell else []
        if conditions:
            with st.container(horizontal=True, vertical_alignment="center"):
                draw(Note(f"Only the inputs where {', '.join(conditions)}.", "remark"))
                st.button("Show all inputs", on_click=self._clear)

    def _clear(self) -> None:
        self.slice, self.cell, self.resets = None, None, self.resets + 1


@st.fragment
def _inputs(results: Results, summary: Summary, key: str) -> None:
    """`summary` is some of the results. To filter or search it leaves the slices and the matrix as they are."""
    filters = results.summary.filters
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        kind = _filter_buttons({name: summary.count(name) for name in filters}, f"dataset.filter.{short_key(filters)}")
    search = right.text_input("Search", key="dataset.search", **KEPT) or ""
    if (rows := view.listing(summary.filtered(kind, search))).empty:
        draw(Note("No input matches.", "remark"))
        return
    with st.container(key="input_rows"):
        position = input_table(summary, rows, f"{key}.{short_key((kind, search))}")
    if position is not None:
        results.open(position)


def _two_runs(first: Results) -> None:
    with st.container(border=True):
        draw(Note("The run above is A. Choose run B, over the same inputs."))
        second = _second_run()
    if second is None:
        return
    comparison = background(("compare", first, second), lambda: compare(first.batch, second.batch), "Comparing")
    if comparison is None:
        return
    figures, menu = _top_row()
    with figures:
        draw(*comparison_view.overview(comparison))
    with menu:
        report, table = comparison_view.comparison_report, comparison_view.listing_csv
        download_button("Comparison report (HTML)", "heedmap-comparison", ".html", partial(report, comparison))
        download_button("Table (CSV)", "heedmap-comparison", ".csv", partial(table, comparison))
    _compared_inputs(comparison, f"compare.{short_key([(run.folder, run.manifest) for run in comparison.batches])}")
    side_by_side(
        [Heading("What changed most"), *comparison_view.units(comparison)],
        [Heading("Attention heads"), *comparison_view.heads(comparison)],
    )
    draw(Heading("How far rankings moved"), *comparison_view.rankings(comparison))


def _second_run() -> Results | None:
    if is_shared() or pick("Run B is", ["A kept run", "A batch folder"], "compare.source") == "A kept run":
        return _run_picker("Run B", SECOND, index=1)
    return _folder_picker("Run B's folder", "compare.folder", SECOND)


@st.fragment
def _compared_inputs(comparison: Comparison, key: str) -> None:
    draw(Heading("Inputs"))
    counts = {name: int(chosen(comparison.rows).sum()) for name, chosen in comparison_view.FILTERS.items()}
    kind = _filter_buttons(counts, "compare.filter")
    if (rows := comparison_view.listing(comparison, kind)).empty:
        draw(Note("No input matches.", "remark"))
        return
    formats = text_widths(rows) | {comparison_view.CORRELATION: st.column_config.NumberColumn(format="%.2f")}
    row = clickable(rows, f"{key}.{kind}", column_config=formats, height=table_height(len(rows)))
    draw(Note("Flipped predictions come first, then the rankings that moved most. Click a row for both explanations."))
    if row is not None:
        with errors_shown(stop=False):
            _both(comparison, int(rows.index[row]), key)


def _both(comparison: Comparison, row: int, key: str) -> None:
    with st.container(border=True):
        name = comparison.rows["id"][row]
        draw(Note(f"Input {name}. Each side explains its own prediction, on its own colour scale."))
        for side, column, result in zip("AB", st.columns(2, gap="large"), comparison.explanations(row), strict=True):
            with column:
                draw(Heading(f"{side}: {result.model}, by {title_of(result.method).lower()}"))
                labels, target = [f"{at}. {target.label}" for at, target in enumerate(result.targets, 1)], 0
                if len(labels) > 1:
                    chosen = st.selectbox(f"Target in {side}", labels, key=f"{key}.{row}.{side}", **KEPT)
                    target = labels.index(chosen)
                draw(*result_summary(result, target), key=f"{key}.{side}")


def _top_row() -> tuple[DeltaGenerator, DeltaGenerator]:
    """The places of the headline figures, and of the Export menu's buttons."""
    row = st.container(horizontal=True, wrap=False)
    return row.container(), row.popover("Export", icon=":material/download:")


def _filter_buttons(counts: Mapping[str, int], key: str) -> str:
    return pick("Show", list(counts), key, lambda name: f"{name} ({counts[name]:,})", wrap=True)


def _tint(share: float, is_wrong: bool) -> str:
    """By the cell's share of its label's inputs. A single mistake still shows."""
    colour = theme.RAISES_RGB if is_wrong else theme.LOWERS_RGB
    return f"background-color: {theme.rgba(colour, 0.1 + STRONGEST_TINT * share)}" if share else ""


if __name__ == "__main__":
    main()
