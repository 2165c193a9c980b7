"""Loading Hugging Face models, with no remote code and no pickles."""

import json
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from tqdm.auto import tqdm

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.families import BUNDLED

FILES = ["config.json", "generation_config.json", "model*.safetensors*", "*token*.json", "vocab.*", "merges.txt"]
FILES += ["*.model", "*.spm"]


def load_from_hub(model: str) -> tuple[str, Any, Any]:
    """The family, network and tokenizer of a model id or folder."""
    folder = Path(model) if os.path.isdir(model) else _downloaded(model)  # noqa: PTH112  # Path's raises
    if not (folder / "config.json").is_file():
        raise InputError(f"{model} holds no model: it has neither heedmap.json nor config.json.")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{model} has no safetensors weights, and Heedmap never unpickles. Convert it to safetensors.")
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        family, loader = _family(transformers.AutoConfig.from_pretrained(folder, **safely), model)
        transformers.logging.disable_progress_bar()
        network, found = loader.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **safely
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safely)
    except InputError:
        raise
    except Exception as error:  # transformers and tokenizers raise many kinds, bare Exception among them
        raise InputError(f"{model} could not be loaded: {' '.join(str(error).split())[:300]}") from error
    if found["missing_keys"]:
        raise InputError(f"{model} lacks trained weights such as {min(found['missing_keys'])}. Fine-tune it first.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{model} has no tokenizer files. Save its tokenizer into the same folder.")
    return family, network.eval().requires_grad_(False), tokenizer


def family_of(config: Any, architecture: str) -> str | None:
    if architecture.endswith("ForQuestionAnswering"):
        return "qa"
    if architecture.endswith("ForSequenceClassification"):
        return "classify"
    if config.is_encoder_decoder or architecture.endswith(("ForCausalLM", "LMHeadModel")):
        return "seq2seq"
    return None


def _family(config: Any, model: str) -> tuple[str, Any]:
    architecture = (config.architectures or ["model with no stated architecture"])[0]
    family = family_of(config, architecture)
    if family is None:
        raise InputError(
            f"{model} is a {architecture}. Heedmap explains models for question answering, generation and text "
            "classification; use heedmap.wrap for others."
        )
    generator = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    names = {"qa": "AutoModelForQuestionAnswering", "classify": "AutoModelForSequenceClassification"}
    return family, getattr(transformers, names.get(family, generator))


def _downloaded(model: str) -> Path:
    """The model's folder in the Hugging Face cache. One that is already whole there needs no network."""
    unknown = InputError(
        f"{model!r} is not a bundled model ({', '.join(BUNDLED)}), a folder, or a model that huggingface.co offers."
    )
    try:
        if folder := _cached(model):
            return folder
        return Path(snapshot_download(model, allow_patterns=FILES, tqdm_class=_reporting_bar(model)))
    except HFValidationError:
        raise unknown from None
    except Exception as error:  # the hub client passes on its HTTP library's errors
        if any(isinstance(one, HfHubHTTPError) for one in (error, error.__cause__)):
            raise unknown from error
        raise InputError(
            f"{model} is not on this machine, and huggingface.co cannot be reached. Connect, or use a bundled model "
            f"({', '.join(BUNDLED)})."
        ) from error


def _cached(model: str) -> Path | None:
    config = try_to_load_from_cache(model, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    index = folder / "model.safetensors.index.json"
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    has_vocabulary = any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.*", "*.model"))
    return folder if has_vocabulary and all((folder / name).exists() for name in weights) else None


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
