"""From a name, a folder or a Hugging Face id to a model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError
from heedmap.models.core.checkpoint import MANIFEST, Checkpoint, damage_reported
from heedmap.models.core.device import is_placed, memory_reported, resolve_device
from heedmap.models.core.model import Model
from heedmap.models.core.registry import BUNDLED, TASKS, task_named
from heedmap.models.core.sources import Code, Server, is_address
from heedmap.models.data.files.source import ASSETS, Upload, name_of


@torch.inference_mode(False)  # weights made in that mode could never take gradients
def load(
    model: str | os.PathLike[str] | Upload,
    device: str | torch.device = "auto",
    *,
    bits: int | None = None,
    device_map: str | Mapping[str, str | int] | None = None,
) -> Model[Any, Any]:
    """Load a model to explain.

        model = heedmap.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        print(model.explain("A dull film."))

    Args:
        model: A bundled model's name, a checkpoint folder or zip file, or a Hugging Face folder, id or `id@revision`.
        device: "cpu", "cuda", "cuda:N" or Apple's "mps". "auto" is a GPU where there is one.
        bits: 4 or 8, to quantise a Hugging Face model's weights as they are read.
        device_map: Spreads a Hugging Face model over the GPUs, main memory and the disk. It is "auto", or a dict
            from modules to devices, as in transformers.
    """
    if not isinstance(model, str | os.PathLike | Upload) or not str(model).strip():
        raise InputError(f"Name a model: one of {', '.join(BUNDLED)}, a checkpoint folder or a Hugging Face id.")
    source = model if isinstance(model, str | Upload) else Path(model)
    if bits not in (None, 4, 8):
        raise InputError(f"bits must be 4 or 8, not {bits!r}.")
    if device_map is not None and device != "auto":
        raise InputError("Both device and device_map say where the model goes. Give only one of them.")
    placing = {name: value for name, value in {"bits": bits, "device_map": device_map}.items() if value is not None}
    if placing and (isinstance(source, Code | Server | Upload) or source in BUNDLED or _is_checkpoint(source)):
        raise InputError(f"{min(placing)} is for a Hugging Face model, by its folder or its id. Leave it out.")
    if isinstance(source, Server):
        return source.connected(device)
    if is_address(source):
        raise InputError(
            "That is a web address. Give a Hugging Face id, such as owner/name. A model's server is named only to "
            "heedmap.connect, or to a command as it starts."
        )
    with memory_reported(name_of(model) or "the model"):
        loaded = _built(source, device) if isinstance(source, Code) else _loaded(source, device, placing)
    loaded.source = None if placing else source  # alone, it would load another model
    return loaded


def model_from(checkpoint: Checkpoint, name: str, device: str | torch.device = "auto") -> Model[Any, Any]:
    with damage_reported():
        model = task_named(checkpoint.task).model_class.from_checkpoint(checkpoint, name)
    model.network.to(resolve_device(device)).eval().requires_grad_(False)
    return model


def inputs_of(model: str) -> list[Argument]:
    """What a model's `explain` takes, found without downloading its weights."""
    if isinstance(model, Code):
        each = [one.inputs for one in model.built().tasks.values()]
    elif isinstance(model, Server):
        each = [TASKS["chat"].arguments]
    elif _is_checkpoint(model):
        each = [task_named(Checkpoint.load(model).task).arguments]
    else:
        from heedmap.models.backbones.hugging_face.loading import tasks_of

        each = [task.arguments for task in tasks_of(model)]
    return list({name: argument for inputs in each for name, argument in inputs.items()}.values())


def _is_checkpoint(model: str | Path) -> bool:
    return os.path.isfile(model) or os.path.isfile(Path(model, MANIFEST))  # noqa: PTH113


def _built(code: Code, device: str | torch.device) -> Model[Any, Any]:
    """It stays where its function put it, unless a device is named."""
    model = code.built()
    if device != "auto" and not is_placed(model.network):
        model.network.to(resolve_device(device))
    elif device != "auto" and resolve_device(device).type != model.device.type:
        raise InputError(f"{model.name} is quantised, offloaded or on several devices, so cannot move to {device}.")
    return model


def _loaded(model: str | Path | Upload, device: str | torch.device, placing: Mapping[str, Any]) -> Model[Any, Any]:
    if isinstance(model, str) and model in BUNDLED:
        return model_from(Checkpoint.load(ASSETS / model), model, device)
    if isinstance(model, Upload) or _is_checkpoint(model):
        return model_from(Checkpoint.load(model), name_of(model) or "checkpoint", device)
    # Imported here, since transformers takes seconds and the bundled models do not need it.
    from heedmap.models.backbones.hugging_face.loading import load_from_hub

    task, network, tokenizer = load_from_hub(str(model), resolve_device(device), **placing)
    name = Path(model).resolve().name if Path(model).is_dir() else str(model)
    return TASKS[task].model_class.from_hub(network, tokenizer, name)
