"""Loading a Hugging Face model and telling its task, with no remote code and no pickles."""

import warnings
import weakref
from collections.abc import Mapping
from copy import copy
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import psutil
import torch
import transformers

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.download import SETTINGS, TOKENIZER_FILES, folder_of, local_folder
from heedmap.models.backbones.hugging_face.model import failure_reported, quietly
from heedmap.models.backbones.hugging_face.templates import processor_template, text_tokenizer
from heedmap.models.core.device import is_placed
from heedmap.models.core.registry import BARE_ENCODER, TASKS, Task, hub_task
from heedmap.models.data.files.source import read_json

if TYPE_CHECKING:
    from heedmap.models.backbones.hugging_face.lora import Adapter

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_UNUSED_POOLER = "pooler."  # a bare encoder is read at its last states, and is often saved without this layer
LARGEST_WIDENED = 4e9  # bytes of weights in half precision, which take twice that in float32
_CPU = torch.device("cpu")

DeviceMap = str | Mapping[str, str | int]

warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")  # Marian's tokenizer never applies it


def load_from_hub(
    model: str, device: torch.device = _CPU, *, bits: int | None = None, device_map: DeviceMap | None = None
) -> tuple[str, Any, Any]:
    """The task, network and tokenizer of a folder, `id` or `id@revision`. It may be a LoRA adapter.

    A model that reads pictures has its image processor in the tokenizer's place. A small network is widened to float32,
    and the others keep the precision that they were saved in. The keywords are those of `heedmap.load`.
    """
    with failure_reported(f"{model} could not be loaded"):
        folder = local_folder(model)
        adapter, base = _adapter(folder, model) if (folder / "adapter_config.json").is_file() else (None, folder)
        _require_weights(base, adapter.base if adapter else model)
        config = transformers.AutoConfig.from_pretrained(base, **_SAFELY)
        config = adapter.config_from(config) if adapter else config
        # Of the files that say how the model is used. An adapter with a head of its own has no use for its base's.
        home = folder if (adapter and adapter.head) or (folder / "modules.json").is_file() else base
        task, auto_class = _task_of(config, home, model)

        tokenizer_folder = folder if (folder / "tokenizer_config.json").is_file() else base
        if adapter and device_map is not None:
            raise InputError(f"{model} is a LoRA adapter, which takes no device_map. Load it with peft, and wrap it.")
        placing = _placing(config, model, device, bits, device_map)
        is_large = sum(file.stat().st_size for file in base.glob("*.safetensors")) > LARGEST_WIDENED
        # A GPU is quick at bfloat16, and an answer's sources need no gradients.
        is_quick = device.type == "cuda" and config.dtype == torch.bfloat16 and task == "seq2seq"
        is_narrow = placing or is_large or (is_quick and is_chat_model(config, _tokenizer(tokenizer_folder, model)))
        spill = TemporaryDirectory(prefix="heedmap-")  # for offloaded weights that cannot be read from their own files
        transformers.logging.disable_progress_bar()
        with quietly():  # it would list the weights of other heads, which pretrained checkpoints carry
            network, report = getattr(transformers, auto_class).from_pretrained(
                base,
                config=config,
                dtype="auto" if is_narrow else torch.float32,
                offload_folder=spill.name,
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=adapter is not None,  # its head may have another number of labels
                **placing,
                **_SAFELY,
            )
        weakref.finalize(network, spill.cleanup)
        if untrained := _untrained(network, report).difference(adapter.shapes if adapter else ()):
            raise InputError(f"{model} lacks trained weights such as {min(untrained)}. Fine-tune it first.")

        if network.main_input_name == "pixel_values":
            processor_folder = folder if any(folder.glob("*processor_config.json")) else base
            reader = transformers.AutoImageProcessor.from_pretrained(processor_folder, backend="pil", **_SAFELY)
        else:
            reader = _tokenizer(tokenizer_folder, model)
        network = adapter.merged_into(network, reader) if adapter else network
    network.name_or_path = str(home)
    return task, (network if placing else network.to(device)).eval().requires_grad_(False), reader


def load_tokenizer(model: str) -> Any:
    """Of a folder or an id, whose weights are not downloaded."""
    with failure_reported(f"The tokenizer of {model} could not be loaded"):
        return _tokenizer(local_folder(model, TOKENIZER_FILES), model)


def tokenizer_for(network: Any, reader: Any) -> Any:
    """From a user's own tokenizer or processor. A chat template that it lacks may be in the processor's files."""
    folder = None if getattr(reader, "chat_template", None) or not network.config.sub_configs else folder_of(network)
    return text_tokenizer(reader, processor_template(folder) if folder else None)


def can_widen(network: Any) -> bool:
    """Whether a copy in float32 is small enough to make."""
    return not is_placed(network) and sum(weight.nbytes for weight in network.parameters()) <= LARGEST_WIDENED


def continues_text(kind: Any, config: Any) -> bool:
    """Whether a class is a language model by another name, as those that also read pictures or sound are."""
    writes = isinstance(kind, type) and issubclass(kind, transformers.GenerationMixin)
    return writes and kind.main_input_name == "input_ids" and not config.is_encoder_decoder


def tasks_of(model: str) -> list[Task]:
    """Those that a folder or an id may have, by its settings alone."""
    folder = local_folder(model, SETTINGS)
    if not (folder / "config.json").is_file():  # an adapter, which takes its base to tell
        return [TASKS[load_from_hub(model)[0]]]
    with failure_reported(f"{model} could not be read"):
        config = transformers.AutoConfig.from_pretrained(folder, **_SAFELY)
    name = _task_of(config, folder, model)[0]
    others = [] if config.is_encoder_decoder else [task for task in TASKS.values() if task.second_task_of == name]
    return [TASKS[name], *others]


def is_chat_model(config: Any, tokenizer: Any) -> bool:
    """For a model that writes."""
    return bool(getattr(tokenizer, "chat_template", None)) and not config.is_encoder_decoder


def sentence_settings(folder: Path | None) -> dict[str, Any]:
    """What sentence-transformers saved about a model's use, such as its kind and its prompts."""
    if folder is None or not (file := folder / "config_sentence_transformers.json").is_file():
        return {}
    if not isinstance(settings := read_json(file), dict):
        raise InputError(f"{file.name} holds no settings. Save the model again.")
    return settings


def encoder_class(config: Any) -> Any:
    """For T5 and its kin, the class that is their encoder alone. None for other models."""
    return getattr(transformers, type(config).__name__.removesuffix("Config") + "EncoderModel", None)


def _tokenizer(folder: Path, model: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{model} has no tokenizer files. Save its tokenizer into the same folder.")
    return text_tokenizer(tokenizer, processor_template(folder))


def _placing(
    config: Any, model: str, device: torch.device, bits: int | None, device_map: DeviceMap | None
) -> dict[str, Any]:
    """Keywords of `from_pretrained`, for a network that cannot be moved once it is loaded. Others need none."""
    saved = getattr(config, "quantization_config", None)
    if saved and bits and not saved.get(f"load_in_{bits}bit"):
        raise InputError(f"{model} was saved quantised, and cannot be quantised again. Leave bits out.")
    if not (saved or bits or device_map is not None):
        return {}
    needs_bitsandbytes = bits or (saved or {}).get("quant_method") == "bitsandbytes"
    for package in ("accelerate", "bitsandbytes") if needs_bitsandbytes else ("accelerate",):
        if find_spec(package) is None:
            raise InputError(f"Loading {model} that way needs {package}. Install it with: pip install {package}")
    placing: dict[str, Any] = {"device_map": {"": str(device)} if device_map is None else copy(device_map)}
    if isinstance(device_map, str) and device.type == "cpu":  # or it would choose Apple's GPU where `auto` does not
        placing["max_memory"] = {"cpu": psutil.virtual_memory().available}
    if bits and not saved:
        in_four = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": config.dtype}
        placing["quantization_config"] = transformers.BitsAndBytesConfig(
            **in_four if bits == 4 else {"load_in_8bit": True}
        )
    return placing


def _adapter(folder: Path, model: str) -> tuple["Adapter", Path]:
    """A LoRA adapter, and the folder of its base model."""
    if find_spec("peft") is None:
        raise InputError(f"{model} is a LoRA adapter, which needs peft. Install it with: pip install peft")
    from heedmap.models.backbones.hugging_face.lora import Adapter

    adapter = Adapter(folder, model)
    try:
        return adapter, local_folder(adapter.base)
    except InputError as error:
        raise InputError(f"{model} is a LoRA adapter, and needs its base model. {error}") from error


def _require_weights(folder: Path, model: str) -> None:
    if not (folder / "config.json").is_file() and (folder / "modules.json").is_file():
        raise InputError(f"{model} is a sentence-transformers model that does not begin with one transformer encoder.")
    if not (folder / "config.json").is_file():
        raise InputError(f"{model} holds no model: it has neither heedmap.json nor config.json.")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{model} has no safetensors weights, and Heedmap never unpickles. Convert it to safetensors.")


def _task_of(config: Any, folder: Path, model: str) -> tuple[str, str]:
    """The task's name, and that of the transformers class that loads the network."""
    architecture = (config.architectures or ["model with no stated architecture"])[0]
    match = hub_task(architecture, is_encoder_decoder=config.is_encoder_decoder)
    if match is None and continues_text(getattr(transformers, architecture, None), config):
        match = TASKS["seq2seq"], architecture
    is_bare = match is None and architecture.endswith("Model") and hasattr(config, "vocab_size")
    # A sentence-transformers model may still state the architecture that it was pretrained in.
    is_encoder = architecture.endswith("EncoderModel") or _pools(folder)
    if is_bare or is_encoder:
        match = hub_task(BARE_ENCODER, is_encoder_decoder=False)
    if match is None:
        raise InputError(
            f"{model} is a {architecture}. Heedmap loads models for question answering, generation, masked words, "
            "similarity, and the classes of texts, words and images; use heedmap.wrap for others."
        )
    task, auto_class = match
    encoder = encoder_class(config) if is_encoder else None
    return task.name, encoder.__name__ if encoder else auto_class


def _pools(folder: Path) -> bool:
    """Whether sentence-transformers would take vectors from this network, and not a head's scores."""
    kind = sentence_settings(folder).get("model_type", "SentenceTransformer")
    return (folder / "modules.json").is_file() and kind == "SentenceTransformer"


def _untrained(network: Any, report: dict[str, Any]) -> set[str]:
    """The weights that transformers drew at random, since the files lack them."""
    keys = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return {key for key in keys if network.base_model is not network or not key.startswith(_UNUSED_POOLER)}
