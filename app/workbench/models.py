"""Choosing and loading a model."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.serving import listed_models
from heedmap.app.workbench.inputs import KEPT, LINKED, upload
from heedmap.app.workbench.jobs import background, session_jobs
from heedmap.app.workbench.server import is_shared
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Upload
from heedmap.models.families import BUNDLED, SUGGESTED

if TYPE_CHECKING:
    from heedmap.models.task import Task

MODELS_KEPT = 8
OTHER = "Another model…"

_loaded: "OrderedDict[tuple[str, float], Task[Any]]" = OrderedDict()
_loading = threading.Lock()


def model_picker(tasks: str | Sequence[str], key: str | None = None, label: str = "Model") -> "Task[Any] | None":
    """A model for one of `tasks`. None while it loads, if it cannot, or if none is chosen; the picker says which."""
    wanted = [tasks] if isinstance(tasks, str) else list(tasks)
    key = key or f"{wanted[0]}_model"
    own = {name: model for name, model in trained_models().items() if model.task in wanted}
    at_hand = {name: name for name, task in BUNDLED.items() if task in wanted}
    at_hand |= {name: model.source for name, model in listed_models().items() if model.task in wanted}
    further = [] if is_shared() else [*(name for task in wanted for name in SUGGESTED.get(task, ())), OTHER]
    if (ready := st.session_state.pop(f"{key}.next", None)) in own:
        st.session_state[key] = ready
    options = [*at_hand, *own, *further]
    # With nothing at hand, nothing is chosen: a download waits until it is asked for.
    name = st.selectbox(label, options, index=0 if at_hand else None, key=key, placeholder="Choose a model", **LINKED)
    if name in own:
        return own[name]
    source = _another(key) if name == OTHER else at_hand.get(name or "", name)
    if not source or name not in options:
        return None
    shown = name if name in at_hand else None
    if (model := _in_memory(source)) and model.task in wanted:
        return model
    model = background(("model", source, shown), lambda: _load(source, wanted, shown), "Loading the model")
    if model and isinstance(source, str):
        session_jobs().forget(("model", source, shown))  # the shared cache alone decides how long it stays in memory
    return model


def trained_models() -> "dict[str, Task[Any]]":
    """What this visitor has trained in the app. Nobody else sees these."""
    models: dict[str, Task[Any]] = st.session_state.setdefault("trained_models", {})
    return models


def adopt(model: "Task[Any]") -> None:
    """Add a newly trained model to its page's picker, and choose it on the next run."""
    trained_models()[model.name] = model
    st.session_state[f"{model.task}_model.next"] = model.name


def shared_model(source: str, name: str | None = None) -> "Task[Any]":
    """One copy of each model for all visitors. `source` must not come from a visitor of a shared server."""
    from heedmap.models.loading import load  # torch is imported in the job, while the page is already drawn

    if model := _in_memory(source):
        return model
    model = load(source)
    model.name = name or model.name
    with _loading:
        model = _loaded.setdefault(_version(source), model)
        while len(_loaded) > MODELS_KEPT:
            _loaded.popitem(last=False)
    return model


def _another(key: str) -> str | Upload | None:
    typed = st.text_input("Hugging Face id or folder", key=f"{key}.typed", **KEPT)
    file = upload("Or a checkpoint that Heedmap saved", f"{key}.checkpoint", ["zip"])
    return file or (typed or "").strip()


def _load(source: str | Upload, tasks: Sequence[str], name: str | None) -> "Task[Any]":
    from heedmap.models.loading import load

    model = load(source) if isinstance(source, Upload) else shared_model(source, name)
    if model.task not in tasks:
        raise InputError(f"{model.name} is a {model.task} model, and this page needs a {' or '.join(tasks)} model.")
    return model


def _in_memory(source: str | Upload) -> "Task[Any] | None":
    if isinstance(source, Upload):
        return None
    version = _version(source)
    with _loading:
        if version in _loaded:
            _loaded.move_to_end(version)
        return _loaded.get(version)


def _version(source: str) -> tuple[str, float]:
    """A folder that has been trained into again holds another model."""
    try:
        return source, 0.0 if source in BUNDLED else Path(source).stat().st_mtime
    except (OSError, ValueError):
        return source, 0.0
