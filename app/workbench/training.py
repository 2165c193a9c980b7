"""Training in a page: a live loss curve, a stop button and a checkpoint to download."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import plotly.graph_objects as go
import streamlit as st

from heedmap.app.figures import theme
from heedmap.app.figures.blocks import Chart, Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.jobs import session_jobs
from heedmap.app.workbench.models import adopt
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.worker import Job
from heedmap.attribution import progress
from heedmap.attribution.errors import InputError

if TYPE_CHECKING:
    from heedmap.models.checkpoint import Checkpoint
    from heedmap.models.task import Task


@dataclass(eq=False)
class Monitor:
    """What a trainer tells the page, and how it hears that it should stop and keep what it has."""

    stopped: bool = False
    summary: str = ""  # shown when training ends: "Validation accuracy 81%."
    losses: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    def record(self, epoch: float, of: float, **losses: float) -> None:
        """Add a point to each named curve: `record(3, 100, training=0.9, validation=1.1)`."""
        for name, loss in losses.items():
            self.losses.setdefault(name, []).append((epoch, loss))
        progress.report("Training", epoch, of)


@dataclass(eq=False)
class _Run:
    train: "Callable[[Monitor], Checkpoint]"
    name: str
    monitor: Monitor = field(default_factory=Monitor)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    checkpoint: "Checkpoint | None" = None

    def work(self) -> "tuple[Checkpoint, Task[Any]]":
        from heedmap.models.loading import task_from

        checkpoint = self.train(self.monitor)
        return checkpoint, task_from(checkpoint, self.name)


def training_panel(task: str, train: "Callable[[Monitor], Checkpoint] | None", name: str = "trained here") -> None:
    """`train` runs in another thread; None disables the button. The new model becomes the page's chosen one.

    Call it on every run of the page, since a job that the page stops asking for is cancelled.
    """
    if is_shared():
        draw(Note("This server offers only its operator's models. To train, run Heedmap on your own machine."))
        return
    key = f"{task}.training"
    run: _Run | None = st.session_state.get(key)
    job = session_jobs().get(run.id, run.work) if run and run.checkpoint is None else None
    if run and job and not job.finished.is_set():
        _watch(run, job)
        return
    if run and job and job.result:
        run.checkpoint, model = job.result
        adopt(model)
        st.rerun()
    if st.button("Train", key=f"{key}.start", type="primary", disabled=train is None) and train:
        st.session_state[key] = _Run(train, name)
        st.rerun()
    if job and isinstance(job.error, InputError):
        draw(Note(str(job.error), "error"))
    elif job and job.error:
        raise job.error
    elif run and run.checkpoint:
        ended = "Stopped early" if run.monitor.stopped else "Training finished"
        draw(Note(f"{ended}, and the model is now in the picker. {run.monitor.summary}", "remark"), _curve(run.monitor))
        file = f"{task}-checkpoint.zip"
        st.download_button("Download checkpoint", run.checkpoint.to_zip, file, "application/zip", on_click="ignore")


@st.fragment(run_every=1.0)
def _watch(run: _Run, job: Job) -> None:
    job.watched_at = time.monotonic()
    if job.finished.is_set():
        st.rerun()
    st.progress(job.share)
    if st.button("Stop and keep the model", key=f"{run.id}.stop", disabled=run.monitor.stopped):
        run.monitor.stopped = True
    draw(_curve(run.monitor), key=run.id)


def _curve(monitor: Monitor) -> Chart:
    lines = [
        go.Scatter(x=[epoch for epoch, _ in points], y=[loss for _, loss in points], name=name, mode="lines")
        for name, points in [(name, list(points)) for name, points in list(monitor.losses.items())]
    ]
    figure = theme.styled(go.Figure(lines), 260, xaxis_title="epoch", yaxis_title="loss", showlegend=True)
    return Chart(figure, "Loss curve")
