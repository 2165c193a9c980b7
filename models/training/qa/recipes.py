"""Named configurations: a network's sizes, and how to train it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from heedmap.attribution.errors import InputError, require_choice
from heedmap.models.networks.qanet.config import QANetConfig


@dataclass(frozen=True, kw_only=True)
class Recipe:
    network: QANetConfig
    epochs: int = 30
    batch: int = 32
    learning_rate: float = 1e-3
    final_rate: float = 1.0  # the share of the learning rate that is left at the end
    warm_up: int = 1000  # steps
    momentum: float = 0.8
    muon: bool = False  # train the matrices with Muon, which needs fewer steps than Adam
    bfloat16: bool = False  # mixed precision on the CPU too, which pays only where the processor has it
    l2: float = 3e-7
    weight_decay: float = 0.0  # decoupled, as in AdamW
    averaging: float = 0.9999  # the decay of the moving average of the weights, which is what is saved
    hidden_words: float = 0.03  # the share hidden in most examples; a few examples lose far more
    wrong_passages: float = 0.1  # the share of questions also shown a passage without their answer
    cropped_share: float = 0.0  # of the schedule, from its start, in which passages are cut short; a CPU gains most
    crop: int = 64  # their length in word pieces
    distillation: float = 0.0  # the weight of the teacher's soft labels in the loss
    taught_length: int = 100_000  # characters of question and passage; the teacher is not asked about longer ones
    temperature: float = 2.0
    validation: float = 0.06  # the share of questions held out, in whole articles


RECIPES = {
    "small": Recipe(
        network=QANetConfig(
            word_width=192,
            character_width=16,
            spelling_width=48,
            spelling_kernel=3,
            width=96,
            heads=4,
            model_blocks=2,
            match_features=True,
            dropout=0.15,
            word_dropout=0.2,
            window=320,
        ),
        epochs=13,
        batch=32,
        learning_rate=3e-3,
        final_rate=0.05,
        warm_up=150,
        momentum=0.9,
        l2=0.0,
        weight_decay=0.15,
        averaging=0.998,
        cropped_share=0.09,
        distillation=0.6,
        muon=True,
    ),
    "reference": Recipe(network=QANetConfig()),
}


def recipe_named(name: str, changes: Mapping[str, str]) -> Recipe:
    """A named recipe with some of its settings, or its network's, replaced by values that a user typed."""
    require_choice("configuration", name, RECIPES)
    recipe = RECIPES[name]
    sizes = [field.name for field in fields(QANetConfig)]
    for setting, text in changes.items():
        require_choice("setting", setting, [*sizes, *(field.name for field in fields(Recipe)[1:])])
        value = _parsed(setting, text, getattr(recipe.network if setting in sizes else recipe, setting))
        change = {"network": replace(recipe.network, **{setting: value})} if setting in sizes else {setting: value}
        recipe = replace(recipe, **change)
    if recipe.network.width % recipe.network.heads:
        raise InputError(f"width ({recipe.network.width}) must be a multiple of heads ({recipe.network.heads}).")
    return recipe


def _parsed(setting: str, text: str, usual: float) -> Any:
    if isinstance(usual, bool):
        require_choice(setting, text.lower(), ("true", "false"))
        return text.lower() == "true"
    least, most = (1, 100_000) if isinstance(usual, int) else (0, 1)
    least, most = {"temperature": (1, 100), "window": (128, 2000), "spelling_kernel": (1, 12)}.get(
        setting, (least, most)
    )
    try:
        value = type(usual)(text)
    except ValueError:
        value = None
    if value is None or not least <= value <= most:
        kind = "a whole number" if isinstance(usual, int) else "a number"
        raise InputError(f"{setting} must be {kind} from {least:,} to {most:,}, not {text!r}.")
    return value
