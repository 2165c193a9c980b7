"""Choosing and loading a model.

All visitors share one copy of each model, which is loaded again when any of its files is edited.
"""

import json
import threading
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import streamlit as st
from cachetools import LRUCache, cached

from heedmap.app.figures.blocks import Note
from heedmap.app.serving import listed_models
from heedmap.app.workbench import keeping
from heedmap.app.workbench.jobs import background, session_jobs
from heedmap.app.workbench.navigation import page, page_of
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.widgets import choice, choose, draw, literal
from heedmap.app.workbench.worker import WorkspaceJob
from heedmap.app.workspace import unused_name
from heedmap.attribution.errors import InputError
from heedmap.models.batch.folder import SETUP
from heedmap.models.core.registry import BUNDLED, TASKS, task_named
from heedmap.models.core.sources import Code, Server
from heedmap.models.data.files.source import Upload, name_of

if TYPE_CHECKING:
    from heedmap.models.core.model import Model

MODELS_KEPT = 8
MOST_FILES = 1_000  # that are watched for edits; a folder that is no model's may hold millions
OTHER = "Another model…"
ASKING = "model_dialog"  # in the session: the key of the picker whose dialog is open, and the source given in it

# By source and name: the model, and the stamps of its files. With any of them edited, it is another model.
_loaded: "LRUCache[Hashable, tuple[Model[Any, Any], Hashable]]" = LRUCache(MODELS_KEPT)
_loading = threading.Lock()


def model_picker(
    tasks: str | Sequence[str], key: str | None = None, label: str = "Model", *, linked: bool = True
) -> "Model[Any, Any] | None":
    """A model for one of `tasks`. None while it loads, if it cannot, or if none is chosen; the picker says which.

    Streamlit empties the address of a page that sends its user on to another, so there the choice is not `linked`.
    """
    wanted = [tasks] if isinstance(tasks, str) else list(tasks)
    key = key or picker_key(wanted[0])
    entries = {option: entry for option, entry in _entries().items() if entry.serves(wanted)}
    names = {option: entry.label for option, entry in entries.items()} | ({} if is_shared() else {OTHER: OTHER})
    # With nothing at hand, nothing is chosen: a download waits until it is asked for.
    at_hand = [option for option in entries if option in BUNDLED or option in listed_models()]
    default = at_hand[0] if at_hand else None
    # A link outlives its page's tasks: chat models were once explained under Question answering.
    asked = st.query_params.get(key) or st.query_params.get(f"{key}_opened")
    for option, entry in _entries().items() if key == picker_key(wanted[0]) else ():
        if option not in entries and asked in (option, entry.label):
            _go_to(option, entry.task)
    if not linked and st.query_params.get(key) in entries:
        choose(key, st.query_params.pop(key))
    if f"{key}.chosen" not in st.session_state and (opened := st.query_params.get(f"{key}_opened")) in entries:
        choose(key, opened)
    _choose_trained(key, entries)

    slot = st.empty()
    show = partial(choice, label, names, key, default, linked=linked, placeholder="Choose a model")
    with slot:
        if (chosen := show()) == OTHER:
            st.session_state[ASKING] = key, None
            choose(key, st.session_state.get(f"{key}.chosen", default))
            chosen = show()
    st.session_state[f"{key}.chosen"] = chosen
    if linked:
        _keep_in_address(key, chosen)
    if st.session_state.get(ASKING, (None, None))[0] == key:
        _ask_for_another(key, wanted)
    model = _ready(entries[chosen].source, entries[chosen].name, wanted) if chosen in entries else None
    if model and model.address:
        draw(Note(f"This model runs on a server. All text that it is given is sent to {model.address}.", "warning"))
    return model


def model_box() -> None:
    """Takes the name of a model of any kind, and goes to the page that has its form."""
    if is_shared():
        return
    source = st.text_input(
        "Open any model", key="any_model", placeholder="A Hugging Face id or a folder, such as dslim/bert-base-NER"
    )
    if (source := source.strip().strip('"')) and (opened := _opened(source, list(TASKS))):
        _go_to(*opened)


def listed_model_buttons() -> None:
    """A way to each model that the app was started with."""
    if listed := listed_models():
        with st.container(horizontal=True):
            pressed = [name for name in listed if st.button(f"Open {literal(name)}", icon=":material/arrow_forward:")]
        if pressed:
            _go_to(pressed[0], listed[pressed[0]].task)


def picker_key(task: str) -> str:
    """The key of the picker on the task's own page."""
    return f"{page_of(task)}_model"


def chosen_task(key: str) -> str | None:
    """The task of the model in a picker that has been drawn, which is known before the model has loaded."""
    entry = _entries().get(st.session_state.get(f"{key}.chosen", ""))
    return entry.task if entry else None


def choose_when_trained(job: WorkspaceJob) -> None:
    st.session_state.setdefault(f"{picker_key(job.task)}.awaited", {})[job.id] = job


def shared_model(source: str | Upload, name: str | None = None) -> "Model[Any, Any]":
    """One copy of each model for all visitors. `source` must not come from a visitor of a shared server."""
    from heedmap.models.core.load import load

    if model := _in_memory(source, name):
        return model
    stamps = _stamps(source)  # taken first, so that an edit during the loading is noticed
    listed = listed_models().get(name or "")
    model = load(source, **listed.placing if listed and listed.source == source else {})
    model.name = name or model.name
    if not (sooner := _in_memory(source, name)):  # another visitor may have been loading it too
        with _loading:
            _loaded[source, name or source] = model, stamps
    return sooner or model


def any_loaded() -> bool:
    return bool(_loaded)


@cached(WeakKeyDictionary(), key=lambda model: model)
def setup_of(model: "Model[Any, Any]") -> str:
    """`model.setup_sha256()`, which is taken once: in the app, a model changes only by being loaded again."""
    return model.setup_sha256()


def model_of(manifest: Mapping[str, Any]) -> "Model[Any, Any] | None":
    """The very model that made a batch, if the pickers offer it and it needs no download.

    It is never one behind a server, to which merely opening a row would then send its text.
    """
    name = manifest["model"]
    entry = next((entry for entry in _entries().values() if entry.name == name), None)
    if entry is None or isinstance(entry.source, Server):
        return None
    model = _in_memory(entry.source, name)
    if model is None and (name in BUNDLED or _stamps(entry.source)):
        model = shared_model(entry.source, name)
    if not (task := model and model.tasks.get(manifest["task"])):
        return None
    is_same = task.origin.versions["weights_sha256"] == manifest["weights_sha256"]
    return task if is_same and setup_of(task) == manifest.get(SETUP) else None


@dataclass(frozen=True)
class _ModelEntry:
    """A model in a picker. Results made with it carry `name`."""

    name: str
    task: str  # the last, of a model that has several
    source: str | Upload

    @property
    def label(self) -> str:
        if isinstance(self.source, Server):  # told before it is picked, since a page may already hold text
            return f"{self.name} (sends text to {self.source.host})"
        size = task_named(self.task).download_sizes.get(self.name)
        return f"{self.name.rpartition('/')[2]} ({size})" if size else self.name

    def serves(self, tasks: Collection[str]) -> bool:
        return self.task in tasks if isinstance(self.source, Server) else _serves(self.task, tasks)


def _entries() -> dict[str, _ModelEntry]:
    """Every model that this visitor may choose, under a key that outlasts a change of its name."""
    entries = {name: _ModelEntry(name, task, name) for name, task in BUNDLED.items()}
    entries |= {name: _ModelEntry(name, model.task, model.source) for name, model in listed_models().items()}
    if is_shared():
        return entries
    suggested = [_ModelEntry(name, task.name, name) for task in TASKS.values() for name in task.suggested]
    further = {entry.name: entry for entry in suggested if entry.name not in entries}
    trained = {item.id: _ModelEntry(item.name, item.task, str(item.folder)) for item in keeping.kept("model")[::-1]}
    taken = {OTHER, *entries, *further}
    for option, entry in (trained | _added()).items():
        entries[option] = replace(entry, name=unused_name(entry.name, taken))
        taken.add(entries[option].name)
    return entries | further


def _added() -> dict[str, _ModelEntry]:
    """What this visitor has opened through "Another model…"."""
    added: dict[str, _ModelEntry] = st.session_state.setdefault("added_models", {})
    return added


def _serves(task: str, wanted: Collection[str]) -> bool:
    return task in wanted or task_named(task).second_task_of in wanted


def _choose_trained(key: str, offered: Collection[str]) -> None:
    awaited: dict[str, WorkspaceJob] = st.session_state.get(f"{key}.awaited", {})
    for job in list(awaited.values()):
        # A job that has only just ended is left for the rerun that its end brings.
        if job.result in offered:
            choose(key, awaited.pop(job.id).result)


def _keep_in_address(key: str, chosen: str | None) -> None:
    """Streamlit links only what the user picks, so a model that the app chose for them has a parameter of its own."""
    setting = st.session_state.get(f"{key}.set")
    if setting == st.session_state.get(f"{key}.in_address"):
        return  # each write is a step in the browser's history
    st.session_state[f"{key}.in_address"] = setting
    if setting and chosen:
        st.query_params[f"{key}_opened"] = chosen
    else:
        st.query_params.pop(f"{key}_opened", None)


@st.dialog("Another model", on_dismiss=lambda: st.session_state.pop(ASKING, None))
def _ask_for_another(key: str, tasks: Sequence[str]) -> None:
    """Whichever was given last, the name or the file, is opened and joins the picker."""
    typed, uploaded = f"{key}.typed", f"{key}.checkpoint"

    def give(widget: str) -> None:
        value = st.session_state[widget]
        source = value.strip().strip('"') if widget == typed else value and Upload(value.name, value.getvalue())
        st.session_state[ASKING] = key, source

    st.text_input("Hugging Face id or folder", key=typed, on_change=give, args=(typed,))
    st.file_uploader("Or a checkpoint that Heedmap saved", ["zip"], key=uploaded, on_change=give, args=(uploaded,))
    source = st.session_state.get(ASKING, (None, None))[1]
    # A page's own picker takes a model of any kind, and sends its user on to the right form.
    if not source or not (opened := _opened(source, list(TASKS) if key == picker_key(tasks[0]) else tasks)):
        return
    option, task = opened
    del st.session_state[ASKING]
    if not _serves(task, tasks):
        _go_to(option, task)
    choose(key, option)
    st.rerun()


def _opened(source: str | Upload, tasks: Collection[str]) -> tuple[str, str] | None:
    """Once the model has loaded and joined the pickers: its option in them, and its task."""
    entries = _entries()
    option = next((option for option, entry in entries.items() if entry.source == source), None)
    taken = [entry.name for entry in entries.values()]
    own_name = name_of(source) if isinstance(source, Upload) or _stamps(source) else source
    name = entries[option].name if option else unused_name(own_name or "model", taken)
    if not (model := _ready(source, name, tasks)):
        return None
    *_, task = model.tasks
    if option is None:
        option = f"added {len(_added())}"
        _added()[option] = _ModelEntry(name, task, source)
    return option, task


def _stamps(source: str | Upload) -> Hashable:
    """The size and time of each of a model's files. None for whatever is not a path on this machine."""
    if isinstance(source, Upload) or source in BUNDLED:
        return None
    place = source.file if isinstance(source, Code) else Path(source)
    try:
        files = [file for folder in (place, *_base_of(place)) for file in _files_in(folder)]
        return frozenset((file, (facts := file.stat()).st_size, facts.st_mtime_ns) for file in files)
    except (OSError, ValueError):
        return None


def _base_of(adapter: Path) -> list[Path]:
    """The folder that a LoRA adapter builds on, if it is on this machine."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        base = json.loads((adapter / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        return [Path(base)] if base and Path(base).is_dir() else []
    return []


def _files_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    near = chain.from_iterable(place.glob("/".join(["[!.]*"] * depth)) for depth in (1, 2, 3))
    return list(filter(Path.is_file, islice(near, MOST_FILES)))


def _ready(source: str | Upload, name: str, tasks: Collection[str]) -> "Model[Any, Any] | None":
    def as_wanted(model: "Model[Any, Any]") -> "Model[Any, Any] | None":
        return next((task for task in model.tasks.values() if task.task in tasks), None)

    def load() -> "Model[Any, Any]":
        model = shared_model(source, name)
        if (task := as_wanted(model)) is None:
            raise InputError(f"{name} is a {model.task} model, and this page needs a {' or '.join(tasks)} model.")
        return task

    if (loaded := _in_memory(source, name)) and (model := as_wanted(loaded)):
        return model
    key = ("model", source, name, _stamps(source), *tasks)
    if model := background(key, load, "Loading the model"):
        session_jobs().forget(key)  # the shared cache alone decides how long it stays in memory
    return model


def _in_memory(source: str | Upload, name: str | None) -> "Model[Any, Any] | None":
    with _loading:
        model, stamps = _loaded.get((source, name or source), (None, None))
    return model if model and stamps == _stamps(source) else None


def _go_to(option: str, task: str) -> None:
    task = task if task in TASKS else "module"  # whose page also takes models with a problem of their own
    choose(picker_key(task), option)
    settings = {name: value for name, value in st.query_params.items() if name.startswith(f"{task}_")}
    st.switch_page(page(page_of(task)), query_params=settings | {picker_key(task): option})  # to outlast a reload
