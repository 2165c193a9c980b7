"""Slow work in a page: it runs in the background, under a progress bar, and stops when its user moves on."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import streamlit as st
from streamlit.runtime.scriptrunner import StopException

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.worker import Job, Jobs
from heedmap.attribution.errors import InputError

Result = TypeVar("Result")

POLL_SECONDS = 0.3


def session_jobs() -> Jobs:
    jobs: Jobs = st.session_state.setdefault("jobs", Jobs())
    return jobs


@contextmanager
def page_run() -> Iterator[None]:
    """Around a whole run of a page. Whatever the run did not ask for is cancelled when it ends."""
    jobs = session_jobs()
    jobs.begin_run()
    st.session_state["charts_drawn"] = itertools.count()
    try:
        yield
    except StopException:
        jobs.drop_unwanted()
        raise
    jobs.drop_unwanted()


def background(key: Hashable, work: Callable[[], Result], doing: str, *, patience: float = 1.0) -> Result | None:
    """`work()`, remembered under `key`. Until it is done this draws its progress, or its error, and returns None.

    `work` runs in another thread, so it must not call Streamlit. Work that takes under `patience` seconds shows no bar.
    """
    job = session_jobs().get(key, work)
    if not job.finished.wait(patience) or job.cancelled:
        _watch(job, doing)
    elif isinstance(job.error, InputError):
        draw(Note(str(job.error), "error"))
    elif job.error:
        raise job.error
    else:
        result: Result = job.result
        return result
    return None


@st.fragment(run_every=POLL_SECONDS)
def _watch(job: Job, doing: str) -> None:
    job.watched_at = time.monotonic()
    if job.finished.is_set():
        st.rerun()
    with st.container(gap=None):
        draw(Note(f"{doing}: {job.stage[0].lower()}{job.stage[1:]}…" if job.stage else f"{doing}…"))
        st.progress(job.share)
