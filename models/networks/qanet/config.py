"""QANet's sizes."""

from dataclasses import dataclass
from typing import Annotated

from heedmap.attribution.errors import InputError
from heedmap.models.settings import Count, Share, between


@dataclass(frozen=True, kw_only=True)
class QANetConfig:
    """The defaults are the paper's."""

    word_width: Count = 300
    character_width: Count = 200  # of each character's vector
    spelling_width: Count = 200  # of the character CNN's output
    spelling_kernel: Annotated[int, between(1, 12)] = 5
    highway_layers: Count = 2
    width: Count = 128
    heads: Count = 8
    embedding_blocks: Count = 1
    embedding_convolutions: Count = 4
    embedding_kernel: Count = 7
    model_blocks: Count = 7
    model_convolutions: Count = 2
    model_kernel: Count = 5
    question_to_context: bool = True
    match_features: bool = False  # tell each word how well it matches the other text
    dropout: Share = 0.1
    word_dropout: Share = 0.0  # the share of words that keep only their spelling and match features
    last_survival: Share = 0.9  # the chance that a stack's last sublayer is used in a training step
    window: Annotated[int, between(128, 2000)] = 400  # word pieces of the passage that are read at once

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
