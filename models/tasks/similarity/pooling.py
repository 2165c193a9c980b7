"""How a sentence-transformers model turns a text into one vector, read from its own files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import read_json

Step = Callable[[Tensor], Tensor]


def _weighted_mean(states: Tensor) -> Tensor:
    weights = torch.arange(1, states.shape[1] + 1).to(states)
    return torch.einsum("bpw,p->bw", states, weights / weights.sum())


# [batch, position, width] -> [batch, width], under sentence-transformers' names and in the order that it joins them.
MODES: dict[str, Step] = {
    "cls": lambda states: states[:, 0],
    "max": lambda states: states.amax(dim=1),
    "mean": lambda states: states.mean(dim=1),
    "mean_sqrt_len_tokens": lambda states: states.sum(dim=1) / states.shape[1] ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states: states[:, -1],
}
FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
ACTIVATIONS: dict[str, Step] = {
    "Identity": torch.clone,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "GELU": functional.gelu,
}


@dataclass(frozen=True, eq=False)
class Pooling:
    modes: Sequence[str] = ("mean",)
    steps: Sequence[Step] = ()  # after the pooling, such as a dense layer
    limit: int | None = None  # on tokens, past which sentence-transformers would cut a text
    prompt: str = ""  # which goes before every text
    lower_case: bool = False
    is_stated: bool = False  # by the model's files or by the user, and not merely assumed

    def __call__(self, states: Tensor) -> Tensor:
        """[batch, position, width] -> [batch, width]"""
        vectors = torch.cat([MODES[mode](states) for mode in self.modes], dim=1)
        for step in self.steps:
            vectors = step(vectors)
        return vectors

    def places(self, length: int) -> Sequence[int]:
        """The positions that are read."""
        single = {"cls": 0, "lasttoken": length - 1}
        return sorted({single[mode] for mode in self.modes}) if set(self.modes) <= set(single) else range(length)

    def prepared(self, text: str) -> str:
        """The text as the model is given it."""
        text = (text if text.startswith(self.prompt) else self.prompt + text).strip()
        return text.lower() if self.lower_case else text


def read_pooling(folder: Path, model: str) -> Pooling:
    """The pooling that the folder's modules.json lists. Anything in it that we could not reproduce is refused."""
    if not (folder / "modules.json").is_file():
        return Pooling()
    try:
        return _listed(folder, model)
    except InputError:
        raise
    except (AttributeError, LookupError, OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{model} has sentence-transformers settings that cannot be read ({error!r}).") from error


def _listed(folder: Path, model: str) -> Pooling:
    def settings(name: str) -> Any:
        return read_json(folder / name) if (folder / name).is_file() else {}

    reading, usage = settings("sentence_bert_config.json"), settings("config_sentence_transformers.json")
    prompt = (usage.get("prompts") or {}).get(usage.get("default_prompt_name")) or ""
    pooling = Pooling(limit=reading.get("max_seq_length"), prompt=prompt, lower_case=bool(reading.get("do_lower_case")))
    modules = [(module["type"].rpartition(".")[2], Path(module["path"]).name) for module in settings("modules.json")]
    while modules[-1][0] == "Normalize":  # it changes no cosine
        modules.pop()
    for kind, path in modules:
        if kind == "Pooling":
            config = read_json(folder / path / "config.json")
            if prompt and not config.get("include_prompt", True):
                raise InputError(f"{model} leaves its prompt out of its pooling, which Heedmap cannot reproduce.")
            pooling = replace(pooling, modes=_modes(config), is_stated=True)
        elif kind in ("Dense", "Normalize"):
            step = _dense(folder / path, model) if kind == "Dense" else functional.normalize
            pooling = replace(pooling, steps=[*pooling.steps, step])
        elif kind not in ("Transformer", "Dropout"):
            raise InputError(f"{model} has a {kind} module after its encoder, which Heedmap cannot reproduce.")
    return pooling


def _modes(config: Any) -> list[str]:
    """Older files have a flag for each mode, and newer ones their names."""
    flagged = [mode for mode, flag in zip(MODES, FLAGS, strict=True) if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not set(modes) <= set(MODES):
        raise ValueError(f"pooling mode {modes}")
    return modes


def _dense(folder: Path, model: str) -> Step:
    if not (folder / "model.safetensors").is_file():
        raise InputError(f"{model}'s {folder.name} has no safetensors weights, and Heedmap never unpickles.")
    activation = ACTIVATIONS[read_json(folder / "config.json")["activation_function"].rpartition(".")[2]]
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weight, bias = weights.pop("linear.weight"), weights.pop("linear.bias", torch.zeros(()))
    if weights:
        raise ValueError(f"{folder.name} has further weights, such as {min(weights)}")
    return lambda vectors: activation(vectors @ weight.to(vectors).T + bias.to(vectors))
