"""QANet's sizes."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class QANetConfig:
    """The defaults are the paper's."""

    word_width: int = 300
    character_width: int = 200  # of each character's vector
    spelling_width: int = 200  # of the character CNN's output
    spelling_kernel: int = 5
    highway_layers: int = 2
    width: int = 128
    heads: int = 8
    embedding_blocks: int = 1
    embedding_convolutions: int = 4
    embedding_kernel: int = 7
    model_blocks: int = 7
    model_convolutions: int = 2
    model_kernel: int = 5
    question_to_context: bool = True
    match_features: bool = False  # tell each word how well it matches the other text
    dropout: float = 0.1
    word_dropout: float = 0.0  # the share of words that keep only their spelling and match features
    last_survival: float = 0.9  # the chance that a stack's last sublayer is used in a training step
    window: int = 400  # word pieces of the passage that are read at once
