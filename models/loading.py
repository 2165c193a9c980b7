"""From a name, a folder or a Hugging Face id to a task."""

import os
from pathlib import Path
from typing import Any

import torch

from heedmap.attribution.errors import InputError
from heedmap.models.checkpoint import MANIFEST, Checkpoint, damage_reported
from heedmap.models.code import Code
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.files.source import Upload, name_of
from heedmap.models.device import memory_reported, resolve_device
from heedmap.models.families import BUNDLED, FAMILIES, family_named
from heedmap.models.task import Task


@torch.inference_mode(False)  # weights made in that mode could never take gradients
def load(model: str | os.PathLike[str] | Upload, device: str | torch.device = "auto") -> Task[Any]:
    """A bundled model by name, a checkpoint folder or zip file, or a Hugging Face model by id or folder."""
    if not isinstance(model, str | os.PathLike | Upload) or not str(model).strip():
        raise InputError(f"Name a model: one of {', '.join(BUNDLED)}, a checkpoint folder or a Hugging Face id.")
    source = model if isinstance(model, str | Upload) else Path(model)
    with memory_reported(name_of(model) or "the model"):
        task = _built(source, device) if isinstance(source, Code) else _loaded(source, resolve_device(device))
    task.source = source
    return task


def _built(code: Code, device: str | torch.device) -> Task[Any]:
    """It stays where its function put it, unless a device is named."""
    task = code.built()
    if device != "auto":
        task.network.to(resolve_device(device))
    return task


def _loaded(model: str | Path | Upload, device: torch.device) -> Task[Any]:
    if isinstance(model, str) and model in BUNDLED:
        return task_from(Checkpoint.load(ASSETS / model), model, device)
    if isinstance(model, Upload) or os.path.isfile(model) or os.path.isfile(Path(model, MANIFEST)):  # noqa: PTH113
        return task_from(Checkpoint.load(model), name_of(model) or "checkpoint", device)
    # Imported here, since transformers takes seconds and the bundled models do not need it.
    from heedmap.models.backbones.hugging_face.loading import load_from_hub

    family, network, tokenizer = load_from_hub(str(model), for_gpu=device.type == "cuda")
    name = Path(model).resolve().name if Path(model).is_dir() else str(model)
    return FAMILIES[family].part("loading", "from_hub")(network.to(device), tokenizer, name)


def task_from(checkpoint: Checkpoint, name: str, device: str | torch.device = "auto") -> Task[Any]:
    with damage_reported():
        if not (from_checkpoint := family_named(checkpoint.task).part("loading", "from_checkpoint")):
            raise InputError(f"This checkpoint is for an unknown task, {checkpoint.task!r}. Upgrade Heedmap.")
        task: Task[Any] = from_checkpoint(checkpoint, name)
    task.network.to(resolve_device(device)).eval().requires_grad_(False)
    return task
