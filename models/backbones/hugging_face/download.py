"""Finding a Hugging Face model's files: in a folder, in the cache, or at huggingface.co."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, get_cached_repo_tree, snapshot_download, try_to_load_from_cache
from tqdm.auto import tqdm

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.core.registry import BUNDLED
from heedmap.models.core.sources import require_download

SETTINGS = ["config.json", "modules.json", "config_sentence_transformers.json"]  # which tell a model's task
_FILES = [
    *SETTINGS,
    "generation_config.json",
    "model*.safetensors*",
    "adapter_config.json",
    "adapter_model.safetensors",
    "*token*.json",
    "vocab.*",
    "target_vocab.json",
    "merges.txt",
    "*.model",
    "*.spm",
    "*.jinja",
    "chat_template.json",
    "*processor_config.json",
    # A sentence-transformers model keeps each of its steps in a numbered folder.
    "sentence_*_config.json",
    "[0-9]_*/*config.json",
    "[0-9]_*/model.safetensors",
]
TOKENIZER_FILES = [pattern for pattern in _FILES if "safetensors" not in pattern]


def local_folder(model: str, files: list[str] = _FILES) -> Path:
    """A folder as it is, or that of an id, with these files downloaded."""
    return Path(model) if os.path.isdir(model) else downloaded(model, files)  # noqa: PTH112  # Path's raises


def folder_of(network: Any, *, completed: bool = False) -> Path | None:
    """Where a network came from. `completed` fetches other libraries' files, which transformers leaves out."""
    source = network.name_or_path
    if os.path.isdir(source):  # noqa: PTH112  # Path's raises
        return Path(source)
    with suppress(InputError, errors.HFValidationError):
        if isinstance(config := try_to_load_from_cache(source, "config.json"), str):  # and not a folder that is gone
            return downloaded(source) if completed else Path(config).parent
    return None


def downloaded(model: str, files: list[str] = _FILES) -> Path:
    """The folder of `id` or `id@revision`. A whole one needs no network, and a part of one is completed."""
    name, _, revision = model.partition("@")
    repo: dict[str, Any] = {"repo_id": name, "revision": revision or None}
    # Other subfolders hold exports, such as ONNX.
    wanted: dict[str, Any] = {"allow_patterns": files, "ignore_patterns": "[!0-9]*/*"}
    try:
        if _is_listed(repo):
            with suppress(errors.LocalEntryNotFoundError):
                return Path(snapshot_download(**repo, **wanted, local_files_only=True))
        require_download(model)
        folder = Path(snapshot_download(**repo, **wanted, tqdm_class=_reporting_bar(model)))
    except InputError:
        raise
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise InputError(_cause(error, model)) from error
    # With no list and no network, the client returns whatever is there, and a tokenizer would guess its settings.
    settings = ("tokenizer_config.json", "preprocessor_config.json")
    has_settings = any(try_to_load_from_cache(filename=file, **repo) is not None for file in settings)
    if not (_is_listed(repo) or (has_settings and any(folder.glob("*.safetensors")))):
        raise InputError(
            f"{model} is only partly downloaded, and huggingface.co gave no answer. Connect to complete it."
        )
    return folder


def _is_listed(repo: dict[str, Any]) -> bool:
    """Whether the cache has the repository's list of files, by which the client tells a part from the whole."""
    try:
        get_cached_repo_tree(**repo)
    except errors.CachedRepoTreeNotFoundError:
        return False
    return True


def _cause(error: BaseException, model: str) -> str:
    """Why a download failed, and what to do about it."""
    held = "only partly downloaded" if isinstance(error, errors.IncompleteSnapshotError) else "not on this machine"
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0
    bundled = ", ".join(BUNDLED)
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):  # Xet's errors have only text
        return f"The disk is full, so {model} could not be downloaded. Free some space, or set HF_HOME to another disk."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot write {error.filename}: {error.strerror}. Set HF_HOME to a folder that can be written."
    if isinstance(error, errors.GatedRepoError):
        return f"{model} is gated. Ask for access on its page at huggingface.co, then log in with `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{model} names a revision that huggingface.co does not have. After @, put a branch, tag or commit."
    if status == 429 or isinstance(error, errors.EgressLimitError):
        return f"{model} is {held}, and huggingface.co's rate limit was reached. Wait, or log in with `hf auth login`."
    if status >= 500:
        return f"{model} is {held}, and huggingface.co has an outage (HTTP {status}). Try again later."
    if status or isinstance(error, errors.HFValidationError):
        return (
            f"{model!r} is not a bundled model ({bundled}), a folder, or a model that huggingface.co offers. "
            "For a private one, log in with `hf auth login`."
        )
    return f"{model} is {held}, and huggingface.co cannot be reached. Connect, or use a bundled model ({bundled})."


def _reporting_bar(model: str) -> type:
    """A tqdm class that passes the download's progress to this thread's listeners, from whichever thread."""
    report = progress.reporter()

    class Bar(tqdm):
        def __init__(self, *args: Any, **settings: Any) -> None:
            self.counts_bytes = settings.get("unit") == "B"
            self.received = 0.0
            settings.pop("name", None)
            super().__init__(*args, **settings | {"disable": None})

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            self.received += n or 0
            if self.counts_bytes and self.total:
                report(f"Downloading {model}", self.received, self.total)

    return Bar
