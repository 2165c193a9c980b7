"""Slow work in a page: it runs under a progress bar, and stops when its user moves on."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import streamlit as st
from markupsafe import Markup
from streamlit.runtime.scriptrunner import StopException

from heedmap.app.figures.blocks import Html, Note
from heedmap.app.workbench.questions import Answers, ask_or_refuse
from heedmap.app.workbench.widgets import INPUT_NOTES, draw
from heedmap.app.workbench.worker import Job, PageJobs
from heedmap.attribution.errors import InputError

Result = TypeVar("Result")

PATIENCE = 1.0  # seconds
POLL_SECONDS = 0.3
LISTEN_SECONDS = 0.25  # for the job's end, in each poll. It is less, so that other clicks get their turn.
WRITING = Markup('<div class="hm-label">The model writes</div><div class="hm-cited" dir="auto">{}</div>')


def session_jobs() -> PageJobs:
    jobs: PageJobs = st.session_state.setdefault("jobs", PageJobs())
    return jobs


@contextmanager
def page_run() -> Iterator[None]:
    """Around a whole run of a page. Whatever the run did not ask for is cancelled when it ends."""
    jobs = session_jobs()
    jobs.begin_run()
    st.session_state["charts_drawn"] = itertools.count()
    st.session_state[INPUT_NOTES] = []
    try:
        yield
    except StopException:
        jobs.end_run()
        raise
    jobs.end_run()


def background(
    key: Hashable, work: Callable[[], Result], doing: str, *, patience: float = PATIENCE, answers: Answers | None = None
) -> Result | None:
    """`work()`, remembered under `key`. Until it is done this draws its progress, or its error, and returns None.

    `work` runs in another thread, so it must not call Streamlit. Work that takes under `patience` seconds shows no bar.
    Those count from its start, so that a page is not held up again at each click while it runs.
    A `Question` that it raises is asked, if there are `answers` to add to. Both `key` and `work` must then use them.
    """
    jobs = session_jobs()
    job = jobs.get(key, work)
    place = f"job.{job.id}.{jobs.wanted[key]}"
    if job.declined:
        with st.container(horizontal=True, vertical_alignment="center"):
            draw(Note(f"{doing} was cancelled."))
            st.button("Start again", key=f"{place}.again", type="tertiary", on_click=jobs.forget, args=(key,))
    elif not job.finished.wait(job.made_at + patience - time.monotonic()) or job.cancelled:
        _watch(job, doing, place, itertools.count())
    elif isinstance(job.error, InputError):
        ask_or_refuse(job.error, answers)
    elif job.error:
        raise job.error
    else:
        result: Result = job.result
        return result
    return None


def progress_bar(job: Job, doing: str, key: str) -> bool:
    """Returns whether Cancel was pressed."""
    with st.container(gap=None):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            draw(Note(f"{doing}: {job.stage[0].lower()}{job.stage[1:]}…" if job.stage else f"{doing}…"))
            pressed = st.button("Cancel", key=f"{key}.cancel", type="tertiary")
        st.progress(job.share)
    return pressed


@st.fragment(run_every=POLL_SECONDS)
def _watch(job: Job, doing: str, key: str, polls: Iterator[int]) -> None:
    job.watched_at = time.monotonic()
    if job.finished.is_set():
        st.rerun()
    if job.written:
        draw(Html(WRITING.format(job.written)))
    if progress_bar(job, doing, key):
        job.declined = job.cancelled = True
        st.rerun()
    if next(polls) and job.finished.wait(LISTEN_SECONDS):  # the first call is the page's, which has more to draw
        st.rerun()
