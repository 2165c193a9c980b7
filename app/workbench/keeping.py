"""The workspace as pages meet it: whose it is, what it holds, and its jobs in the sidebar."""

import shutil
import tempfile
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.choices import choice
from heedmap.app.workbench.inputs import literal, short_key
from heedmap.app.workbench.jobs import progress_bar
from heedmap.app.workbench.questions import Answers
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.worker import Job
from heedmap.app.workbench.workspace_jobs import Order, WorkspaceJob, WorkspaceJobs
from heedmap.app.workspace.store import Item, Kind, Workspace, default_folder
from heedmap.attribution.errors import InputError, Question

FOR_THIS_VISIT = (
    "This server is shared, so it keeps nothing past your visit and shows nothing to other visitors. "
    "Download what you need before you reload, close this tab or go offline."
)


def workspace_jobs() -> WorkspaceJobs:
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


def running(fingerprint: str) -> WorkspaceJob | None:
    return next((job for job in workspace_jobs().running() if job.fingerprint == fingerprint), None)


def remember(answers: Answers, topic: object, without: Collection[str]) -> bool:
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


def start(order: Order) -> WorkspaceJob:
    job = workspace_jobs().start(order)
    _announced()[job.id] = job
    return job


def run_button(label: str, order: Order) -> Item | None:
    """What `order` made. Until it is whole this offers to make it, or shows its progress."""
    if job := running(order.fingerprint):
        _watch(job)
        return None
    item = latest(order.kind, order.fingerprint)
    if item is None or item.details["stopped"]:
        with st.container(horizontal=True, vertical_alignment="center"):
            if st.button(label, key=f"start.{order.kind}", type="primary"):
                start(order)
                st.rerun()
            draw(where_kept())
        show_failures(order.fingerprint)
    return item


def show_failures(fingerprint: str | None = None) -> None:
    for job in workspace_jobs().failed():
        if fingerprint in (None, job.fingerprint):
            if fingerprint and not isinstance(job.error, InputError):
                raise RuntimeError(f"{job.name} failed") from job.error
            draw(Note(_failure(job), "error"))


def job_controls(job: WorkspaceJob, stop_label: str) -> None:
    """For a fragment that polls."""
    _progress(job, "page")
    if job.can_stop:
        st.button(stop_label, key=f"{job.id}.stop", disabled=job.monitor.stopped, on_click=job.stop)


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
            st.toast(f"{literal(job.name)} is ready, and is listed on the Workspace page.", icon=":material/check:")
        elif not job.cancelled:
            st.toast(literal(_failure(job)), icon=":material/error:", duration="long")
    with st.sidebar:
        if under_way:
            _watch_all(under_way)
        try:
            workspace().items()
        except InputError as error:
            draw(Note(str(error), "warning"))


@st.fragment(run_every=1.0)
def _watch_all(jobs: list[WorkspaceJob]) -> None:
    for job in jobs:
        _progress(job, "sidebar")


@st.fragment(run_every=1.0)
def _watch(job: WorkspaceJob) -> None:
    job_controls(job, "Stop and keep what is done")


def _progress(job: WorkspaceJob, place: str) -> None:
    if progress_bar(job, job.name, f"{job.id}.{place}"):
        job.cancel()
    if job.cancelled or job.finished.is_set():
        st.rerun()


def _failure(job: WorkspaceJob) -> str:
    if isinstance(job.error, Question):
        return f"“{job.name}” needs an answer. {job.error.doubt}"
    cause = job.error if isinstance(job.error, InputError) else f"an internal error ({type(job.error).__name__})."
    return f"“{job.name}” failed: {cause}"


def _announced() -> dict[str, WorkspaceJob]:
    """The jobs whose end this visitor is to be told of."""
    jobs: dict[str, WorkspaceJob] = st.session_state.setdefault("announced", {})
    return jobs


@st.cache_resource(show_spinner=False)
def _of_this_server(folder: Path) -> WorkspaceJobs:
    own = Workspace(folder)
    with suppress(InputError):  # the sidebar reports it
        own.tidy()
    return WorkspaceJobs(own)


def _end_visit(jobs: WorkspaceJobs) -> None:
    def erase() -> None:
        jobs.cancel_all()
        shutil.rmtree(jobs.workspace.folder, ignore_errors=True)

    Job(erase)  # the caller is the server's own loop, which must not wait


@st.cache_resource(show_spinner=False, scope="session", on_release=_end_visit)
def _of_this_visit() -> WorkspaceJobs:
    folder = Path(tempfile.gettempdir(), f"heedmap-visit-{uuid.uuid4().hex}")
    return WorkspaceJobs(Workspace(folder))
