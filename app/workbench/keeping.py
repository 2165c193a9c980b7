"""The workspace as pages meet it: whose it is, its jobs, and the controls of the items that it keeps."""

import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.jobs import progress_bar
from heedmap.app.workbench.questions import Answers
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.widgets import choice, draw, literal, short_key
from heedmap.app.workbench.worker import Job, WorkspaceJob, WorkspaceJobs, Writer
from heedmap.app.workspace import LONGEST_NAME, SUFFIXES, Item, Kind, Workspace, as_one_file, default_folder
from heedmap.attribution.errors import InputError, Question

UNDO_SECONDS = 120
FOR_THIS_VISIT = (
    "This server is shared, so it keeps nothing past your visit and shows nothing to other visitors. "
    "Download what you need before you reload, close this tab or go offline."
)


def workspace_jobs() -> WorkspaceJobs:
    """The operator's, or on a shared server this visit's own."""
    return _of_this_visit() if is_shared() else _of_this_server(default_folder())


def workspace() -> Workspace:
    return workspace_jobs().workspace


def kept(kind: Kind) -> list[Item]:
    """Newest first. A workspace that cannot be read holds nothing; the sidebar says why."""
    try:
        return workspace().items(kind)[::-1]
    except InputError:
        return []


def latest(kind: Kind, fingerprint: str) -> Item | None:
    return next((item for item in kept(kind) if item.fingerprint == fingerprint), None)


def keep_answers(answers: Answers, topic: object, without: Collection[str]) -> bool:
    """Keep the answers for later files of this `topic`. Returns whether a new file has just been given earlier ones."""
    setting = f"answers.{short_key(topic)}"
    with suppress(InputError):  # the sidebar reports a workspace that cannot be used
        if answers.kept is None:
            answers.kept = workspace().setting(setting, Answers().to_json())
            return answers.take_over(answers.kept)
        if (given := answers.to_json(without)) != answers.kept:
            workspace().set(setting, given)
            answers.kept = given
    return False


def where_kept() -> Note:
    """To be shown before work is begun that will be written."""
    return Note(FOR_THIS_VISIT, "remark") if is_shared() else Note(f"Kept on this machine, in {workspace().folder}")


def start(job: WorkspaceJob, write: Writer) -> WorkspaceJob:
    """Returns the job that does the work, which may be one that was already running."""
    job = workspace_jobs().start(job, write)
    _announced()[job.id] = job
    return job


def run_button(label: str, job: WorkspaceJob, write: Writer) -> Item | None:
    """The item that such a job made. Until that is whole this offers to start the job, or shows its progress."""
    if running := workspace_jobs().running(job.fingerprint):
        _watch(running[0])
        return None
    item = latest(job.kind, job.fingerprint)
    if item is None or item.details["stopped"]:
        with st.container(horizontal=True, vertical_alignment="center"):
            if st.button(label, key=f"start.{job.kind}", type="primary"):
                start(job, write)
                st.rerun()
            draw(where_kept())
        show_failures(job.fingerprint)
    return item


def show_failures(fingerprint: str | None = None) -> None:
    """Of the jobs with this fingerprint, or of all."""
    for job in workspace_jobs().failed(fingerprint):
        if fingerprint and not isinstance(job.error, InputError):
            raise RuntimeError(f"{job.name} failed") from job.error
        draw(Note(_failure(job), "error"))


def job_controls(job: WorkspaceJob, stop_label: str) -> None:
    """For a fragment that polls."""
    _progress(job, "page")
    if job.can_stop:
        st.button(stop_label, key=f"{job.id}.stop", disabled=job.stopped, on_click=job.stop)


def item_picker(label: str, kind: Kind, key: str, index: int = 0) -> Item | None:
    items = {item.id: item for item in kept(kind)}
    if not items:
        return None
    names = {item.id: item.name for item in items.values()}
    chosen = choice(label, names, key, list(items)[min(index, len(items) - 1)], linked=False)
    return items.get(chosen or "")


def sidebar() -> None:
    """Shows the running jobs, and announces those that have ended."""
    announced = _announced()
    under_way = workspace_jobs().running()
    announced |= {job.id: job for job in under_way}
    for job in [job for job in announced.values() if job not in under_way]:
        del announced[job.id]
        if job.result and job.kind == "entry":
            st.toast("Added to the report.", icon=":material/check:")
        elif job.result:
            name = next((item.name for item in kept(job.kind) if item.id == job.result), job.name)  # it may be numbered
            st.toast(f"{literal(name)} is ready, and is listed on the Workspace page.", icon=":material/check:")
        elif not job.cancelled:
            st.toast(literal(_failure(job)), icon=":material/error:", duration="long")
    with st.sidebar:
        if under_way:
            _watch_all(under_way)
        try:
            workspace().items()
        except InputError as error:
            draw(Note(str(error), "warning"))


def is_listed(item: Item) -> bool:
    return item.removed is None or time.time() - item.removed < UNDO_SECONDS


def cards(items: Sequence[Item]) -> Iterator[tuple[Item, Any]]:
    """A box for each item that is not removed.

    One that was just removed leaves Undo in its place, on the far side from Remove. So the second click of a double
    click meets neither Undo nor the next item's button.
    """
    for item in filter(is_listed, items):
        card = st.container(border=True, key=f"item-{item.id}")
        if item.removed is None:
            yield item, card
            continue
        with card.container(horizontal=True, vertical_alignment="center"):
            action("Undo", workspace().restore, item)
            draw(Note(f"Removed “{item.name}”."))


def name_box(item: Item) -> None:
    # A name may come back numbered, or be refused, so each attempt is followed by a new box.
    attempts = f"name.{item.id}"
    key = f"{attempts}.{st.session_state.get(attempts, 0)}.{short_key(item.name)}"

    def rename() -> None:
        st.session_state[attempts] = st.session_state.get(attempts, 0) + 1
        attempt(workspace().rename, item.id, st.session_state[key])

    st.text_input("Name", item.name, LONGEST_NAME, key, on_change=rename, label_visibility="collapsed")


def action(label: str, change: Callable[[str], None], item: Item, **settings: Any) -> None:
    """A button that calls `change` with the item's id."""
    st.button(label, key=f"{label}.{item.id}", on_click=attempt, args=(change, item.id), **settings)


def download_button(item: Item, label: str = "Download") -> None:
    name = re.sub(r"\W+", "-", item.name).strip("-") or item.kind
    file = f"{name}{SUFFIXES[item.kind]}"
    st.download_button(label, lambda: as_one_file(item), file, key=f"download.{item.id}", on_click="ignore")


def attempt(change: Callable[..., None], *arguments: str) -> None:
    """For callbacks, which have no place of their own in the page for a message."""
    try:
        change(*arguments)
    except InputError as error:
        st.toast(literal(str(error)), icon=":material/error:", duration="long")


def _end_visit(jobs: WorkspaceJobs) -> None:
    def erase() -> None:
        jobs.cancel_all()
        shutil.rmtree(jobs.workspace.folder, ignore_errors=True)

    Job().start(erase)  # the caller is the server's own loop, which must not wait


@st.cache_resource(show_spinner=False, scope="session", on_release=_end_visit)
def _of_this_visit() -> WorkspaceJobs:
    folder = Path(tempfile.gettempdir(), f"heedmap-visit-{uuid.uuid4().hex}")
    return WorkspaceJobs(Workspace(folder))


@st.cache_resource(show_spinner=False)
def _of_this_server(folder: Path) -> WorkspaceJobs:
    own = Workspace(folder)
    with suppress(InputError):  # the sidebar reports it
        own.tidy()
    return WorkspaceJobs(own)


def _announced() -> dict[str, WorkspaceJob]:
    """The jobs whose end this visitor is to be told of."""
    jobs: dict[str, WorkspaceJob] = st.session_state.setdefault("announced", {})
    return jobs


@st.fragment(run_every=1.0)
def _watch(job: WorkspaceJob) -> None:
    job_controls(job, "Stop and keep what is done")
    draw(*job.so_far)


def _failure(job: WorkspaceJob) -> str:
    if isinstance(job.error, Question):
        return f"“{job.name}” needs an answer. {job.error.doubt}"
    cause = job.error if isinstance(job.error, InputError) else f"an internal error ({type(job.error).__name__})."
    return f"“{job.name}” failed: {cause}"


def _progress(job: WorkspaceJob, place: str) -> None:
    if progress_bar(job, job.name, f"{job.id}.{place}"):
        job.cancel()
    if job.cancelled or job.finished.is_set():
        st.rerun()


@st.fragment(run_every=1.0)
def _watch_all(jobs: list[WorkspaceJob]) -> None:
    for job in jobs:
        _progress(job, "sidebar")
